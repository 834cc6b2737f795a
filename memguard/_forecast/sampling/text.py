"""Samples a text file by its lines, or by the rows of its table."""

from __future__ import annotations

import bisect
import itertools
import mmap
import random
import re
from array import array
from collections.abc import Iterator, Sequence
from typing import Any

from memguard._corpus import compression, splitting
from memguard._corpus.readers.base import Reader, SamplePath, between, positions
from memguard._corpus.readers.csv_rows import CsvRows
from memguard._corpus.readers.lines import TextRecords
from memguard._corpus.scan import Scan
from memguard._corpus.source import CHUNK_BYTES, OnProgress, ignore_progress
from memguard._corpus.summary import CHAR_BYTES, summarize
from memguard._sizes import MIB

GOLDEN_STEP = 0.6180339887498949  # its multiples, modulo 1, are evenly spread for any count
# Records of 2, 3, 4, 5 or 6 lines all end at a multiple of this.
LINE_GROUP = 60
_PIECES_BELOW_LINES = 100
# For text whose lines are too long to sample: runs of words, or else of characters.
_PIECE = re.compile(rb"(?s).{1,2048}(?:\s|\Z)|.{1,2048}[\x80-\xbf]{0,3}")


class TextReader(Reader):
    """Call `blocks` to its end, then `keep`, then `write`. Without a scan, counts are estimates."""

    def __init__(self, text: TextRecords, scan: Scan | None, *, may_cut_lines: bool) -> None:
        super().__init__(text.path)
        self.source, self.scan, self.format = text.source, scan, text.source.format
        self.dialect = text.dialect if isinstance(text, CsvRows) else None
        self.record_name, self.schema = text.record_name, text.schema
        self.total_bytes = scan.bytes if scan else _estimated_bytes(text)
        self.is_in_pieces = self.format == "text" and self._has_giant_lines(may_cut_lines)
        self.max_line_bytes = splitting.LONGEST_RECORD_BYTES  # a longer line is cut in a sample
        self.count, self.heaviest = 0, (0, 0)  # `heaviest` is (bytes, index)
        self.widest: dict[int, int] = {}  # the bytes of the record with the widest character
        # For each block that was read: its first record's index, and its span in the content.
        self._firsts, self._starts, self._ends = array("q"), array("q"), array("q")

    def blocks(
        self, share: float, seed: int, on_progress: OnProgress
    ) -> Iterator[tuple[int, list[int]]]:
        """For `share` of the blocks, yield the first record's index and all the records' sizes."""
        draw, char_bytes, seen_bytes = random.Random(seed).random(), 1, 0
        for start, data, is_drawn in self._read(share, draw, on_progress):
            summary = summarize(data)
            is_wider = CHAR_BYTES[summary.highest_byte] > char_bytes
            is_plain = not self.dialect and not self.is_in_pieces and not summary.last_bytes
            self._firsts.append(first := self.count)
            self._starts.append(start)
            self._ends.append(start + len(data))
            seen_bytes += len(data)
            is_longer = summary.longest_bytes >= self.heaviest[0] // self.source.unit_bytes
            if is_plain and not (is_drawn or is_wider or is_longer):
                self.count += summary.ended_count
                continue
            records = self._split(data)
            is_narrow = self.source.unit_bytes == 1
            sizes = [*map(len, records if is_narrow else map(self.source.stored_form, records))]
            self.count += len(sizes)
            if (max_bytes := max(sizes)) > self.heaviest[0]:
                self.heaviest = max_bytes, first + sizes.index(max_bytes)
            if is_wider:
                char_bytes = CHAR_BYTES[summary.highest_byte]
                offset = data.translate(CHAR_BYTES).index(char_bytes)
                at = bisect.bisect([*itertools.accumulate(map(len, records))], offset)
                self.widest = {first + at: sizes[at]}
            if is_drawn:
                yield first, sizes
        if not self.scan and seen_bytes * self.source.unit_bytes < 0.9 * self.total_bytes:
            self.count = self.count * self.total_bytes // (seen_bytes * self.source.unit_bytes)

    def keep(self, indexes: Sequence[int], scratch_path: str, on_progress: OnProgress) -> None:
        self._kept, self._kept_path = indexes, scratch_path
        self._kept_ends, self._blank_indexes = array("q", [0]), array("q")
        with open(scratch_path, "wb") as file:
            for first, records in self._blocks_with(indexes, on_progress):
                offsets = between(indexes, first, first + len(records))
                some = [*map(records.__getitem__, offsets)]
                if max(map(len, some), default=0) * self.source.unit_bytes > self.max_line_bytes:
                    some = [*map(self._cut, some)]
                blanks = itertools.compress(offsets, map(bytes.isspace, some))
                self._blank_indexes.extend(first + at for at in blanks)
                self._kept_ends.extend(itertools.accumulate(map(len, some), initial=file.tell()))
                self._kept_ends.pop(-len(some) - 1)
                file.writelines(some)

    def head_end(self, count: int) -> int:
        """Where a head of `count` lines ends: a little earlier, if a paragraph ends there."""
        at = bisect.bisect_left(self._blank_indexes, count)
        end = self._blank_indexes[at - 1] + 1 if at and self.format == "text" else 0
        return end if end > 0.8 * count else count

    def texts(self, indexes: Sequence[int]) -> Iterator[bytes]:
        with open(self._kept_path, "rb") as file:
            ends = self._kept_ends
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if ends[-1] else b""
        offsets = (at for at in positions(indexes, self._kept) if at + 1 < len(ends))
        return (content[ends[at] : ends[at + 1]] for at in offsets)

    def write(self, indexes: Sequence[int], sample_path: SamplePath) -> None:
        source, records, last = self.source, self.texts(indexes), b""
        with compression.writing(sample_path(self.path), source.compression) as out:
            out.write(source.bom + source.stored_form(self._header()))
            while some := list(itertools.islice(records, 1000)):
                # A last line with no ending cannot be repeated.
                whole = [b for a, b in itertools.pairwise([last, *some]) if a != b or _is_ended(a)]
                out.write(source.stored_form(b"".join(whole)))
                last = some[-1]

    def columns(self, indexes: Sequence[int] | None) -> Iterator[Any]:
        if indexes is not None:
            return iter([[*self.texts(indexes)]])
        return (records for _, records in self._blocks_with(range(self.count), ignore_progress))

    def _header(self) -> bytes:
        """Everything above a table's first row."""
        wanted_bytes, head = self.dialect.offset if self.dialect else 0, b""
        for chunk in self.source.chunks() if wanted_bytes else ():
            if len(head := head + chunk) >= wanted_bytes:
                break
        return head[:wanted_bytes]

    def _has_giant_lines(self, may_cut_lines: bool) -> bool:
        if not (scan := self.scan):
            return len(head := self.source.head) > 64 * 1024 * len(head.splitlines())
        is_coarse = scan.lines < _PIECES_BELOW_LINES or scan.longest_line_bytes > scan.bytes / 4
        is_too_long = scan.longest_line_bytes > splitting.LONGEST_RECORD_BYTES // 2
        return is_too_long or (may_cut_lines and is_coarse and scan.longest_line_bytes > 4096)

    def _read(
        self, share: float, draw: float, on_progress: OnProgress
    ) -> Iterator[tuple[int, bytes, bool]]:
        """Each block's offset, its content, and whether it is drawn. Without a scan, only the head
        and the drawn blocks are read."""
        head = b"" if self.scan else self.source.head
        is_quoted = self.dialect and b'"' in head
        can_seek = self.source.can_seek and b"\n" in head and not is_quoted
        draws = (each % 1 < share for each in itertools.count(draw, GOLDEN_STEP))
        end = 0
        for start, data in self._whole_blocks(on_progress):
            yield start, data, next(draws) or not (self.scan or can_seek)
            end = start + len(data)
            if not self.scan and share < 1 and end > share * self.total_bytes:
                break
        with open(self.path, "rb") as file:
            starts = range(end, self.stored_bytes - 8, CHUNK_BYTES) if can_seek else ()
            for start in itertools.compress(starts, draws):
                file.seek(len(self.source.bom) + max(start, end))
                file.readline(splitting.LONGEST_RECORD_BYTES)
                start, data = file.tell() - len(self.source.bom), file.read(CHUNK_BYTES)
                if data := data + file.readline(splitting.LONGEST_RECORD_BYTES):
                    yield start, data, True
                    end = start + len(data)

    def _whole_blocks(self, on_progress: OnProgress) -> Iterator[tuple[int, bytes]]:
        start = self.dialect.offset if self.dialect else 0
        chunks = self.source.chunks(on_progress, start)
        if self.dialect:
            all_rows = splitting.whole_rows(
                chunks, self.dialect.syntax, self.path, has_fields=False
            )
            blocks: Iterator[bytes] = (b"".join(rows.stored) for rows in all_rows)
        else:
            longest_bytes = CHUNK_BYTES if self.is_in_pieces else splitting.LONGEST_RECORD_BYTES
            blocks = splitting.whole_lines(chunks, longest_bytes)
        for data in filter(None, blocks):
            if len(data) > splitting.LONGEST_RECORD_BYTES and not self.dialect:
                raise splitting.too_long(f"{self.path}: a record", "Split it, or leave it out")
            yield start, data
            start += len(data)

    def _blocks_with(
        self, indexes: Sequence[int], on_progress: OnProgress
    ) -> Iterator[tuple[int, list[bytes]]]:
        spans = zip(self._firsts, [*self._firsts[1:], self.count], strict=False)
        wanted = [bisect.bisect_left(indexes, a) < bisect.bisect_left(indexes, b) for a, b in spans]
        numbers = [*itertools.compress(itertools.count(), wanted)]
        if not self.source.can_seek:
            blocks = itertools.compress(self._whole_blocks(on_progress), wanted)
            for number, (_, data) in zip(numbers, blocks, strict=False):
                yield self._firsts[number], self._split(data)
            return
        with open(self.path, "rb") as file:
            for number in numbers:
                file.seek(len(self.source.bom) + self._starts[number])
                data = file.read(self._ends[number] - self._starts[number])
                yield self._firsts[number], self._split(data)

    def _split(self, data: bytes) -> list[bytes]:
        if self.dialect:
            return splitting.Rows(data, self.dialect.syntax, has_fields=False).stored
        return _PIECE.findall(data) if self.is_in_pieces else data.splitlines(keepends=True)

    def _cut(self, line: bytes) -> bytes:
        """Cut an overlong line down to the part around its widest character."""
        max_bytes = self.max_line_bytes // self.source.unit_bytes
        if len(line) <= max_bytes or self.format != "text":
            return line
        body = line.rstrip(b"\r\n")
        start = max(0, min(body.find(max(body)), len(body) - max_bytes))
        part = body[start : start + max_bytes]
        if self.source.chunk_codec == "utf-8" and summarize(body).is_utf8:
            return part.decode(errors="ignore").encode() + line[len(body) :]
        return part.rpartition(b" ")[0].partition(b" ")[2] + line[len(body) :]


def _is_ended(record: bytes) -> bool:
    return record.endswith((b"\n", b"\r", b" ")) or len(record) >= 2048


def _estimated_bytes(text: TextRecords) -> int:
    """The size of the content, extrapolated from the start of a compressed file."""
    if not (source := text.source).compression:
        return source.stored_bytes
    read, content_bytes = [0.0], 0
    for chunk in source.chunks(lambda done, _: read.append(done)):
        if content_bytes > 16 * MIB:
            return int(content_bytes * source.stored_bytes / read[-1])
        content_bytes += len(source.stored_form(chunk))
    return content_bytes
