"""Draws records from a table once, and writes samples of any size from them.

Each record gets a priority between 0 and 1, and a sample is the records below some priority, in
their original order. So a larger sample contains every smaller one. Priorities are stratified by
length, which keeps a few long records from skewing a small sample. Some records, such as the
longest, are always sampled.
"""

from __future__ import annotations

import bisect
import copy
import functools
import itertools
import math
import operator
import random
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from memguard._corpus.readers.base import Reader, SamplePath, between
from memguard._corpus.source import ignore_progress
from memguard._forecast.sampling.shards import MANY_FILES, Shard
from memguard._forecast.sampling.text import GOLDEN_STEP, LINE_GROUP, TextReader

_EVERY_TEXT_UP_TO = 32  # with so few files, a build may open each by its name
# Shares of the limit: for the longest line, and for all extremes.
_LINE_SHARE, _EXTREMES_SHARE = 0.3, 0.1
_MIN_EXTREMES = 4
_SEGMENT_COUNT = 100
_REMEMBERED_SIZES = 20_000


class Strategy(NamedTuple):
    is_head: bool = False  # take the first records of each file, and not random ones
    # Include the heaviest record, the widest character and each column's extremes.
    has_extremes: bool = True
    repeats: int = 1  # of each drawn record


RANDOM, HEAD, HEAD_WITH_EXTREMES = Strategy(), Strategy(True, False), Strategy(True)


class SampleSize(NamedTuple):
    """The size of a sample. Record counts leave out the records that are always sampled."""

    record_count: int
    size_bytes: int
    byte_share: float
    record_share: float


