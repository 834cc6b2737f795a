"""Draws records from files once, and writes samples of any size from them.

Each record gets a key between 0 and 1, and a sample is the records below some key, in their order.
So a larger sample holds every smaller one. Keys are dealt evenly within each class of length, which
keeps a few long records from skewing a small sample. The longest line and the widest character are
pinned: they are in every sample, since either can set the cost of the whole build.
"""

from __future__ import annotations

import bisect
import itertools
import math
import operator
import os
import pickle
import random
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from memguard._corpus import compression, records
from memguard._corpus.blocks import GOLDEN_STEP, Block, Cut, can_seek, read_blocks, seek_blocks
from memguard._corpus.scan import Scan
from memguard._corpus.source import OnProgress, Source
from memguard._sizes import MIB

_MOST_SPLIT_BYTES = 256 * MIB  # of a larger input, only so much is split into records
_SPARE = 1.5  # drawn beyond the limit, since a draw may come out small
_WHOLE_FILES_FROM = 200
_PIECES_BELOW_LINES = 100
_MOST_REMEMBERED_SIZES = 2_000_000
_SHORTEST_RECORD_BYTES = 32  # builds often skip blank and tiny lines
_HEADER, _WIDEST, _LONGEST = -3.0, -2.0, -1.0  # keys below every threshold


class Form(NamedTuple):
    """How a sample differs from the usual, to test what a build's cost follows."""

    has_longest: bool = True
    repeats: int = 1  # of each drawn record
    only_rank: int | None = None  # the one record to use, by its place among the keys


USUAL = Form()


class Drawn(NamedTuple):
    """A sample's measure. The counts of records leave out what is pinned."""

    record_count: int
    size_bytes: int
    byte_share: float
    record_share: float


