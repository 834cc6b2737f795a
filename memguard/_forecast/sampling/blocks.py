"""Reads a spread-out part of a file as lists of records: all of it, if it is small enough."""

from __future__ import annotations

import bisect
import itertools
import random
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from memguard._corpus import splitting
from memguard._corpus.readers.csv_rows import CsvRows
from memguard._corpus.readers.lines import TextRecords
from memguard._corpus.source import CHUNK_BYTES, OnProgress, Source
from memguard._corpus.summary import line_end_count

Cut = Literal["lines", "pieces"]  # what a record is: pieces are of lines too long to sample

GOLDEN_STEP = 0.6180339887498949  # its multiples spread evenly over 0..1, however many are taken
# For text whose lines are too long to sample: runs of words, or else of characters.
_PIECE = re.compile(rb"(?s).{1,2048}(?:\s|\Z)|.{1,2048}[\x80-\xbf]{0,3}")


class Block(NamedTuple):
    records: list[bytes]
    is_drawn: bool  # False if it is here only for a wanted line
    wanted: dict[int, int]  # by line number, the index of the record that holds it


def read_blocks(
    reader: TextRecords,
    cut: Cut,
    share: float,
    seed: int,
    wanted_lines: tuple[int, ...] = (),
    on_progress: OnProgress | None = None,
) -> Iterator[Block]:
    """The first block, those with wanted lines, and `share` of all. Others are not split."""
    draw, first_line = random.Random(seed).random(), 1
    for data, rows in _whole_records(reader, cut, on_progress):
        draw = (draw + GOLDEN_STEP) % 1
        ended_count = line_end_count(data) if wanted_lines else 1
        is_open = not data.endswith((b"\n", b"\r"))
        here = [n for n in wanted_lines if first_line <= n < first_line + ended_count + is_open]
        if draw < share or here or first_line == 1:
            rows = rows or _split(data, cut)
            holders = {n: _holder(rows, cut, n - first_line) for n in here}
            yield Block(rows, draw < share, holders)
        first_line += ended_count


def _holder(rows: list[bytes], cut: Cut, line_index: int) -> int:
    """The record with this line. Of a line's many pieces, the one with the widest character."""
    if cut == "pieces":
        return max(range(len(rows)), key=lambda index: max(rows[index]))
    ended_counts = [*itertools.accumulate(map(line_end_count, rows))]
    return min(bisect.bisect(ended_counts, line_index), len(rows) - 1)


def can_seek(source: Source) -> bool:
    """Whether records can be found from the middle of the file."""
    is_quoted = source.format == "csv" and b'"' in source.head
    return source.can_seek and not is_quoted


def seek_blocks(source: Source, cut: Cut, share: float, seed: int) -> Iterator[Block]:
    """Like `read_blocks`, but it reads only that share of the file."""
    window_bytes = CHUNK_BYTES // 8
    draw = random.Random(seed).random()
    with open(source.path, "rb") as file:
        for start in range(len(source.bom), source.stored_bytes, window_bytes):
            draw = (draw + GOLDEN_STEP) % 1
            is_first = start == len(source.bom)
            if draw >= share and not is_first:
                continue
            file.seek(start)
            data = file.read(window_bytes)
            # A record belongs to the window in which the one before it ends.
            edge = re.compile(rb"\s" if cut == "pieces" else rb"\r\n|\n|\r(?=[^\n])")
            begin = edge.search(data)
            if not begin and not is_first:
                continue
            while not (end := edge.search(data, window_bytes)) and (more := file.read(len(data))):
                data += more
                if len(data) > splitting.LONGEST_RECORD_BYTES:
                    raise splitting.too_long(f"{source.path}: a record", "Let it be scanned")
            data = data[begin.end() if begin and not is_first else 0 : end.end() if end else None]
            yield Block(_split(data, cut), draw < share, {})


def _split(data: bytes, cut: Cut) -> list[bytes]:
    return _PIECE.findall(data) if cut == "pieces" else data.splitlines(keepends=True)


def header_lines(reader: TextRecords) -> list[bytes]:
    """Of a table, all that stands above its first row."""
    wanted_bytes, head = reader.dialect.offset if isinstance(reader, CsvRows) else 0, b""
    for chunk in reader.source.chunks() if wanted_bytes else ():
        if len(head := head + chunk) >= wanted_bytes:
            break
    return head[:wanted_bytes].splitlines(keepends=True)


def _whole_records(
    reader: TextRecords, cut: Cut, on_progress: OnProgress | None
) -> Iterator[tuple[bytes, list[bytes] | None]]:
    if isinstance(reader, CsvRows):
        above, chunks = (
            header_lines(reader),
            reader.source.chunks(on_progress, reader.dialect.offset),
        )
        for rows in splitting.whole_rows(chunks, reader.dialect.syntax, reader.path):
            if stored := above + rows.stored:
                yield b"".join(stored), stored
            above = []
        return
    longest_bytes = CHUNK_BYTES if cut == "pieces" else splitting.LONGEST_RECORD_BYTES
    for data in splitting.whole_lines(reader.source.chunks(on_progress), longest_bytes):
        if len(data) > splitting.LONGEST_RECORD_BYTES:
            raise splitting.too_long(f"{reader.path}: a record", "Split it, or forecast without it")
        yield data, None
