"""Draws records from an input once, and writes samples of any size from them.

Each record gets a key between 0 and 1, and a sample is the records below some key, in their order.
So a larger sample holds every smaller one. Keys are dealt evenly within each class of length, which
keeps a few long records from skewing a small sample. Pinned records are in every sample.
"""

from __future__ import annotations

import bisect
import functools
import itertools
import math
import operator
import random
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from memguard._corpus.readers.base import Place
from memguard._corpus.source import OnProgress
from memguard._forecast.sampling.blocks import GOLDEN_STEP

WHOLE_FILES_FROM = 200
EVERY_FILE_UP_TO = 32
KEY_STEP = 1e-15  # between the records of one file, where files are drawn whole
HEADER, NEEDED, LONGEST = -3.0, -2.0, -1.0  # the keys of pinned records, below all others
_STRETCH_COUNT = 100
_REMEMBERED_SIZES = 20_000
_SHORTEST_RECORD_BYTES = 32  # builds often skip blank and tiny lines


class Form(NamedTuple):
    """How a sample differs from the usual, to test what a build's cost follows."""

    has_longest: bool = True
    repeats: int = 1  # of each drawn record
    only_rank: int | None = None  # the one record to use, by its place among the keys
    is_mirrored: bool = False  # each of a table's files gets the rows of the smallest


USUAL = Form()


class Drawn(NamedTuple):
    """A sample's measure. The counts of records leave out what is pinned."""

    record_count: int
    size_bytes: int
    byte_share: float
    record_share: float


class Pool:
    """All that a forecast needs of an input's records, whatever their format. `fill` it first."""

    can_repeat = True
    has_whole_records = True  # False where giant lines are cut into pieces

    def __init__(self, total_bytes: int, limit_bytes: int, seed: int) -> None:
        self.total_bytes, self._limit_bytes = total_bytes, limit_bytes
        self.record_count = 0.0  # of the whole input; estimated where only a part is read
        self.pinned_bytes, self._pinned_count = {HEADER: 0, NEEDED: 0, LONGEST: 0}, 0
        self.longest_drawn_bytes = 0
        self._dealer = KeyDealer(seed)
        self._keys = array("d")
        # In the input's order, drawn or not: the size of one record in so many.
        self._seen_sizes, self._seen_stride = array("q"), 1
        self._running_bytes = array("q")

    def fill(self, on_progress: OnProgress | None = None) -> None:
        raise NotImplementedError

    def write(self, count: int, place: Place, form: Form = USUAL) -> None:
        """Write a sample in the input's own form. Of many files, some may get no record."""
        raise NotImplementedError

    def drawn_sizes(self, count: int, form: Form) -> list[int]:
        """Of a sample's records, in their order."""
        raise NotImplementedError

    def drawn_records(self, count: int, form: Form) -> Iterator[bytes]:
        """The text of a sample's records."""
        raise NotImplementedError

    def wider_records(self, most_bytes: int) -> tuple[float, Iterator[bytes]] | None:
        """A share of the input and its text, where more than a sample is cheap to read."""
        return None

    @property
    def longest_pinned_bytes(self) -> int:
        return self.pinned_bytes[LONGEST]

    def most_count(self, form: Form = USUAL) -> int:
        """The records of the largest sample within the limit, pinned ones aside."""
        free_bytes = self._limit_bytes - self.measure(0, form).size_bytes
        return bisect.bisect_right(self._running_bytes, free_bytes) - 1

    def heaviest_share(self, count: int) -> float:
        """The largest share of the input that so many records in a row hold."""
        sizes, seen_count = self._seen_sizes, max(count // self._seen_stride, 1)
        if seen_count >= len(sizes):
            return min(1, count / self.record_count)
        times_mean = heaviest_run(sizes, seen_count) / seen_count / (sum(sizes) / len(sizes))
        return min(1, times_mean * count / self.record_count)

    @functools.cached_property
    def byte_shares(self) -> list[tuple[float, float]]:
        return running_shares(self._seen_sizes)

    def short_record(self, room_bytes: int, wanted_count: int) -> tuple[int, int]:
        """The rank of the record that fills the room nearest so many times, and that number."""
        if not self.can_repeat:
            return 0, 0
        room_bytes -= self.pinned_bytes[HEADER]
        sizes = (end - start for start, end in itertools.pairwise(self._running_bytes))
        counts = (room_bytes // size * (size >= _SHORTEST_RECORD_BYTES) for size in sizes)
        return min(enumerate(counts), key=lambda pair: abs(pair[1] - wanted_count))

    def measure(self, count: int, form: Form = USUAL) -> Drawn:
        size_bytes = self._running_bytes[count] * form.repeats + sum(self.pinned_bytes.values())
        size_bytes -= 0 if form.has_longest else self.longest_pinned_bytes
        if form.only_rank is not None:
            start, end = self._running_bytes[form.only_rank : form.only_rank + 2]
            size_bytes = (end - start) * form.repeats + self.pinned_bytes[HEADER]
        free_count = max(self.record_count - self._pinned_count, 1)
        count *= form.repeats
        return Drawn(count, size_bytes, size_bytes / self.total_bytes, min(1, count / free_count))

    def _rank(self, sizes: Sequence[int]) -> list[int]:
        """Sort the keys, given their records' sizes. Returns where each stood before."""
        order = sorted(range(len(self._keys)), key=self._keys.__getitem__)
        ranked_sizes = map(sizes.__getitem__, order)
        self._running_bytes = array("q", itertools.accumulate(ranked_sizes, initial=0))
        self._keys = array("d", map(self._keys.__getitem__, order))
        return order


class KeyDealer:
    """Deals keys that spread evenly over 0..1 within each class of size, two to a doubling."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._series_by_class: dict[int, Iterator[float]] = {}
        self._series_for = functools.lru_cache(_REMEMBERED_SIZES)(self._find_series)

    def deal(self, sizes: Iterable[int]) -> Iterator[float]:
        """A key for each record. There are millions, so no line of Python runs for each."""
        return map((1.0).__rmod__, map(next, map(self._series_for, sizes)))

    def _find_series(self, size_bytes: int) -> Iterator[float]:
        size_class = int(2 * math.log2(max(size_bytes, 1)))
        if size_class not in self._series_by_class:
            self._series_by_class[size_class] = itertools.count(self._random.random(), GOLDEN_STEP)
        return self._series_by_class[size_class]


def places_below(bound: float, keys: Iterable[float]) -> Iterator[int]:
    return itertools.compress(itertools.count(), map(float(bound).__gt__, keys))


def running_shares(sizes: Sequence[int]) -> list[tuple[float, float]]:
    """From the start to the end: a share of the records, and its share of the bytes."""
    ends = sorted({len(sizes) * n // _STRETCH_COUNT for n in range(_STRETCH_COUNT + 1)})
    parts = (sum(sizes[start:end]) for start, end in itertools.pairwise(ends))
    sums = list(itertools.accumulate(parts, initial=0))
    return [(n / ends[-1], s / sums[-1]) for n, s in zip(ends, sums, strict=True) if sums[-1]]


def heaviest_run(sizes: Iterable[int], count: int) -> int:
    """The largest sum of so many sizes in a row."""
    ends = array("q", itertools.accumulate(sizes, initial=0))
    return max(map(operator.sub, ends[count:], ends), default=ends[-1])