class Sampler:
    """Records are numbered consecutively across the shards."""

    def __init__(
        self,
        shards: Sequence[Shard],
        limit_bytes: int,
        seed: int,
        path: str,
        needs_every_file: bool,
    ) -> None:
        self.shards, self._limit_bytes, self._seed, self._path = shards, limit_bytes, seed, path
        self._starts = [0, *itertools.accumulate(shard.count for shard in shards)]
        self.total_bytes, self.record_count = sum(p.total_bytes for p in shards), self._starts[-1]
        self.can_repeat = all(shard.reader.can_repeat for shard in shards)
        self._is_text = all(isinstance(shard.reader, TextReader) for shard in shards)
        # With many files, draw whole ones: a build may load one at a time, as one document.
        self._is_by_files = len(shards) >= MANY_FILES and not needs_every_file
        self._is_by_files &= 3 * max(shard.total_bytes for shard in shards) <= limit_bytes
        self._has_every_file = not self._is_by_files and (
            len(shards) <= _EVERY_TEXT_UP_TO or not self._is_text
        )
        self._kept: dict[bool, dict[Shard, list[Reader]]] = {}  # by `is_head`
        self._choose_always_sampled()
        self._ranked, self._running_bytes, self._file_ends = self._draw(self._limit_bytes)

    def max_count(self, strategy: Strategy = RANDOM) -> int:
        """The number of records drawn for the largest sample within the limit."""
        counts = range(len(self._ranked) + 1)
        size_of = lambda count: self.measure(count, strategy).size_bytes  # noqa: E731
        count = bisect.bisect(counts, self._limit_bytes, key=size_of) - 1
        return self._rounded(max(count, 0), strategy)

    def measure(self, count: int, strategy: Strategy = RANDOM) -> SampleSize:
        count, always = self._rounded(count, strategy), self._always_sampled(strategy)
        if strategy.is_head:
            heads = self._heads(count)
            count = sum(length for _, _, length in heads)
            drawn_bytes = sum(self._head_bytes(shard, length) for shard, _, length in heads)
            ends = {shard: start + length for shard, start, length in heads}
            always = {n: size for n, size in always.items() if n >= ends.get(self._shard_of(n), 0)}
        else:
            drawn_bytes = self._running_bytes[count]
        count *= strategy.repeats
        size_bytes = max(drawn_bytes * strategy.repeats + sum(always.values()), 1)
        share = min(count / max(self.record_count - len(always), 1), 1)
        return SampleSize(count, size_bytes, size_bytes / self.total_bytes, share)

    def write(self, count: int, sample_path: SamplePath, strategy: Strategy = RANDOM) -> None:
        """Write a sample. Of many files, those that get no record are left out."""
        readers = self._readers(strategy.is_head)
        for shard, indexes in self._by_shard(self.indexes(count, strategy)):
            for reader in readers[shard]:
                with reader.reading():
                    reader.write(indexes, sample_path)

    def indexes(self, count: int, strategy: Strategy = RANDOM) -> list[int]:
        count, always = self._rounded(count, strategy), self._always_sampled(strategy)
        if not strategy.is_head:
            return sorted([*(self._ranked[:count] * strategy.repeats), *always])
        heads = [
            range(start, start + self._head_end(shard, length))
            for shard, start, length in self._heads(count)
        ]
        drawn = [*itertools.chain(*heads)]
        return sorted([*(drawn * strategy.repeats), *always.keys() - drawn])

    def always_sample(self, index: int) -> None:
        """Include this record in all later samples."""
        index -= self._span_of(shard := self._shard_of(index))[0]
        shard.extremes = {index: shard.size_of(index), **shard.extremes}
        self._kept.clear()
        self._choose_always_sampled()
        self._ranked, self._running_bytes, self._file_ends = self._draw(self._limit_bytes)

    def nested_samples(
        self, counts: Sequence[int], max_bytes: int
    ) -> Iterator[tuple[float, list[tuple[Reader, list[int]]]]]:
        """Yield the share and the records of samples at these counts, and of one of `max_bytes`."""
        ranked, running, _ = self._draw(max_bytes)
        always_bytes = sum((always := self._always_sampled(RANDOM)).values())
        readers = self._keep([*ranked, *always], f"{self._path}-wide")
        for count in [*(each for each in counts if 1.5 * each < len(ranked)), len(ranked)]:
            shards = self._by_shard(sorted([*ranked[:count], *always]))
            share = min((running[count] + always_bytes) / self.total_bytes, 1)
            yield share, [(reader, some) for shard, some in shards for reader in readers[shard]]

    def longer_record(self, count: int) -> float:
        """The input's longest record over that of a sample of this count."""
        drawn = map(operator.sub, self._running_bytes[1 : count + 1], self._running_bytes)
        return max(self.longest_bytes / max([1, *self._extremes.values(), *drawn]), 1)

    def heavier_runs(
        self, count: int, strategies: Iterable[Strategy], lengths: Sequence[int]
    ) -> list[tuple[float, float]]:
        """For batches of each length, the input's heaviest over that of samples of this count."""
        sampled = [self._size_of(n) for each in strategies for n in self.indexes(count, each)]
        sizes = array("q", itertools.chain(*(shard.sizes for shard in self.shards)))
        stride, ratios = self.record_count / len(sizes), []
        for length in (each for each in lengths if each <= count):
            seen_count = max(round(length / stride), 1)
            heaviest_bytes = _heaviest_run(sizes, seen_count) * length / seen_count
            ratios.append((float(length), max(heaviest_bytes / _heaviest_run(sampled, length), 1)))
        return ratios

    @functools.cached_property
    def byte_shares(self) -> list[tuple[float, float]]:
        return running_shares(array("q", itertools.chain(*(shard.sizes for shard in self.shards))))

    def _choose_always_sampled(self) -> None:
        """`_needed` records make a sample valid, and `_extremes` may determine its cost."""
        self._needed, self._extremes = dict[int, int](), dict[int, int]()
        max_bytes = int(_LINE_SHARE * self._limit_bytes) if self._is_text else self.total_bytes
        for shard, start in zip(self.shards, self._starts, strict=False):
            needed = shard.reader.always_sampled.union(
                *(each.reader.always_sampled for each in shard.aligned)
            )
            if self._has_every_file and len(self.shards) > 1 and shard.count:
                needed.add(0)
            self._needed |= {start + n: min(shard.size_of(n), max_bytes) for n in needed}
            for each in (shard, *shard.aligned):
                if isinstance(each.reader, TextReader):
                    each.reader.max_line_bytes = max_bytes
        starts = dict(zip(self.shards, self._starts, strict=False))
        lead = max(self.shards, key=lambda shard: shard.heaviest[0])
        self.longest_bytes = lead.heaviest[0]
        # Take from the shards in turn, since each lists its most important extremes first.
        turns = itertools.zip_longest(
            *([(shard, *pair) for pair in shard.extremes.items()] for shard in self.shards)
        )
        wanted = [(lead, lead.heaviest[1], lead.heaviest[0])] * bool(lead.heaviest[0])
        headroom_bytes = _EXTREMES_SHARE * self._limit_bytes + min(lead.heaviest[0], max_bytes)
        for shard, index, size_bytes in [*wanted, *filter(None, itertools.chain(*turns))]:
            is_spare = len(self._extremes) > _MIN_EXTREMES and size_bytes > headroom_bytes
            is_spare |= starts[shard] + index in self._extremes
            if not is_spare and (size_bytes <= max_bytes or shard.reader.format == "text"):
                self._extremes[starts[shard] + index] = size_bytes = min(size_bytes, max_bytes)
                headroom_bytes -= size_bytes
        self._always_by_strategy: dict[tuple[bool, bool], dict[int, int]] = {}
        # Exceeding the limit is better than leaving out a class or the heaviest image.
        min_bytes = self._limit_bytes // 2 + sum(self._always_sampled(RANDOM).values())
        self._limit_bytes = max(self._limit_bytes, 0 if self._is_text else min_bytes)

    def _always_sampled(self, strategy: Strategy) -> dict[int, int]:
        if strategy[:2] not in self._always_by_strategy:
            always = self._always_by_strategy[strategy[:2]] = dict(self._needed)
            for index, size_bytes in self._extremes.items() if strategy.has_extremes else ():
                shard = self._shard_of(index)
                start, end = self._span_of(shard)
                if shard.reader.format == "text" and self._is_by_files:
                    always |= {n: self._size_of(n) for n in range(start, end) if n not in always}
                # Include the other lines of a multi-line record.
                elif shard.reader.format == "text" and strategy.is_head:
                    start += (index - start) // LINE_GROUP * LINE_GROUP
                    group = range(start, min(start + LINE_GROUP, end))
                    always |= {n: self._size_of(n) for n in group if n not in always}
                always[index] = size_bytes
        return self._always_by_strategy[strategy[:2]]

    def _draw(self, limit_bytes: int) -> tuple[array[int], array[int], list[int]]:
        """Return indexes by priority, their cumulative bytes, and where whole files end."""
        assigner, always = _Priorities(self._seed), self._always_sampled(RANDOM)
        indexes, sizes, file_ends = array("q"), array("q"), []
        if self._is_by_files:
            priorities = [*assigner.assign(shard.total_bytes for shard in self.shards)]
            drawn_bytes = 0
            for number in sorted(range(len(priorities)), key=priorities.__getitem__):
                if (drawn_bytes := drawn_bytes + self.shards[number].total_bytes) > limit_bytes:
                    break
                some = [n for n in range(*self._starts[number : number + 2]) if n not in always]
                indexes.extend(some)
                sizes.extend(map(self._size_of, some))
                file_ends += [len(indexes)] * bool(some)
            return indexes, array("q", itertools.accumulate(sizes, initial=0)), file_ends
        # A huge record would crowd out the rest, and the heaviest is always sampled anyway.
        max_bytes = max(limit_bytes / 4, 2 * self.total_bytes / self.record_count)
        known_count = sum(len(shard.sizes) for shard in self.shards)
        # Draw more than is needed, since the result may be small by chance.
        below = 1.5 * limit_bytes / max(sum(sum(shard.sizes) for shard in self.shards), 1)
        is_low, drawn_priorities = (below + 20 / max(known_count, 1)).__gt__, array("d")
        for shard, start in zip(self.shards, self._starts, strict=False):
            priorities = [*assigner.assign(shard.sizes)]
            for at in itertools.compress(itertools.count(), map(is_low, priorities)):
                if shard.sizes[at] <= max_bytes and start + shard.indexes[at] not in always:
                    indexes.append(start + shard.indexes[at])
                    sizes.append(shard.sizes[at])
                    drawn_priorities.append(priorities[at])
        order = sorted(range(len(indexes)), key=drawn_priorities.__getitem__)
        running = array("q", itertools.accumulate(map(sizes.__getitem__, order), initial=0))
        end = bisect.bisect(running, limit_bytes)
        return array("q", map(indexes.__getitem__, order[: end - 1])), running[:end], file_ends

    def _rounded(self, count: int, strategy: Strategy) -> int:
        """Round down to whole files, but to at least one."""
        ends = self._starts[1:] if strategy.is_head and self._is_by_files else self._file_ends
        return ends[max(bisect.bisect(ends, count) - 1, 0)] if ends and count else count

    def _heads(self, count: int) -> list[tuple[Shard, int, int]]:
        """For a head of this count: each shard, its first index, and how many records it gives."""
        spans = zip(self.shards, self._starts, strict=False)
        if self._is_by_files:
            within = itertools.takewhile(lambda pair: pair[1] < count, spans)
            return [(shard, start, shard.count) for shard, start in within]
        heads = []
        for shard, start in spans:
            length = min(math.ceil(count * shard.count / self.record_count), shard.count)
            if shard.reader.format == "text":
                length -= length % next(n for n in (LINE_GROUP, 12, 1) if n <= max(length / 2, 1))
            heads.append((shard, start, length))
        return heads

    def _head_bytes(self, shard: Shard, length: int) -> int:
        known_count = bisect.bisect_left(shard.indexes, length)
        if not known_count:
            return length * shard.total_bytes // max(shard.count, 1)
        return sum(shard.sizes[:known_count]) * length // known_count

    def _head_end(self, shard: Shard, length: int) -> int:
        reader, *aligned = self._kept.get(True, {}).get(shard, [shard.reader, shard.reader])
        is_cut = isinstance(reader, TextReader) and not aligned and length < shard.count
        return reader.head_end(length) if is_cut else length  # type: ignore[attr-defined]

    def _readers(self, is_head: bool) -> dict[Shard, list[Reader]]:
        if is_head not in self._kept:
            strategy = HEAD_WITH_EXTREMES if is_head else RANDOM
            count = max(self.max_count(strategy), self.max_count(HEAD) if is_head else 0)
            indexes = self.indexes(count, strategy)
            self._kept[is_head] = self._keep(indexes, f"{self._path}-{is_head}")
        return self._kept[is_head]

    def _keep(self, indexes: Iterable[int], path: str) -> dict[Shard, list[Reader]]:
        """Copy the readers, and have each copy save these records to scratch."""
        kept, numbers = dict[Shard, list[Reader]](), itertools.count()
        for shard, some in self._by_shard(sorted(set(indexes))):
            kept[shard] = [copy.copy(each.reader) for each in (shard, *shard.aligned)]
            for reader in kept[shard]:
                with reader.reading():
                    reader.keep(array("q", some), f"{path}-{next(numbers)}", ignore_progress)
        return kept

    def _by_shard(self, indexes: Sequence[int]) -> Iterator[tuple[Shard, list[int]]]:
        for shard, span in zip(self.shards, itertools.pairwise(self._starts), strict=True):
            if (some := between(indexes, *span)) or self._has_every_file:
                yield shard, some

    def _shard_of(self, index: int) -> Shard:
        return self.shards[bisect.bisect(self._starts, index) - 1]

    def _span_of(self, shard: Shard) -> list[int]:
        return self._starts[(number := self.shards.index(shard)) : number + 2]

    def _size_of(self, index: int) -> int:
        number = bisect.bisect(self._starts, index) - 1
        shard, start = self.shards[number], self._starts[number]
        return self._extremes.get(index) or shard.size_of(index - start)


