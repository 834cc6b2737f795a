"""A table that names the files beside it. A sample keeps the rows of the files that it has."""

from __future__ import annotations

import csv
import itertools
import json
import os
import posixpath
import shutil
from array import array
from collections.abc import Callable, Container, Iterator
from typing import Any

from memguard._corpus import compression, json_shape, splitting
from memguard._corpus.names import stem_and_ending
from memguard._corpus.readers.base import ignore_progress
from memguard._corpus.readers.json_array import JsonArrayReader
from memguard._corpus.readers.members import Members
from memguard._corpus.readers.parquet import ParquetReader
from memguard._corpus.source import Source, open_text
from memguard._errors import InputError

_SNIFFED_ROWS = 200
_Row = dict[Any, Any]


class SideFile:
    """`path` holds its content, and `name` is what it is called among the members."""

    def __init__(
        self, path: str, name: str, members: Members, kept: Container[int], scratch_path: str
    ) -> None:
        self._path = path
        self._reader: ParquetReader | JsonArrayReader | None = None
        self._rows: dict[int, int] | None = None  # kept rows, and the record that each names
        try:
            rows = self._open(stem_and_ending(name)[1])
            head = list(itertools.islice(rows, _SNIFFED_ROWS))
        except (InputError, ValueError):  # it is no table, so it is copied whole
            return
        folder = posixpath.dirname(name)

        def record_of(value: object) -> int | None:
            value = value.get("path") if isinstance(value, dict) else value
            is_name = isinstance(value, (str, int)) and len(str(value)) < 1000
            record = members.record_named(str(value), folder) if is_name else None
            if record is None and is_name and str(value).isdecimal():
                return members.record_numbered(int(str(value)))
            return record

        if (column := _naming_column(head, record_of)) is None:
            return
        named = array("q")  # by row; -1 where it names no record
        for row in itertools.chain(head, rows):
            named.append(-1 if (record := record_of(row.get(column))) is None else record)
        # A short list of numbers is of classes, even where the files are numbered too.
        if str(head[-1].get(column)).isdigit() and len(named) < members.record_count / 2:
            return
        self._rows = {n: record for n, record in enumerate(named) if record < 0 or record in kept}
        if self._reader:
            for _ in self._reader.sizes(ignore_progress):
                pass
            self._reader.keep(list(self._rows), scratch_path, ignore_progress)
        else:
            self._lines = {n: line for n, line in enumerate(self._text_rows()) if n in self._rows}

    def write(self, chosen: Container[int], out_path: str) -> None:
        if self._rows is None:
            shutil.copyfile(self._path, out_path)
            return
        rows = [n for n, record in self._rows.items() if record < 0 or record in chosen]
        if self._reader:
            self._reader.write(rows, lambda _: out_path)
            return
        with compression.writing(out_path, self._source.compression) as out:
            out.write(self._source.mark)
            for number in rows:
                out.write(self._source.stored_form(self._lines[number]))

    def _open(self, ending: str) -> Iterator[_Row]:
        if ending == "parquet":
            self._reader = table = ParquetReader(self._path)
            return (row for _, batch in table.batches(ignore_progress) for row in batch.to_pylist())
        if ending not in ("csv", "tsv", "json", "jsonl", "txt") or not os.path.getsize(self._path):
            return iter(())
        self._source: Source = open_text(
            self._path, None, "csv" if ending.endswith("sv") else "text"
        )
        if ending == "json" and json_shape.is_array(self._source.head):
            self._reader = array = JsonArrayReader(self._source)
            return (_json_row(item.encode("latin-1")) for item in array.items(ignore_progress))
        if ending.startswith("json"):
            return map(_json_row, self._text_rows())
        lines = (row.decode(errors="surrogateescape") for row in self._text_rows())
        if ending == "txt":
            return (dict(enumerate(line.replace("|", " ").split()[:4])) for line in lines)
        separator = splitting.sniff_table(self._source.head, self._path).separator.decode()
        return (_csv_row(line, separator) for line in lines)

    def _text_rows(self) -> Iterator[bytes]:
        source = self._source
        if source.format == "csv":
            separator = splitting.sniff_table(source.head, source.path).separator
            blocks = splitting.whole_rows(source.chunks(), separator, source.path)
        else:
            whole = splitting.whole_lines(source.chunks(), splitting.LONGEST_RECORD_BYTES // 8)
            blocks = (block.splitlines(keepends=True) for block in whole)
        return itertools.chain.from_iterable(blocks)


def _naming_column(head: list[_Row], record_of: Callable[[object], int | None]) -> Any:
    """The one that names the most records. A label may be a stem too, so a path beats a stem."""
    scores = {}
    for column in dict.fromkeys(key for row in head for key in row):
        values = [row.get(column) for row in head]
        named = [record for record in map(record_of, values) if record is not None]
        if len(named) >= max((len(head) - 1) / 2, 1):
            scores[column] = (any("." in str(value) for value in values), len(set(named)))
    return max(scores, key=scores.__getitem__, default=None)


def _json_row(text: bytes) -> _Row:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {0: value}


def _csv_row(line: str, separator: str) -> _Row:
    try:
        return dict(enumerate(map(str.strip, next(csv.reader([line], delimiter=separator), []))))
    except csv.Error:  # a field is longer than its limit
        return dict(enumerate(line.split(separator)))
