"""Draws records through readers. The heaviest is pinned, with those that the readers need."""

from __future__ import annotations

import bisect
import itertools
from array import array
from collections.abc import Iterator, Sequence

from memguard._corpus.census import Census
from memguard._corpus.progress import with_progress
from memguard._corpus.readers.base import Place, Reader, between, holds_real_groups
from memguard._corpus.source import OnProgress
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
        self, census: Census, limit_bytes: int, seed: int, path: str, *, needs_every_file: bool
    ) -> None:
        super().__init__(census.scan.bytes, limit_bytes, seed)
        self._census, self._path = census, path
        self.record_count = census.starts[-1]
        self.can_repeat = all(reader.can_repeat for reader in census.readers)
        self._seen_sizes, self._seen_stride = census.sizes, census.stride
        self._file_bytes = [each.bytes for each in census.scan.files]
        # A build may hold one file at a time, so many small files keep their real size.
        self._draws_whole_files = (
            not needs_every_file
            and len(census.readers) >= WHOLE_FILES_FROM
            and census.stride == 1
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
        indexes, sizes = self._census.indexes, self._census.sizes
        return [
            self._pinned.get(index) or sizes[bisect.bisect_left(indexes, index)]
            for index in self._sample(count, form)
        ]

    def drawn_records(self, count: int, form: Form) -> Iterator[bytes]:
        for reader, indexes in self._by_reader(self._sample(count, form._replace(repeats=1))):
            yield from reader.texts(indexes)

    def _pin(self) -> None:
        """What the readers need, a record of each file, and the heaviest."""
        census = self._census
        self._pinned = dict(census.needed)
        if not self._draws_whole_files and len(census.readers) > 1:
            for (start, end), scan in zip(
                itertools.pairwise(census.starts), census.scan.files, strict=True
            ):
                first, last = (bisect.bisect_left(census.indexes, each) for each in (start, end))
                if first < last:  # the lighter of its two ends, so never the heaviest of all
                    at = min(first, last - 1, key=census.sizes.__getitem__)
                    self._pinned[census.indexes[at]] = census.sizes[at]
                elif start < end:
                    self._pinned[start + scan.longest_line_number - 1] = scan.longest_line_bytes
        heaviest_bytes, heaviest = census.heaviest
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
        census, indexes, sizes = self._census, array("q"), array("q")
        # A giant would crowd out the rest, and the pinned one stands for it.
        most_bytes = max(self._limit_bytes / 4, 2 * self.total_bytes / self.record_count)
        # Twice the share that is needed, and a few records more, since a draw may come out small.
        below = 2 * self._limit_bytes / max(sum(census.sizes), 1) + 20 / len(census.sizes)
        keys = array("d", self._deal_keys())
        for at in places_below(below, keys):
            if census.sizes[at] <= most_bytes and census.indexes[at] not in self._pinned:
                indexes.append(census.indexes[at])
                sizes.append(census.sizes[at])
                self._keys.append(keys[at])
        order = self._rank(sizes)[: max(self.most_count(USUAL._replace(has_longest=False)), 0)]
        self._indexes = array("q", map(indexes.__getitem__, order))
        del self._running_bytes[len(order) + 1 :]
        self.longest_drawn_bytes = max(map(sizes.__getitem__, order), default=0)
        if self._longest is None:
            self.longest_drawn_bytes = census.heaviest[0]

    def _deal_keys(self) -> Iterator[float]:
        if not self._draws_whole_files:
            return self._dealer.deal(self._census.sizes)
        file_keys = [*self._dealer.deal(self._file_bytes)]
        file_keys[self._file_bytes.index(max(self._file_bytes))] = 0
        spans = zip(file_keys, itertools.pairwise(self._census.starts), strict=True)
        return (key + row * KEY_STEP for key, (start, end) in spans for row in range(end - start))

    def _sample(self, count: int, form: Form) -> list[int]:
        left_out = None if form.has_longest else self._longest
        pinned = [index for index in self._pinned if index != left_out]
        rank = form.only_rank
        drawn = self._indexes[:count] if rank is None else self._indexes[rank : rank + 1]
        return sorted([*(drawn * form.repeats), *pinned])

    def _by_reader(self, indexes: Sequence[int]) -> Iterator[tuple[Reader, list[int]]]:
        """A file with no records at all is in every sample, unless files are drawn whole."""
        spans = itertools.pairwise(self._census.starts)
        for reader, (start, end) in zip(self._census.readers, spans, strict=True):
            if (some := between(indexes, start, end)) or not self._draws_whole_files:
                yield reader, some
