"""A table that names the files beside it. A sample keeps the rows of the files that it has."""

from __future__ import annotations

import itertools
import json
import posixpath
import shutil
from array import array
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from typing import Any

from memguard._corpus import compression, splitting
from memguard._corpus.formats import open_file
from memguard._corpus.names import TEXT_FORMATS, stem_and_extension
from memguard._corpus.options import InputOptions
from memguard._corpus.readers.base import Reader
from memguard._corpus.readers.members import Members
from memguard._corpus.source import ignore_progress
from memguard._errors import InputError

_COMPARED_ROWS = 200
_Row = dict[Any, Any]


class AuxFile:
    """`path` holds its content, and `name` is what it is called among the members."""

    def __init__(self, path: str, name: str, members: Members) -> None:
        self._path, self._folder, self._members = path, posixpath.dirname(name), members
        self._named = array("q")  # by row, the record that it names, or -1
        head: list[_Row] = []
        with suppress(InputError, ValueError):  # it is not a table, so it is copied whole
            if stem_and_extension(name)[1] in (*TEXT_FORMATS, "parquet"):
                self._reader: Any = open_file(path, InputOptions(), name)
                head = list(itertools.islice(rows := self._rows(), _COMPARED_ROWS))
        if (column := self._naming_column(head)) is None:
            return
        for row in itertools.chain(head, rows):
            self._named.append(
                -1 if (record := self._record_of(row.get(column))) is None else record
            )
        # A short list of numbers is of classes, even where the files are numbered too.
        if str(head[-1].get(column)).isdigit() and len(self._named) < members.record_count / 2:
            del self._named[:]

    @property
    def names_records(self) -> bool:
        return bool(self._named)

    def keep(self, kept: Container[int], scratch_path: str) -> None:
        if self._named and isinstance(self._reader, Reader):
            for _ in self._reader.sizes(ignore_progress):
                pass
            self._reader.keep(self._rows_for(kept), scratch_path, ignore_progress)
        elif self._named:
            rows = set(self._rows_for(kept))
            self._lines = {n: line for n, (line, _) in enumerate(self._text_rows()) if n in rows}

    def write(self, chosen: Container[int], out_path: str) -> None:
        if not self._named:
            shutil.copyfile(self._path, out_path)
        elif isinstance(self._reader, Reader):
            self._reader.write(self._rows_for(chosen), lambda _: out_path)
        else:
            source = self._reader.source
            with compression.writing(out_path, source.compression) as out:
                out.write(source.bom)
                out.writelines(source.stored_form(self._lines[n]) for n in self._rows_for(chosen))

    def _rows_for(self, records: Container[int]) -> list[int]:
        return [n for n, record in enumerate(self._named) if record < 0 or record in records]

    def _rows(self) -> Iterator[_Row]:
        reader = self._reader
        if reader.format == "parquet":
            return (
                row for _, batch in reader.batches(ignore_progress) for row in batch.to_pylist()
            )
        if reader.format == "json":
            return (_json_row(item.encode("latin-1")) for item in reader.items(ignore_progress))
        if isinstance(reader, Reader):
            return iter(())
        return (
            _json_row(line) if reader.format == "jsonl" else dict(enumerate(map(str.strip, fields)))
            for line, fields in self._text_rows()
        )

    def _text_rows(self) -> Iterator[tuple[bytes, Sequence[str]]]:
        """Yield each row's bytes, with its fields or its first words."""
        chunks = self._reader.source.chunks()
        if self._reader.format == "csv":
            syntax = self._reader.dialect.syntax._replace(errors="surrogateescape")
            for rows in splitting.whole_rows(chunks, syntax, self._path):
                yield from zip(rows.stored, rows.fields, strict=True)
            return
        for block in splitting.whole_lines(chunks, splitting.LONGEST_RECORD_BYTES // 8):
            for line in block.splitlines(keepends=True):
                yield (
                    line,
                    line.decode(errors="surrogateescape").replace("|", " ").split(None, 4)[:4],
                )

    def _naming_column(self, head: list[_Row]) -> Any:
        """The column that names the most records. A label may match a stem too, so paths win."""
        scores = {}
        for column in dict.fromkeys(key for row in head for key in row):
            values = [row.get(column) for row in head]
            named = [record for record in map(self._record_of, values) if record is not None]
            if len(named) >= max((len(head) - 1) / 2, 1):
                scores[column] = (any("." in str(value) for value in values), len(set(named)))
        return max(scores, key=scores.__getitem__, default=None)

    def _record_of(self, value: object) -> int | None:
        value = value.get("path") if isinstance(value, dict) else value
        if not isinstance(value, (str, int)) or len(text := str(value)) >= 1000:
            return None
        record = self._members.record_named(text, self._folder)
        is_number = record is None and text.isdecimal()
        return self._members.record_numbered(int(text)) if is_number else record


def _json_row(text: bytes) -> _Row:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {0: value}
