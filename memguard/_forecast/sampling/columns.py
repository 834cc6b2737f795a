"""Reads a table's columns with Arrow: the rows that hold their extremes, and their distinct values.

One stray date sets the length of a resampled series, and one word turns a column of numbers into
objects, so such rows must be in every sample.
"""

from __future__ import annotations

import itertools
import json
import operator
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from memguard._corpus.readers.base import Reader
from memguard._forecast.sampling.text import TextReader
from memguard._sizes import MIB

_BATCH_BYTES, _FRAME_ROWS = 4 * MIB, 100_000
_MAX_FAILURES = 2000  # a batch that does not parse is bisected to find the bad rows
_MAX_FIELDS, _FIELDS_FROM_ROWS = 200, 100
_LONGEST_LABEL_BYTES, _MAX_UNPARSED = 200, 3
_NUMBER, _YEAR_LAST = r"^-?\d+(\.\d+)?$", r"^\w{1,9}[-/. ]\w{1,9},?[-/. ](?P<year>\d{4})"

_Key = tuple[str, str, Hashable]  # the kind of extreme, the column and the table


class Extremes:
    """The records that hold each column's extremes, over all the shards of a table."""

    def __init__(self) -> None:
        self._best: dict[_Key, tuple[Any, Any, int]] = {}  # the value, its owner and its row

    def add(self, reader: Reader, owner: object) -> None:
        """Needs pyarrow."""
        self.add_tables((batches := _Batches(reader)).of(None), owner, reader.schema)
        for number, row in enumerate(batches.unparsed[:_MAX_UNPARSED]):
            self._best.setdefault(("odd row", str(number), reader.schema), (True, owner, row))

    def add_tables(self, tables: Iterable[tuple[int, Any]], owner: object, group: Hashable) -> None:
        for first, table in tables:
            for name, values in _flat_columns(table):
                for kind, keys, is_odd in _orders(values):
                    for end, is_beyond, value, row in _ends(keys, is_odd=is_odd):
                        key = f"{kind} {end}", name, group
                        if key not in self._best or is_beyond(value, self._best[key][0]):
                            self._best[key] = value, owner, first + row

    def rows(self) -> list[tuple[Any, int]]:
        """Each owner and row. Those with odd values come first, and extremes of floats last."""
        ranked = sorted(self._best, key=lambda key: ("odd" not in key[0], "double" in key[0]))
        return [*dict.fromkeys(self._best[key][1:] for key in ranked)]


def frame_extremes(items: Any) -> list[int]:
    """The rows with a data frame's or an Arrow table's extremes. Other sequences have none."""
    if not hasattr(items, "columns") or not find_spec("pyarrow"):
        return []
    starts, extremes = range(0, len(items), _FRAME_ROWS), Extremes()
    extremes.add_tables(((at, _as_table(items[at : at + _FRAME_ROWS])) for at in starts), 0, 0)
    return [row for _, row in extremes.rows()]


def distinct_counts(parts: Sequence[tuple[Reader, Sequence[int]]]) -> dict[str, int]:
    """The number of distinct values in these records, for each column of short values."""
    arrow, found = import_module("pyarrow"), dict[str, list[Any]]()
    for reader, indexes in parts:
        for _, table in _Batches(reader).of(indexes):
            for name, values in _flat_columns(table):
                if values.nbytes < _LONGEST_LABEL_BYTES * len(values):
                    with suppress(arrow.ArrowException):
                        found.setdefault(name, []).append(values.unique().cast("string"))
    return {name: len(arrow.chunked_array(some, "string").unique()) for name, some in found.items()}


def rows_of(reader: Reader) -> Iterator[object]:
    for run in reader.columns(None):
        yield from run if isinstance(run, list) else _as_table(run).to_pylist()