class Pool:
    def __init__(
        self, sources: Sequence[Source], scan: Scan | None, limit_bytes: int, seed: int, path: str
    ) -> None:
        self.sources, self._scan, self._seed, self._path = sources, scan, seed, path
        self._limit_bytes, self._random = limit_bytes, random.Random(seed)
        self.total_bytes = scan.bytes if scan else sum(map(estimated_bytes, sources))
        self.was_scanned = scan is not None
        self.cut = self._choose_cut()
        self.pinned_bytes = {_HEADER: 0, _WIDEST: 0, _LONGEST: 0}
        self.longest_drawn_bytes = 0
        self.record_count = 0.0  # of the whole input; estimated where only a part is read
        self._last_keys: dict[int, float] = {}
        self._keys, self._sizes = array("d"), array("q")
        self._seen_sizes = array("I")  # in the input's order, drawn or not
        self._running_bytes: list[int] = []

    @property
    def longest_pinned_bytes(self) -> int:
        return self.pinned_bytes[_LONGEST]

    @property
    def has_whole_records(self) -> bool:
        return self.cut == "lines"

    def drawn_sizes(self, count: int, form: Form) -> list[int]:
        """Of a sample's records, in their order."""
        return [*map(len, self.drawn_records(count, form))]

    def fill(self, on_progress: OnProgress | None = None) -> None:
        share = min(1.0, _SPARE * self._limit_bytes / self.total_bytes)
        read_share = min(
            1.0, max(_MOST_SPLIT_BYTES / self.total_bytes, share) if self._scan else 4 * share
        )
        seen_count = seen_bytes = 0
        with open(self._path, "wb") as file:
            for index, source in enumerate(self.sources):
                is_whole = len(self.sources) >= _WHOLE_FILES_FROM
                file_key = self._next_key(source.stored_bytes) if is_whole else None
                for number, block in enumerate(self._blocks(source, read_share, on_progress)):
                    seen_count += len(block.records)
                    seen_bytes += len(source.stored_form(b"".join(block.records)))
                    if seen_count < _MOST_REMEMBERED_SIZES:
                        self._seen_sizes.extend(map(len, block.records))
                    kept = self._kept(source, block, number == 0, share / read_share, file_key)
                    pickle.dump((index, kept), file)
        self.record_count = seen_count * self.total_bytes / max(seen_bytes, 1)
        if self._scan and self.cut == "lines" and self._scan.format != "csv":
            self.record_count = self._scan.lines
        order = sorted(range(len(self._keys)), key=self._keys.__getitem__)
        self._running_bytes = [0, *itertools.accumulate(self._sizes[index] for index in order)]
        self._keys = array("d", (self._keys[index] for index in order))

    def most_count(self, form: Form = USUAL) -> int:
        """The records of the largest sample within the limit, pinned ones aside."""
        free_bytes = self._limit_bytes - self.measure(0, form).size_bytes
        return bisect.bisect_right(self._running_bytes, free_bytes) - 1

    def heaviest_share(self, count: int) -> float:
        """The largest share of the input that so many records in a row hold."""
        sizes = self._seen_sizes
        if count >= len(sizes):
            return min(1, count / self.record_count)
        return min(1, heaviest_run(sizes, count) / sum(sizes) * len(sizes) / self.record_count)

    def short_record(self, room_bytes: int, wanted_count: int) -> tuple[int, int]:
        """The rank of the record that fills the room nearest so many times, and that number."""
        room_bytes -= self.pinned_bytes[_HEADER]
        sizes = (end - start for start, end in itertools.pairwise(self._running_bytes))
        counts = (room_bytes // size * (size >= _SHORTEST_RECORD_BYTES) for size in sizes)
        return min(enumerate(counts), key=lambda pair: abs(pair[1] - wanted_count))

    def measure(self, count: int, form: Form = USUAL) -> Drawn:
        size_bytes = self._running_bytes[count] * form.repeats + sum(self.pinned_bytes.values())
        size_bytes -= 0 if form.has_longest else self.longest_pinned_bytes
        if form.only_rank is not None:
            start, end = self._running_bytes[form.only_rank : form.only_rank + 2]
            size_bytes = (end - start) * form.repeats + self.pinned_bytes[_HEADER]
        free_count = max(self.record_count - sum(map(bool, self.pinned_bytes.values())), 1)
        count *= form.repeats
        return Drawn(count, size_bytes, size_bytes / self.total_bytes, min(1, count / free_count))

    def write(self, count: int, paths: Sequence[str], form: Form = USUAL) -> list[str]:
        """Write a sample in each source's own format. Returns the paths that got records."""
        written = []
        for index, blocks in itertools.groupby(self._stored(), key=lambda block: block[0]):
            source, header = self.sources[index], [self.sources[index].mark]
            with ExitStack() as stack:
                out = None
                for key, record in itertools.chain.from_iterable(kept for _, kept in blocks):
                    if key == _HEADER:
                        header.append(record)
                    elif self._is_in(key, count, form):
                        if out is None:
                            os.makedirs(os.path.dirname(paths[index]), exist_ok=True)
                            out = stack.enter_context(
                                compression.writing(paths[index], source.compression)
                            )
                            out.write(b"".join(header))
                            written.append(paths[index])
                        is_whole = key >= 0 and record.rstrip(b"\0").endswith((b"\n", b"\r", b" "))
                        out.write(record * form.repeats if is_whole else record)
        return written

    def drawn_records(self, count: int, form: Form) -> Iterator[bytes]:
        stored = (pair for _, kept in self._stored() for pair in kept)
        return (record for key, record in stored if self._is_in(key, count, form))

    def _is_in(self, key: float, count: int, form: Form) -> bool:
        if form.only_rank is not None:
            return key == self._keys[form.only_rank]
        return key <= self._keys[count - 1] and (form.has_longest or key != _LONGEST)

    def _stored(self) -> Iterator[tuple[int, list[tuple[float, bytes]]]]:
        with open(self._path, "rb") as file:
            while file.peek(1):
                yield pickle.load(file)

    def _choose_cut(self) -> Cut:
        scan, head = self._scan, self.sources[0].head
        if any(source.format != "text" for source in self.sources):
            return "lines"
        if scan is None:
            return "pieces" if len(head) > 64 * 1024 * len(head.splitlines()) else "lines"
        is_coarse = scan.lines < _PIECES_BELOW_LINES or scan.longest_line_bytes > scan.bytes / 4
        is_too_long = scan.longest_line_bytes > records.LONGEST_RECORD_BYTES // 2
        return (
            "pieces" if is_too_long or (is_coarse and scan.bytes > self._limit_bytes) else "lines"
        )

    def _blocks(
        self, source: Source, share: float, on_progress: OnProgress | None
    ) -> Iterator[Block]:
        if self._scan:
            return read_blocks(
                source, self.cut, share, self._seed, (*self._pins(source),), on_progress
            )
        if can_seek(source):
            return seek_blocks(source, self.cut, share, self._seed)
        return _head_blocks(
            read_blocks(source, self.cut, 1, self._seed), share * estimated_bytes(source)
        )

    def _pins(self, source: Source) -> dict[int, float]:
        scan, pins = self._scan, {}
        if scan and scan.longest_path == source.path and self.cut == "lines":
            pins[scan.longest_line_number] = _LONGEST
        if scan and scan.widest_path == source.path and scan.widest_line_number:
            pins.setdefault(scan.widest_line_number, _WIDEST)
        return pins

    def _kept(
        self, source: Source, block: Block, is_first: bool, below: float, file_key: float | None
    ) -> list[tuple[float, bytes]]:
        pins = self._pins(source)
        fixed = {index: pins[number] for number, index in block.wanted.items()}
        if is_first and source.format == "csv":
            title_rows = records.sniff_table(source.head, source.path).title_rows
            fixed.update(dict.fromkeys(range(title_rows + 1), _HEADER))
        kept = []
        for index, record in enumerate(block.records):
            if index in fixed:
                kept += self._pinned(source, fixed[index], record)
            elif block.is_drawn:
                key = (
                    self._next_key(len(record))
                    if file_key is None
                    else file_key + len(self._keys) * 1e-15
                )
                if key < below and len(record) < self._limit_bytes / 4:
                    kept.append((key, source.stored_form(record)))
                    self._keys.append(key)
                    self._sizes.append(len(kept[-1][1]))
                    self.longest_drawn_bytes = max(self.longest_drawn_bytes, self._sizes[-1])
        return kept

    def _pinned(self, source: Source, key: float, record: bytes) -> list[tuple[float, bytes]]:
        """A line of text that is too long for a sample is cut down around its widest character."""
        most_bytes = int(self._limit_bytes * (0.4 if key == _LONGEST else 0.1)) // source.unit_bytes
        if key != _HEADER and len(record) > most_bytes:
            if source.format != "text":
                return []
            body = record.rstrip(b"\r\n")
            start = max(0, min(body.find(max(body)), len(body) - most_bytes))
            part = body[start : start + most_bytes]
            is_utf8 = (source.codec or "utf").startswith("utf")
            part = (
                part.decode(errors="ignore").encode()
                if is_utf8
                else part.rpartition(b" ")[0].partition(b" ")[2]
            )
            record = part + record[len(body) :]
        record = source.stored_form(record)
        self.pinned_bytes[key] += len(record)
        return [(key, record)]

    def _next_key(self, size_bytes: int) -> float:
        length_class = int(2 * math.log2(size_bytes))
        last = self._last_keys.get(length_class)
        key = self._random.random() if last is None else (last + GOLDEN_STEP) % 1
        self._last_keys[length_class] = key
        return key


def heaviest_run(sizes: Iterable[int], count: int) -> int:
    """The largest sum of so many sizes in a row."""
    ends = array("q", itertools.accumulate(sizes, initial=0))
    return max(map(operator.sub, ends[count:], ends), default=ends[-1])


def estimated_bytes(source: Source) -> int:
    """The size of the content, going by how the start of a compressed file unpacks."""
    if not source.compression:
        return source.stored_bytes
    read, content_bytes = [0.0], 0
    for chunk in source.chunks(lambda done, _: read.append(done)):
        if content_bytes > 16 * MIB:
            return int(content_bytes * source.stored_bytes / read[-1])
        content_bytes += len(source.stored_form(chunk))
    return content_bytes


def _head_blocks(blocks: Iterator[Block], size_bytes: float) -> Iterator[Block]:
    for block in blocks:
        yield block
        size_bytes -= sum(map(len, block.records))
        if size_bytes <= 0:
            return
