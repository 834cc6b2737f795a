"""Splits a file's chunks into records, byte for byte: lines, or the rows of a table."""

from __future__ import annotations

import collections
import csv
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from memguard._corpus.names import stem_and_ending
from memguard._errors import InputError
from memguard._sizes import KIB, MIB, format_bytes

LONGEST_RECORD_BYTES = 64 * MIB
_PIECE_BYTES = 2 * KIB
_SEPARATORS = (b",", b"\t", b";", b"|")
_SNIFFED_ROWS = 200
_ONE_WORD = re.compile(rb'"?\w+"?[\r\n]')


class Table(NamedTuple):
    separator: bytes
    title_rows: int  # before the header, blank ones too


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


def split_pieces(block: bytes) -> list[bytes]:
    """For text whose lines are too long to sample: runs of words, or else of characters."""
    pattern = rb"(?s).{1,%d}(?:\s|\Z)|.{1,%d}[\x80-\xbf]{0,3}" % (_PIECE_BYTES, _PIECE_BYTES)
    return re.findall(pattern, block)


def split_rows(block: bytes, separator: bytes | None) -> list[bytes]:
    """A quote opens only at a field's start, as in csv and pandas, and never with None."""
    if separator is None or b'"' not in block:
        return block.splitlines(keepends=True)
    quoted = rb'(?<![^%s\r\n])"[^"]*(?:""[^"]*)*(?:"|\Z)' % re.escape(separator)
    return re.findall(rb'(?!\Z)(?:[^"\r\n]+|%s|")*(?:\r\n|\n|\r|\Z)' % quoted, block)


def misquoted_rows(rows: list[bytes], separator: bytes) -> Iterator[int]:
    """The places of the rows with a field whose opening quote is not closed at the field's end."""
    between = re.escape(separator)
    field = rb'(?:"[^"]*(?:""[^"]*)*"|(?!")[^%s\r\n]*)' % between
    is_sound = re.compile(rb"%s(?:%s%s)* *[\r\n]*" % (field, between, field)).fullmatch
    return (at for at, row in enumerate(rows) if b'"' in row and not is_sound(row))


def whole_rows(
    chunks: Iterable[bytes], separator: bytes | None, path: str
) -> Iterator[list[bytes]]:
    """Lists of whole rows. A block's last row waits for the next, since it may go on."""
    pending, retry_at_bytes = b"", 0
    for chunk in chunks:
        pending += chunk
        if len(pending) >= retry_at_bytes:
            *rows, pending = split_rows(pending, separator)
            retry_at_bytes = 2 * len(pending)  # or a long row would be split again and again
            if len(pending) > LONGEST_RECORD_BYTES:
                raise too_long(path, "Look for a quote that is never closed")
            yield rows
    yield split_rows(pending, separator)


def too_long(path: str, fix: str) -> InputError:
    limit = format_bytes(LONGEST_RECORD_BYTES)
    return InputError(f"{path}: a record is longer than {limit}, the most that is sampled. {fix}")


def sniff_table(head: bytes, path: str) -> Table:
    """The separator that gives the most rows one width, and the first row to fill that width."""
    if declared := re.match(rb"sep=([\t -!#-~])\r?[\r\n]", head):  # Excel's way to say it
        return Table(declared[1], 1)
    usual = b"\t" if stem_and_ending(path)[1] in ("tsv", "tab") else b","
    best, best_score = Table(usual, 0), (0.0, False, 0)
    for separator in _SEPARATORS:
        rows = [_fields(row, separator) for row in split_rows(head, separator)[:_SNIFFED_ROWS]]
        widths = collections.Counter(len(row) for row in rows if any(row) and len(row) > 1)
        if not widths:
            continue
        width, count = widths.most_common(1)[0]
        share = count / sum(map(any, rows))
        filled = [sum(map(bool, row)) for row in rows]
        # A title may be padded to the width; a header may lack the name of an index.
        is_header = (
            n > 1 and n >= (width - 1) / 2 and len(r) >= width - 1
            for r, n in zip(rows, filled, strict=True)
        )
        title_rows = next((index for index, found in enumerate(is_header) if found), 0)
        # A word directly above rows with an unusual separator names a single column of text.
        is_one_column = title_rows == 1 and separator != usual and _ONE_WORD.match(head)
        score = (round(share, 1), separator != b",", width)  # decimal commas are regular too
        if share > 0.5 and not is_one_column and score > best_score:
            best, best_score = Table(separator, title_rows), score
    return best


def _fields(row: bytes, separator: bytes) -> list[str]:
    try:
        fields = next(csv.reader([row.decode("latin-1")], delimiter=separator.decode()), [])
    except csv.Error:
        return []
    return [field.strip() for field in fields]
