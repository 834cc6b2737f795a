"""Splits a file's chunks into records, byte for byte: lines, or the rows of a table."""

from __future__ import annotations

import functools
import importlib.util
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from memguard._errors import InputError
from memguard._sizes import MIB, format_bytes

LONGEST_RECORD_BYTES = 64 * MIB
_NO_QUOTES = bytes(set(range(256)) - set(b'"\r\n'))

Fields = tuple[str, ...]  # as lists, they would set off full garbage collections


class Syntax(NamedTuple):
    """Everything needed to split a table into rows and fields."""

    separator: str
    skips_spaces: bool = False  # after a separator
    has_quoting: bool = True
    codec: str = "latin-1"
    errors: str = "replace"


class Rows:
    """The rows in some lines of a table. A last row whose quote is still open is left in `rest`.

    A line whose quoting is not valid CSV is a row with its quotes as text, listed in `misquoted`.
    Without `has_fields`, lines whose quotes all pair up are taken for rows unparsed.
    """

    def __init__(
        self, block: bytes, syntax: Syntax, *, is_last: bool = True, has_fields: bool = True
    ) -> None:
        self.stored, self._syntax = block.splitlines(keepends=True), syntax
        self.misquoted: set[int] = set()
        self.rest = b""
        quotes = block if has_fields else block.translate(None, _NO_QUOTES).replace(b'""', b"")
        if syntax.has_quoting and b'"' in quotes:
            self.fields = self._parsed(is_last)

    @functools.cached_property
    def fields(self) -> list[Fields]:
        return self._parsed(is_last=True)

    def _parsed(self, is_last: bool) -> list[Fields]:
        csv, syntax, lines = _private_csv(), self._syntax, self.stored
        texts = [line.decode(syntax.codec, syntax.errors) for line in lines]
        rows: list[Fields] = []
        ends = [0]
        while (start := ends[-1]) < len(lines):
            reader = csv.reader(
                map(texts.__getitem__, range(start, len(lines))) if start else texts,
                delimiter=syntax.separator,
                quoting=csv.QUOTE_MINIMAL if syntax.has_quoting else csv.QUOTE_NONE,
                skipinitialspace=syntax.skips_spaces,
                strict=True,
            )
            try:
                for row in map(tuple, reader):
                    rows.append(row)
                    ends.append(start + reader.line_num)
            except csv.Error as error:
                if not is_last and "end of data" in str(error):
                    self.rest = b"".join(lines[ends[-1] :])
                    break
                self.misquoted.add(len(rows))
                rows.append(tuple(texts[ends[-1]].rstrip("\r\n").split(syntax.separator)))
                ends.append(ends[-1] + 1)
        if len(rows) < len(lines):
            self.stored = [b"".join(lines[start:end]) for start, end in itertools.pairwise(ends)]
        return rows


def whole_lines(chunks: Iterable[bytes], longest_bytes: int) -> Iterator[bytes]:
    """Blocks that end where a line ends. Only a line above `longest_bytes` comes in several."""
    pending: list[bytes] = []
    pending_bytes = 0
    for chunk in chunks:
        last_newline = chunk.rfind(b"\n")
        end = max(last_newline, chunk.rfind(b"\r", last_newline + 1)) + 1
        if end or pending_bytes + len(chunk) > longest_bytes:
            end = end or chunk.rfind(b" ") + 1 or len(chunk)
            yield b"".join([*pending, memoryview(chunk)[:end]])
            pending, pending_bytes = [], 0
        if end < len(chunk):
            pending.append(chunk[end:])
            pending_bytes += len(chunk) - end
    if pending:
        yield b"".join(pending)


def whole_rows(
    chunks: Iterable[bytes], syntax: Syntax, path: str, *, has_fields: bool = True
) -> Iterator[Rows]:
    pending: list[bytes] = []  # the start of a row that has not ended
    pending_bytes = row_count = 0
    is_in_quotes = False
    for block in whole_lines(chunks, MIB):
        pending.append(block)
        if (pending_bytes := pending_bytes + len(block)) > LONGEST_RECORD_BYTES + MIB:
            fix = "Shorten it, or look for a quote that is never closed"
            raise too_long(f"{path}: row {row_count + 1:,}", fix)
        # A long field is parsed only once it may have ended.
        is_in_quotes = is_in_quotes and b'"' not in block.replace(b'""', b"")
        if not is_in_quotes and block.endswith((b"\n", b"\r")):
            yield (rows := Rows(b"".join(pending), syntax, is_last=False, has_fields=has_fields))
            pending, pending_bytes, is_in_quotes = [rows.rest], len(rows.rest), bool(rows.rest)
            row_count += len(rows.stored)
    yield Rows(b"".join(pending), syntax)


def too_long(location: str, fix: str) -> InputError:
    return InputError(f"{location} is longer than {format_bytes(LONGEST_RECORD_BYTES)}. {fix}")


@functools.cache
def _private_csv() -> Any:
    """A second instance of the csv module's parser. Its limit on a field is not the user's."""
    spec: Any = importlib.util.find_spec("_csv")
    spec.loader.exec_module(csv := importlib.util.module_from_spec(spec))
    csv.field_size_limit(2 * LONGEST_RECORD_BYTES)
    return csv
