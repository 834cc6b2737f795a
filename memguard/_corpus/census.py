"""One pass over a table's readers: its scan, and the records that samples can be drawn from."""

from __future__ import annotations

import random
from array import array
from collections.abc import Sequence

from memguard._corpus.findings import Finding
from memguard._corpus.progress import with_progress
from memguard._corpus.readers.base import Reader
from memguard._corpus.scan import Scan, combined
from memguard._corpus.source import OnProgress
from memguard._errors import InputError

_MOST_CANDIDATES = 1_000_000


class Census:
    """Records are numbered on through all the readers. One in every `stride` is a candidate."""

    def __init__(
        self, readers: Sequence[Reader], seed: int, on_progress: OnProgress | None
    ) -> None:
        self.readers, self.starts = readers, [0]  # of each reader's records, and then the end
        self.indexes, self.sizes, self.stride = array("q"), array("q"), 1
        self.heaviest = (0, 0)  # its bytes and its index
        self.needed: dict[int, int] = {}  # by index, the bytes of records that readers pin
        self._random, self._stratum_start = random.Random(seed), 0
        self._next = 0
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
        """Each lies at random in its stride, so that no period in the data can bias them."""
        end = start + len(sizes)
        if self.stride == 1:
            self.indexes.extend(range(start, end))
            self.sizes.extend(sizes)
            self._stratum_start = self._next = end
        while self._next < end:
            self.indexes.append(self._next)
            self.sizes.append(sizes[self._next - start])
            self._stratum_start += self.stride
            self._next = self._stratum_start + int(self._random.random() * self.stride)
        if len(self.indexes) > _MOST_CANDIDATES:
            chosen = array(
                "q", (at + self._random.getrandbits(1) for at in range(0, len(self.indexes) - 1, 2))
            )
            self.indexes = array("q", map(self.indexes.__getitem__, chosen))
            self.sizes = array("q", map(self.sizes.__getitem__, chosen))
            self.stride *= 2
