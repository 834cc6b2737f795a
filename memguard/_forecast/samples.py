"""One interface for taking samples of files, datasets, counts and sequences."""

from __future__ import annotations

import importlib.util
import pickle
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import cloudpickle

from memguard._corpus.scan import Scan
from memguard._errors import InputError
from memguard._forecast.model.evidence import Curve
from memguard._forecast.model.fitting import interpolated
from memguard._forecast.result import Unit
from memguard._forecast.sampling.columns import distinct_counts, frame_extremes, rows_of
from memguard._forecast.sampling.distinct import count_distinct
from memguard._forecast.sampling.sampler import (
    RANDOM,
    Sampler,
    SampleSize,
    Strategy,
    running_shares,
)
from memguard._forecast.sampling.shards import TABLE_FORMATS
from memguard._forecast.sampling.text import GOLDEN_STEP
from memguard._resize.batches import item_bytes
from memguard._sizes import MIB

_DISTINCT_READ_BYTES = 64 * MIB  # a few seconds' work


class Samples:
    """`count` is always the number of records drawn, without those that are always sampled."""

    unit: Unit = "items"
    total: int  # in `unit`
    max_count: int
    first_count: int  # small enough for any build to finish at once
    label: str
    is_whole = can_repeat = has_head = has_unseen_extremes = False
    scan: Scan | None = None
    # If there are several tables: for each large one, samples that have the others whole.
    tables: Sequence[Samples] = ()

    def max_count_for(self, strategy: Strategy) -> int:
        return self.max_count

    def measure(self, count: int, strategy: Strategy = RANDOM) -> SampleSize:
        return SampleSize(count, count, count / self.total, count / self.total)

    def make(self, count: int, folder: str, strategy: Strategy = RANDOM) -> object:
        raise NotImplementedError

    def pairs(self, folder: str) -> list[tuple[str, str]]:
        """Each file or folder that was given, and its sample in `folder`, as absolute paths.

        In a long list of files, one may contribute no record. Then its sample does not exist.
        """
        return []

    def sampled_pairs(self, folder: str) -> list[tuple[str, str]]:
        """Like `pairs`, without the tables that are whole."""
        return self.pairs(folder)

    def worst_case_share(self, share: float) -> float:
        """The largest share of bytes or records in any contiguous range of this share."""
        return share

    def records_with(self, words: set[str]) -> Iterator[tuple[int, str]]:
        """Yield the index of each record that contains one of these words, and the word."""
        return iter(())

    def always_sample(self, index: int) -> None:
        """Include this record in all later samples."""
        raise NotImplementedError

    def distinct_curves(self, counts: Sequence[int]) -> list[Curve]:
        """For each kind of item, (share, distinct count) at these counts and beyond."""
        return []


class Whole(Samples):
    """The input itself, as its only sample."""

    is_whole = True

    def __init__(self, data: object, label: str, total: int, paths: Sequence[str] = ()) -> None:
        self._data, self.label, self._paths = data, label, paths
        self.total = self.max_count = self.first_count = max(total, 1)
        self.unit = "bytes" if paths else "items"

    def make(self, count: int, folder: str, strategy: Strategy = RANDOM) -> object:
        return self._data

    def pairs(self, folder: str) -> list[tuple[str, str]]:
        return [(path, path) for path in self._paths]


class Counts(Samples):
    def __init__(self, total: int, limit: int) -> None:
        self.total, self.max_count, self.label = total, limit, f"n = {total:,}"
        self.first_count = min(limit, 1000)

    def make(self, count: int, folder: str, strategy: Strategy = RANDOM) -> object:
        return count