class _Batches:
    def __init__(self, reader: Reader) -> None:
        self._reader, self._arrow = reader, import_module("pyarrow")
        self.unparsed: list[int] = []
        self._failure_count = 0
        self._json_schema: Any = None

    def of(self, indexes: Sequence[int] | None) -> Iterator[tuple[int, Any]]:
        """Yield Arrow tables, each with the index of its first row."""
        first, pending, pending_bytes = 0, list[bytes](), 0
        for run in self._reader.columns(indexes):
            if isinstance(run, list):
                pending += run
                if (pending_bytes := pending_bytes + sum(map(len, run))) > _BATCH_BYTES:
                    yield from self._parsed(pending, first)
                    first, pending, pending_bytes = first + len(pending), [], 0
                continue
            yield first, (table := _as_table(run))
            first += table.num_rows
        yield from self._parsed(pending, first) if pending else ()

    def _parsed(self, records: list[bytes], first: int) -> Iterator[tuple[int, Any]]:
        parse = self._csv if self._reader.format == "csv" else self._json
        with suppress(self._arrow.ArrowException):
            if (table := parse(records)) is None:
                return
            if table.num_rows == len(records):
                yield first, table
                return
        self._failure_count += 1
        if len(records) == 1:
            self.unparsed.append(first)
        elif self._failure_count < _MAX_FAILURES:
            half = len(records) // 2
            yield from self._parsed(records[:half], first)
            yield from self._parsed(records[half:], first + half)

    def _csv(self, records: list[bytes]) -> Any:
        assert isinstance(self._reader, TextReader) and self._reader.dialect
        csv, data = import_module("pyarrow.csv"), b"".join(records)
        reading = csv.ReadOptions(**_whole_block(data), autogenerate_column_names=True)
        separator = self._reader.dialect.syntax.separator
        parsing = csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, ignore_empty_lines=False
        )
        converting = csv.ConvertOptions(strings_can_be_null=True)
        return csv.read_csv(self._arrow.BufferReader(data), reading, parsing, converting)

    def _json(self, records: list[bytes]) -> Any:
        """Only the first records' scalar fields, or Arrow would add a column for every key."""
        if self._json_schema is None:
            self._json_schema = self._type_of_first(records)
        if not self._json_schema:
            return None
        library = import_module("pyarrow.json")
        data = b'{"":%s}' % b'}\n{"":'.join(each.strip() or b"null" for each in records)
        schema = self._arrow.schema({"": self._json_schema[0]})
        parsing = library.ParseOptions(
            explicit_schema=schema, newlines_in_values=True, unexpected_field_behavior="ignore"
        )
        reading = library.ReadOptions(**_whole_block(data))
        return library.read_json(self._arrow.BufferReader(data), reading, parsing)

    def _type_of_first(self, records: list[bytes]) -> list[Any]:
        values = []
        for record in records[:_FIELDS_FROM_ROWS]:
            with suppress(ValueError, RecursionError):
                values.append(json.loads(record))
        return [kind for kind in [self._type_of(values, 2)] if kind is not None]

    def _type_of(self, values: list[Any], depth: int) -> Any:
        arrow, kinds = self._arrow, [type(value) for value in values if value is not None]
        kind = max(set(kinds), key=kinds.count, default=None)
        if kind is not dict or not depth:
            plain = {str: arrow.string(), int: arrow.float64(), float: arrow.float64()}
            return plain.get(kind) if kind else None
        rows = [value for value in values if isinstance(value, dict)]
        keys = itertools.islice(dict.fromkeys(key for row in rows for key in row), _MAX_FIELDS)
        fields = {key: self._type_of([row.get(key) for row in rows], depth - 1) for key in keys}
        fields = {
            key: each for key, each in fields.items() if each is not None and key.isprintable()
        }
        return arrow.struct(fields) if fields else None


def _whole_block(data: bytes) -> dict[str, object]:
    return {"use_threads": False, "block_size": len(data) + 2}


def _as_table(run: Any) -> Any:
    arrow = import_module("pyarrow")
    if not hasattr(run, "iloc"):
        return run.to_arrow() if hasattr(run, "to_arrow") else arrow.table(run)
    columns = {}
    for number, values in enumerate([run.index, *(each for _, each in run.items())]):
        with suppress(arrow.ArrowException, TypeError):  # as for a column of mixed objects
            columns[str(number)] = arrow.array(values)
    return arrow.table(columns or {"": arrow.nulls(len(run))})


def _flat_columns(table: Any) -> Iterator[tuple[str, Any]]:
    table = table.flatten().flatten()
    for name, values in zip(table.column_names, table.columns, strict=True):
        is_dictionary = str(values.type).startswith("dict")
        yield name, values.cast(values.type.value_type) if is_dictionary else values


def _orders(values: Any) -> Iterator[tuple[str, Any, bool]]:
    """Yield a column's sort keys: their kind, the keys, and whether they only flag odd values."""
    arrow, compute = import_module("pyarrow"), import_module("pyarrow.compute")
    types, kind = arrow.types, values.type
    if values.null_count:
        yield "odd null", values.is_null(), True
    if types.is_integer(kind) or kind in (arrow.float32(), arrow.float64()):
        yield str(kind), values, False
    elif types.is_timestamp(kind) or types.is_date(kind):
        yield str(kind), values.cast(f"int{kind.bit_width}"), False
    elif types.is_list(kind) or types.is_large_list(kind):
        yield "length", compute.list_value_length(values), False
    elif types.is_string(kind) or types.is_large_string(kind):
        yield "length", compute.binary_length(values), False
        some = [each for each in values[:10].to_pylist() if each]
        if any(re.match(_NUMBER, each) for each in some):
            is_number = compute.match_substring_regex(values, _NUMBER)
            yield "odd text", compute.invert(is_number), True
            yield "number", compute.if_else(is_number, values, None).cast("double"), False
        elif any(re.match(_YEAR_LAST, each) for each in some):
            yield "year", compute.extract_regex(values, _YEAR_LAST).flatten()[0], False
        elif any(each[0].isdigit() for each in some):  # a date that starts with its year
            yield "text", values, False


def _ends(values: Any, *, is_odd: bool) -> Iterator[tuple[str, Any, Any, int]]:
    """For the maximum and minimum: its name, the comparison that beats it, its value and row."""
    compute = import_module("pyarrow.compute")
    ends = compute.min_max(values)
    for end, is_beyond in (("max", operator.gt), ("min", operator.lt))[: 1 if is_odd else 2]:
        value = ends[end].as_py()
        if value is not None and value is not False and value == value:  # the last fails for NaN
            yield end, is_beyond, value, compute.index(values, ends[end]).as_py()