class _Priorities:
    """Priorities that spread evenly over 0..1 within each size class, two classes a doubling."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._series_by_class: dict[int, Iterator[float]] = {}
        self._series_for = functools.lru_cache(_REMEMBERED_SIZES)(self._find_series)

    def assign(self, sizes: Iterable[int]) -> Iterator[float]:
        """A priority for each record. There are millions, so no Python line runs for each."""
        return map((1.0).__rmod__, map(next, map(self._series_for, sizes)))

    def _find_series(self, size_bytes: int) -> Iterator[float]:
        size_class = int(2 * math.log2(max(size_bytes, 1)))
        if size_class not in self._series_by_class:
            self._series_by_class[size_class] = itertools.count(self._random.random(), GOLDEN_STEP)
        return self._series_by_class[size_class]


def running_shares(sizes: Sequence[int]) -> list[tuple[float, float]]:
    """The cumulative distribution of bytes: (share of the records, share of the bytes)."""
    ends = sorted({len(sizes) * n // _SEGMENT_COUNT for n in range(_SEGMENT_COUNT + 1)})
    shards = (sum(sizes[start:end]) for start, end in itertools.pairwise(ends))
    sums = list(itertools.accumulate(shards, initial=0))
    return [(n / ends[-1], s / sums[-1]) for n, s in zip(ends, sums, strict=True) if sums[-1]]


def _heaviest_run(sizes: Iterable[int], count: int) -> int:
    """The largest sum of `count` consecutive sizes."""
    ends = array("q", itertools.accumulate(sizes, initial=0))
    return max(map(operator.sub, ends[count:], ends), default=ends[-1])
