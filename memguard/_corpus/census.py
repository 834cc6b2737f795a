"""One pass over a table's readers: its scan, and the records that samples can be drawn from."""

from __future__ import annotations

import random
from array import array
from collections.abc import Iterator, Sequence

from memguard._corpus.findings import Finding
from memguard._corpus.progress import with_progress
from memguard._corpus.readers.base import Reader
from memguard._corpus.scan import Scan, combined
from memguard._corpus.source import OnProgress
from memguard._errors import InputError

_MOST_CANDIDATES = 1_000_000
_SLICE_CANDIDATES = 64


class Census:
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
            with reader.reading():
                scans.append(self._scan(reader, report))
        if not self.starts[-1]:
            raise InputError(
                f"{readers[0].path}: it holds no records. Check the step that wrote it"
            )
        self.scan = combined(scans)

    def _scan(self, reader: Reader, on_progress: OnProgress) -> Scan:
        first, count, total_bytes, longest = self.starts[-1], 0, 0, (0, 0)
        pinned_bytes: dict[int, int] = {}
        for sizes in filter(None, reader.sizes(on_progress)):
            if (most_bytes := max(sizes)) > longest[0]:
                longest = (most_bytes, count + sizes.index(most_bytes))
            span, pinned = range(count, count + len(sizes)), reader.pinned
            for index in pinned if len(pinned) < len(span) else pinned.intersection(span):
                if index in span:
                    pinned_bytes[index] = sizes[index - count]
            self._add_candidates(sizes, first + count)
            count, total_bytes = count + len(sizes), total_bytes + sum(sizes)
        self.needed.update({first + index: pinned_bytes[index] for index in reader.pinned})
        self.starts.append(first + count)
        if longest[0] > self.heaviest[0]:
            self.heaviest = (longest[0], first + longest[1])
        return Scan(
            path=reader.path,
            bytes=total_bytes,
            lines=count,
            longest_line_bytes=longest[0],
            longest_line_number=longest[1] + 1,
            encoding=reader.encoding,
            format=reader.format,
            compression=reader.compression,
            stored_bytes=reader.stored_bytes,
            char_bytes=1,
            widest_line_number=None,
            longest_path=reader.path,
            widest_path=reader.path,
            findings=tuple(Finding(*item) for item in reader.findings.items()),
            record_name=reader.record_name,
            longest_name=reader.name_of(longest[1]) if count else None,
        )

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
