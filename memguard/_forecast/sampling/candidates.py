"""Scans a table's readers, and keeps the records that samples can be drawn from."""

from __future__ import annotations

import random
from array import array
from collections.abc import Iterator, Sequence

from memguard._corpus.progress import with_progress
from memguard._corpus.readers.base import Reader
from memguard._corpus.scan import Scan, combined
from memguard._corpus.scanning import refuse_if_empty, scan_records
from memguard._corpus.source import OnProgress

_MOST_CANDIDATES = 1_000_000
_SLICE_CANDIDATES = 64


class Candidates:
    """Records are numbered on through all the readers.

    Samples are drawn from the candidates, whose `indexes` and `sizes` are kept: one record in every
    `stride`, which doubles whenever there are too many.
    """

    def __init__(
        self, readers: Sequence[Reader], seed: int, on_progress: OnProgress | None
    ) -> None:
        self.readers, self.starts = readers, [0]  # of each reader's records, and then the end
        self.indexes, self.sizes, self.stride = array("q"), array("q"), 1
        self.heaviest = (0, 0)  # its bytes and its index
        self.needed: dict[int, int] = {}  # by index, the bytes of records that readers pin
        self._random = random.Random(seed)
        scans = []
        for reader, report in with_progress(readers, on_progress):
            scans.append(self._scan(reader, report))
        self.scan = combined(scans)
        refuse_if_empty(self.scan)

    def _scan(self, reader: Reader, on_progress: OnProgress) -> Scan:
        first = self.starts[-1]
        pinned_bytes: dict[int, int] = {}

        def on_sizes(sizes: list[int], start: int) -> None:
            span, pinned = range(start, start + len(sizes)), reader.pinned
            for index in pinned if len(pinned) < len(span) else pinned.intersection(span):
                if index in span:
                    pinned_bytes[index] = sizes[index - start]
            self._add_candidates(sizes, first + start)

        scan = scan_records(reader, on_progress, on_sizes)
        self.needed.update({first + index: pinned_bytes[index] for index in reader.pinned})
        self.starts.append(first + scan.lines)
        if scan.longest_line_bytes > self.heaviest[0]:
            self.heaviest = (scan.longest_line_bytes, first + scan.longest_line_number - 1)
        return scan

    def _add_candidates(self, sizes: list[int], start: int) -> None:
        for some in self._one_in(self.stride, len(sizes)):
            self.indexes.fromlist([*range(start, start + len(sizes))[some]])
            self.sizes.fromlist(sizes[some])
        if len(self.sizes) > _MOST_CANDIDATES:
            indexes, halved_sizes = array("q"), array("q")
            for some in self._one_in(2, len(self.sizes)):
                indexes += self.indexes[some]
                halved_sizes += self.sizes[some]
            self.indexes, self.sizes, self.stride = indexes, halved_sizes, 2 * self.stride

    def _one_in(self, stride: int, count: int) -> Iterator[slice]:
        """Slices, for speed. Each starts at random, so that no period in the data biases them."""
        step = stride * _SLICE_CANDIDATES
        for start in range(0, count, step):
            yield slice(start + int(self._random.random() * stride), start + step, stride)