class Items(Samples):
    def __init__(self, items: Any, limit: int, seed: int) -> None:
        self._items, self.total = items, len(items)
        self.label = f"{self.total:,} items"
        self._sizes = [*map(item_bytes, items)] if isinstance(items, (list, tuple)) else []
        self._always_sampled = frame_extremes(items)[: limit // 4]
        order: Sequence[int] = range(self.total)
        if self._sizes:
            order = sorted(order, key=self._sizes.__getitem__)
            if self._sizes[order[-1]] > 2 * self._sizes[order[len(order) // 2]] and limit > 1:
                self._always_sampled = [order.pop()]
        # Every prefix of this golden-ratio sequence is spread evenly over the order.
        start, drawn = random.Random(seed).random(), dict.fromkeys(self._always_sampled)
        for step in range(3 * len(order) + 9):
            if len(drawn) >= min(limit, self.total):
                break
            drawn[order[int((start + step * GOLDEN_STEP) % 1 * len(order))]] = None
        self._drawn = list(drawn)[len(self._always_sampled) :]
        self.max_count, self.first_count = len(self._drawn), min(len(self._drawn), 1000)
        self.can_repeat = self.has_head = not isinstance(items, range)
        self._bytes, self._byte_shares = sum(self._sizes), running_shares(self._sizes)

    def measure(self, count: int, strategy: Strategy = RANDOM) -> SampleSize:
        share = count * strategy.repeats / (self.total - len(self._always_sampled))
        indexes = self._indexes(count, strategy)
        byte_share = sum(self._sizes[i] for i in indexes) / self._bytes if self._bytes else share
        return SampleSize(count * strategy.repeats, len(indexes), byte_share or share, share)

    def worst_case_share(self, share: float) -> float:
        return _worst_case_share(self._byte_shares, share)

    def records_with(self, words: set[str]) -> Iterator[tuple[int, str]]:
        is_frame = hasattr(self._items, "itertuples")
        return _words_in(self._items.itertuples(index=False) if is_frame else self._items, words)

    def always_sample(self, index: int) -> None:
        self._always_sampled.append(index)
        self._drawn = [each for each in self._drawn if each != index]

    def _indexes(self, count: int, strategy: Strategy) -> list[int]:
        drawn = [*range(count)] if strategy.is_head else self._drawn[:count]
        always = self._always_sampled if strategy.has_extremes else []
        always = [n for n in always if not (strategy.is_head and n < count)]
        return sorted(drawn * strategy.repeats + always)

    def make(self, count: int, folder: str, strategy: Strategy = RANDOM) -> object:
        items, indexes = self._items, self._indexes(count, strategy)
        if isinstance(items, range):
            return items[:count]
        if hasattr(items, "iloc"):
            return items.iloc[indexes].copy()
        if hasattr(items, "num_chunks") or hasattr(items, "num_rows"):  # Arrow
            return items.take(indexes)
        if hasattr(items, "shape"):
            return items[indexes]
        chosen = [items[index] for index in indexes]
        if strategy.repeats > 1:  # or each repeat would be the same object
            chosen = [pickle.loads(cloudpickle.dumps(item)) for item in chosen]
        return tuple(chosen) if isinstance(items, tuple) else chosen

    def distinct_curves(self, counts: Sequence[int]) -> list[Curve]:
        if not self._sizes or not isinstance(self._items[0], str):
            return []
        wide = range(0, self.total, max(1, self._bytes // _DISTINCT_READ_BYTES))
        parts = [*(self._drawn[:count] for count in counts if 1.5 * count < len(wide)), wide]
        texts = ((str(self._items[i]).encode(errors="replace") for i in part) for part in parts)
        return _curves([len(part) / self.total for part in parts], [*map(count_distinct, texts)])


class SampledRecords(Samples):
    """Samples of an input whose records a `Sampler` draws."""

    has_head = True

    def __init__(self, sampler: Sampler, scan: Scan | None) -> None:
        self.sampler, self.scan, self.can_repeat = sampler, scan, sampler.can_repeat
        self.has_unseen_extremes = any(shard.has_unseen_extremes for shard in sampler.shards)
        self.max_count = self.max_count_for(RANDOM)
        mean_bytes = sampler.total_bytes / max(sampler.record_count, 1)
        self.first_count = min(self.max_count, max(1, int(MIB / 4 / mean_bytes)))

    def max_count_for(self, strategy: Strategy) -> int:
        return self.sampler.max_count(strategy)

    def measure(self, count: int, strategy: Strategy = RANDOM) -> SampleSize:
        return self.sampler.measure(count, strategy)

    def worst_case_share(self, share: float) -> float:
        return _worst_case_share(self.sampler.byte_shares, share)

    def records_with(self, words: set[str]) -> Iterator[tuple[int, str]]:
        first = 0
        for shard in self.sampler.shards:
            for index, word in _words_in(rows_of(shard.reader), words):
                yield first + index, word
            first += shard.count

    def always_sample(self, index: int) -> None:
        self.sampler.always_sample(index)

    def distinct_curves(self, counts: Sequence[int]) -> list[Curve]:
        shares, totals = [], []
        has_columns = importlib.util.find_spec("pyarrow") is not None
        for share, kept in self.sampler.nested_samples(counts, _DISTINCT_READ_BYTES):
            shares.append(share)
            found: dict[object, float] = {}
            texts = (text for reader, indexes in kept for text in reader.texts(indexes))
            found.update(enumerate(count_distinct(texts)))
            tables = [pair for pair in kept if has_columns and pair[0].format in TABLE_FORMATS]
            found.update(distinct_counts(tables) if tables else {})
            totals.append(found)
        names = [name for name in totals[-1] if all(each.get(name) for each in totals)]
        return _curves(shares, [[each[name] for name in names] for each in totals])


def _words_in(rows: Iterable[object], words: set[str]) -> Iterator[tuple[int, str]]:
    for index, row in enumerate(rows):
        text = row.decode(errors="replace") if isinstance(row, bytes) else str(row)
        yield from ((index, word) for word in words.intersection(re.findall(r"[\w-]+", text)))


def _worst_case_share(running: Sequence[tuple[float, float]], share: float) -> float:
    """A range cut by records may have more than its share of the bytes, and vice versa."""
    curves = running, [(y, x) for x, y in running]
    weights = (
        interpolated(curve, min(x, 1 - share) + share) - interpolated(curve, min(x, 1 - share))
        for curve in curves
        for x, _ in curve
    )
    return min(max(weights, default=share), 1)


def _curves(shares: Sequence[float], totals: Sequence[Sequence[float]]) -> list[Curve]:
    columns = dict.fromkeys(zip(*totals, strict=True)) if len(shares) > 1 else ()
    return [list(zip(shares, each, strict=True)) for each in columns if each[-1] > 1.2 * each[0]]


def check_sequence(items: Any) -> None:
    if isinstance(items, (bytes, dict, set, bool, float)) or not (
        hasattr(items, "__len__") and hasattr(items, "__getitem__")
    ):
        raise TypeError(
            f"estimate takes a path, an int or a sequence, not {type(items).__name__}: "
            "make it a list, or give the number of items"
        )
    if not len(items):
        raise InputError("the sequence is empty, so there is nothing to forecast")
