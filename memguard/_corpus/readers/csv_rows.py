"""The records of a CSV file: a dict for each row, with numbers where a whole column holds them."""

from __future__ import annotations

import csv
import functools
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any

from memguard._corpus import records
from memguard._corpus.readers.base import Chunk, UnreadableRecord
from memguard._corpus.readers.lines import TextOptions, TextRecords
from memguard._corpus.source import Source

# With a leading zero or over 18 digits, it is a code that must stay as it is written.
_WHOLE = r"-?(?:0|[1-9][0-9]{0,17})"
_PATTERNS = {
    "bool": re.compile("(?i:true|false)"),
    "int": re.compile(_WHOLE),
    "float": re.compile(
        rf"(?:{_WHOLE}(?:\.[0-9]*)?|-?\.[0-9]+)(?:[eE][-+]?[0-9]+)?|(?i:nan|-?inf)"
    ),
}
_PARSERS: dict[str, Callable[[str], Any]] = {
    "bool": lambda text: text[0] in "tT",
    "int": int,
    "float": float,
}

ColumnTypes = dict[str, list[str]]  # by name, the types that every value so far can have


class CsvRows(TextRecords):
    """The files of one input share their `types`, so a column has the same type in all."""

    def __init__(self, source: Source, options: TextOptions, types: ColumnTypes) -> None:
        super().__init__(source, options)
        self._types = types
        self._table = records.sniff_table(source.head, source.path)

    def count_records(self) -> int:
        self._settle_codec()
        head = records.split_rows(self.source.head, self._table.separator)
        self._skipped_rows = next(
            (n + 1 for n, row in enumerate(head) if n >= self._table.title_rows and row.strip()), 0
        )
        self._names = _column_names(*self._roughly(head[self._skipped_rows - 1 :][:2])[:2])
        row_count, offset = -self._skipped_rows, 0
        for rows in self._blocks(0):
            self._narrow_types(rows[max(-row_count, 0) :])
            row_count, offset = row_count + len(rows), offset + sum(map(len, rows))
            if rows and row_count > 0:
                self._note_start(row_count, offset)
        return max(row_count, 0)

    def records(self, start: int) -> Iterator[Chunk]:
        unwanted_count = 0 if start else self._skipped_rows
        for rows in self._blocks(start):
            rows, unwanted_count = rows[unwanted_count:], max(unwanted_count - len(rows), 0)
            if rows:
                yield Chunk([*map(len, rows)], functools.partial(self._load, rows))

    def _blocks(self, start: int) -> Iterator[list[bytes]]:
        return records.whole_rows(self._chunks_from(start), self._table.separator, self.path)

    def _narrow_types(self, rows: list[bytes]) -> None:
        possible = [self._types.setdefault(name, list(_PATTERNS)) for name in self._names]
        if not any(possible):
            return
        fields = [row for row in self._roughly(rows) if len(row) <= len(possible)]
        for kinds, column in zip(possible, itertools.zip_longest(*fields), strict=False):
            values = set(filter(None, column)) if kinds else ()
            # Every int is a float too, so the last type needs no look while an earlier one holds.
            while kinds and not all(map(_PATTERNS[kinds[0]].fullmatch, values)):
                del kinds[0]
            if values and kinds[:1] == ["bool"]:
                del kinds[1:]

    def _load(self, rows: list[bytes], start: int, stop: int) -> list[Any]:
        names, loaded = self._names, []
        parsers = [(name, _PARSERS[self._types[name][0]]) for name in names if self._types[name]]
        for fields in filter(None, self._parsed([*map(self._decoded, rows[start:stop])])):
            if len(fields) > len(names):
                raise UnreadableRecord(
                    f"it has {len(fields)} fields, and the header {len(names)}. Look for a "
                    "separator that needs quotes"
                )
            row: dict[str, Any] = dict(itertools.zip_longest(names, fields))
            for name, parse in parsers:
                row[name] = parse(row[name]) if row[name] else None
            loaded.append(row)
        return loaded

    def _roughly(self, rows: list[bytes]) -> list[list[str]]:
        return self._parsed([row.decode(self._codec, "replace").replace("\0", "?") for row in rows])

    def _parsed(self, rows: list[str]) -> list[list[str]]:
        usual_limit = csv.field_size_limit(records.LONGEST_RECORD_BYTES)
        try:
            return list(csv.reader(rows, delimiter=self._table.separator.decode()))
        except csv.Error as error:
            raise UnreadableRecord(f"it is not valid CSV ({error}). Mend or delete it") from None
        finally:
            csv.field_size_limit(usual_limit)


def _column_names(header: list[str] | None = None, first: list[str] | None = None) -> list[str]:
    """As pandas names them. R writes no name for the column of row names."""
    header = header or []
    lacks_index = len(header) > 1 and len(first or ()) == len(header) + 1
    names: dict[str, None] = {}
    for number, given in enumerate([""] * lacks_index + header):
        name = given or f"Unnamed: {number}"
        numbered = (f"{name}.{n}" if n else name for n in itertools.count())
        names[next(each for each in numbered if each not in names)] = None
    return list(names)
