"""Draws records through readers. The heaviest is pinned, with those that the readers need."""

from __future__ import annotations

import bisect
import itertools
from array import array
from collections.abc import Iterator, Sequence

from memguard._corpus.progress import with_progress
from memguard._corpus.readers.base import Place, Reader, between, holds_real_groups
from memguard._corpus.source import OnProgress
from memguard._forecast.sampling.candidates import Candidates
from memguard._forecast.sampling.pool import (
    KEY_STEP,
    LONGEST,
    NEEDED,
    USUAL,
    WHOLE_FILES_FROM,
    Form,
    Pool,
    places_below,
)

_OUTLIER_TIMES_MEAN = 1.5  # below that, the heaviest record is like any other


class RecordPool(Pool):
    def __init__(
        self,
        candidates: Candidates,
        limit_bytes: int,
        seed: int,
        path: str,
        *,
        needs_every_file: bool,
    ) -> None:
        super().__init__(candidates.scan.bytes, limit_bytes, seed)
        self._candidates, self._path = candidates, path
        self.record_count = candidates.starts[-1]
        self.can_repeat = all(reader.can_repeat for reader in candidates.readers)
        self._seen_sizes, self._seen_stride = candidates.sizes, candidates.stride
        self._file_bytes = [each.bytes for each in candidates.scan.files]
        # A build may hold one file at a time, so many small files keep their real size.
        self._draws_whole_files = (
            not needs_every_file
            and len(candidates.readers) >= WHOLE_FILES_FROM
            and candidates.stride == 1
            and holds_real_groups(limit_bytes, max(self._file_bytes))
        )
        self._indexes = array("q")  # by rank

    def fill(self, on_progress: OnProgress | None = None) -> None:
        self._pin()
        self._draw()
        kept = array("q", sorted(itertools.chain(self._indexes, self._pinned)))
        by_reader = {reader: array("q", indexes) for reader, indexes in self._by_reader(kept)}
        for number, (reader, report) in enumerate(with_progress([*by_reader], on_progress)):
            with reader.reading():
                reader.keep(by_reader[reader], f"{self._path}-{number}", report)

    def write(self, count: int, place: Place, form: Form = USUAL) -> None:
        for reader, indexes in self._by_reader(self._sample(count, form)):
            with reader.reading():
                reader.write(indexes, place)

    def drawn_sizes(self, count: int, form: Form) -> list[int]:
        indexes, sizes = self._candidates.indexes, self._candidates.sizes
        return [
            self._pinned.get(index) or sizes[bisect.bisect_left(indexes, index)]
            for index in self._sample(count, form)
        ]

    def drawn_records(self, count: int, form: Form) -> Iterator[bytes]:
        for reader, indexes in self._by_reader(self._sample(count, form._replace(repeats=1))):
            yield from reader.texts(indexes)

    def _pin(self) -> None:
        """What the readers need, a record of each file, and the heaviest."""
        candidates = self._candidates
        self._pinned = dict(candidates.needed)
        if not self._draws_whole_files and len(candidates.readers) > 1:
            for (start, end), scan in zip(
                itertools.pairwise(candidates.starts), candidates.scan.files, strict=True
            ):
                first, last = (
                    bisect.bisect_left(candidates.indexes, each) for each in (start, end)
                )
                if first < last:  # the lighter of its two ends, so never the heaviest of all
                    at = min(first, last - 1, key=candidates.sizes.__getitem__)
                    self._pinned[candidates.indexes[at]] = candidates.sizes[at]
                elif start < end:
                    self._pinned[start + scan.longest_line_number - 1] = scan.longest_line_bytes
        heaviest_bytes, heaviest = candidates.heaviest
        is_outlier = heaviest_bytes > _OUTLIER_TIMES_MEAN * self.total_bytes / self.record_count
        self._longest = heaviest if is_outlier and heaviest not in self._pinned else None
        self._pinned[heaviest] = heaviest_bytes
        self._pinned_count = len(self._pinned)
        for index, size_bytes in self._pinned.items():
            self.pinned_bytes[LONGEST if index == self._longest else NEEDED] += size_bytes
        # To leave out a class or the heaviest record would be worse than to pass the limit.
        self._limit_bytes = max(
            self._limit_bytes, sum(self._pinned.values()) + self._limit_bytes // 2
        )

    def _draw(self) -> None:
        candidates, indexes, sizes = self._candidates, array("q"), array("q")
        # A giant would crowd out the rest, and the pinned one stands for it.
        most_bytes = max(self._limit_bytes / 4, 2 * self.total_bytes / self.record_count)
        # Twice the share that is needed, and a few records more, since a draw may come out small.
        below = 2 * self._limit_bytes / max(sum(candidates.sizes), 1) + 20 / len(candidates.sizes)
        keys = array("d", self._deal_keys())
        for at in places_below(below, keys):
            if candidates.sizes[at] <= most_bytes and candidates.indexes[at] not in self._pinned:
                indexes.append(candidates.indexes[at])
                sizes.append(candidates.sizes[at])
                self._keys.append(keys[at])
        order = self._rank(sizes)[: max(self.most_count(USUAL._replace(has_longest=False)), 0)]
        self._indexes = array("q", map(indexes.__getitem__, order))
        del self._running_bytes[len(order) + 1 :]
        self.longest_drawn_bytes = max(map(sizes.__getitem__, order), default=0)
        if self._longest is None:
            self.longest_drawn_bytes = candidates.heaviest[0]

    def _deal_keys(self) -> Iterator[float]:
        if not self._draws_whole_files:
            return self._dealer.deal(self._candidates.sizes)
        file_keys = [*self._dealer.deal(self._file_bytes)]
        file_keys[self._file_bytes.index(max(self._file_bytes))] = 0
        spans = zip(file_keys, itertools.pairwise(self._candidates.starts), strict=True)
        return (key + row * KEY_STEP for key, (start, end) in spans for row in range(end - start))

    def _sample(self, count: int, form: Form) -> list[int]:
        left_out = None if form.has_longest else self._longest
        pinned = [index for index in self._pinned if index != left_out]
        rank = form.only_rank
        drawn = self._indexes[:count] if rank is None else self._indexes[rank : rank + 1]
        return sorted([*(drawn * form.repeats), *pinned])

    def _by_reader(self, indexes: Sequence[int]) -> Iterator[tuple[Reader, list[int]]]:
        """A file with no records at all is in every sample, unless files are drawn whole."""
        spans = itertools.pairwise(self._candidates.starts)
        for reader, (start, end) in zip(self._candidates.readers, spans, strict=True):
            if (some := between(indexes, start, end)) or not self._draws_whole_files:
                yield reader, some
