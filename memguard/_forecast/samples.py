"""Files, datasets, counts and sequences, behind one way to take samples."""

from __future__ import annotations

import pickle
import random
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import cloudpickle

from memguard._corpus.scan import Scan
from memguard._errors import InputError
from memguard._forecast.model.laws import interpolated
from memguard._forecast.result import Unit
from memguard._forecast.sampling.blocks import GOLDEN_STEP
from memguard._forecast.sampling.distinct import count_distinct
from memguard._forecast.sampling.pool import USUAL, Drawn, Form, Pool, running_shares
from memguard._resize.batches import item_bytes
from memguard._sizes import MIB

_DISTINCT_READ_BYTES = 40 * MIB  # a few seconds' work


class Samples:
    """`count` is always the number of records drawn, apart from any that are in every sample."""

    unit: Unit = "items"
    total: int  # in `unit`
    most_count: int
    first_count: int  # small enough for any build to finish at once
    label: str
    can_repeat = False
    scan: Scan | None = None
    # Of several different tables, each that is large enough to sample, with the others whole.
    tables: Sequence[Samples] = ()

    def measure(self, count: int, form: Form = USUAL) -> Drawn:
        return Drawn(count, count, count / self.total, count / self.total)

    def make(self, count: int, folder: str, form: Form = USUAL) -> object:
        raise NotImplementedError

    def pairs(self, folder: str) -> list[tuple[str, str]]:
        """Each file or folder that was given, and its sample in `folder`, as absolute paths.

        Of a long list, a file may have no record in a sample. Then its sample does not exist.
        """
        return []

    def sampled_pairs(self, folder: str) -> list[tuple[str, str]]:
        """Like `pairs`, without the tables that are whole."""
        return self.pairs(folder)

    def weightiest_share(self, share: float) -> float:
        """What a stretch of this share of the input may weigh, where the records are uneven."""
        return share

    def distinct_curves(self, count: int) -> list[list[tuple[float, float]]]:
        """For each kind of item: (share of the input, distinct items), at rising shares."""
        return []


class Counts(Samples):
    def __init__(self, total: int, limit: int) -> None:
        self.total, self.most_count, self.label = total, limit, f"n = {total:,}"
        self.first_count = min(limit, 1000)

    def make(self, count: int, folder: str, form: Form = USUAL) -> object:
        return count


class Items(Samples):
    def __init__(self, items: Any, limit: int, seed: int) -> None:
        self._items, self.total = items, len(items)
        self.label = f"{self.total:,} items"
        randomly, self._pinned = random.Random(seed), []
        self._sizes = [*map(item_bytes, items)] if isinstance(items, (list, tuple)) else []
        if self._sizes:
            order = sorted(range(self.total), key=self._sizes.__getitem__)
            if self._sizes[order[-1]] > 2 * self._sizes[order[len(order) // 2]] and limit > 1:
                self._pinned = [order.pop()]
        else:
            order = range(self.total)  # type: ignore[assignment]
        # Any first so many of these steps spread evenly over the order.
        start = randomly.random()
        steps = (int((start + k * GOLDEN_STEP) % 1 * len(order)) for k in range(3 * len(order) + 9))
        drawn: dict[int, None] = {}
        while len(drawn) < min(limit - len(self._pinned), len(order)):
            if (step := next(steps, None)) is None:
                break
            drawn[order[step]] = None
        self._drawn = list(drawn)
        self.most_count, self.first_count = len(drawn), min(len(drawn), 1000)
        self.can_repeat = bool(self._sizes)
        self._bytes, self._byte_shares = sum(self._sizes), running_shares(self._sizes)

    def measure(self, count: int, form: Form = USUAL) -> Drawn:
        share = count * form.repeats / (self.total - len(self._pinned))
        indexes = self._indexes(count, form)
        byte_share = sum(self._sizes[i] for i in indexes) / self._bytes if self._bytes else share
        return Drawn(count * form.repeats, len(indexes), byte_share or share, share)

    def weightiest_share(self, share: float) -> float:
        return _weightiest_share(self._byte_shares, share)

    def _indexes(self, count: int, form: Form) -> list[int]:
        return sorted(self._drawn[:count] * form.repeats + self._pinned)

    def make(self, count: int, folder: str, form: Form = USUAL) -> object:
        items, indexes = self._items, self._indexes(count, form)
        if isinstance(items, range):
            return items[:count]
        if hasattr(items, "iloc"):
            return items.iloc[indexes].copy()
        if hasattr(items, "num_chunks") or hasattr(items, "num_rows"):  # Arrow
            return items.take(indexes)
        if hasattr(items, "shape"):
            return items[indexes]
        chosen = [items[index] for index in indexes]
        if form.repeats > 1:  # or each repeat would be the same object
            chosen = [pickle.loads(cloudpickle.dumps(item)) for item in chosen]
        return tuple(chosen) if isinstance(items, tuple) else chosen

    def distinct_curves(self, count: int) -> list[list[tuple[float, float]]]:
        if not self._sizes or not isinstance(self._items[0], str):
            return []
        stride = max(1, self._bytes // _DISTINCT_READ_BYTES)
        parts = [
            self._drawn[: max(1, count // 8)],
            self._drawn[:count],
            range(0, self.total, stride),
        ]
        texts = ((str(self._items[i]).encode(errors="replace") for i in part) for part in parts)
        return _curves([len(part) / self.total for part in parts], [*map(count_distinct, texts)])


class Pooled(Samples):
    """Records that were drawn into a pool."""

    def __init__(self, pool: Pool, scan: Scan | None) -> None:
        self.pool, self.scan, self.can_repeat = pool, scan, pool.can_repeat
        self.most_count = pool.most_count()
        mean_bytes = pool.total_bytes / max(pool.record_count, 1)
        self.first_count = min(self.most_count, max(1, int(MIB / 4 / mean_bytes)))

    def measure(self, count: int, form: Form = USUAL) -> Drawn:
        return self.pool.measure(count, form)

    def weightiest_share(self, share: float) -> float:
        return _weightiest_share(self.pool.byte_shares, share)

    def distinct_curves(self, count: int) -> list[list[tuple[float, float]]]:
        pool, cheap_share = (
            self.pool,
            _DISTINCT_READ_BYTES / 4 / self.pool.measure(count).size_bytes,
        )
        count = max(1, int(count * min(cheap_share, 1)))
        counts = [max(1, count // 8), count]
        shares = [pool.measure(each).byte_share for each in counts]
        figures = [count_distinct(pool.drawn_records(each, USUAL)) for each in counts]
        wider = pool.wider_records(_DISTINCT_READ_BYTES)
        if wider and wider[0] > 2 * shares[-1]:
            shares.append(wider[0])
            figures.append(count_distinct(wider[1]))
        return _curves(shares, figures) if any(figures[0]) else []


_Part = TypeVar("_Part", bound=Pooled)


class Tables(Samples, Generic[_Part]):
    """Several different tables. A count is of the largest, and the others get the same share."""

    def __init__(self, tables: Sequence[_Part], label: str, scan: Scan | None) -> None:
        self.tables = self._pooled = tables
        self.label, self.scan, self.unit = label, scan, tables[0].unit
        self.total = sum(table.total for table in tables)
        lead = max(tables, key=lambda table: table.pool.total_bytes)
        self.most_count, self.first_count, self._lead = lead.most_count, lead.first_count, lead

    def measure(self, count: int, form: Form = USUAL) -> Drawn:
        drawn = [table.measure(each) for table, each in self._counts(count).items()]
        size = sum(each.size_bytes for each in drawn)
        return self._lead.measure(count)._replace(size_bytes=size, byte_share=size / self.total)

    def _counts(self, count: int) -> dict[_Part, int]:
        share = count / self._lead.pool.record_count
        return {
            table: min(max(round(share * table.pool.record_count), 1), table.most_count)
            for table in self._pooled
        }


def _weightiest_share(running: Sequence[tuple[float, float]], share: float) -> float:
    """Cut by records, a stretch may have more than its share of bytes, and the other way round."""
    curves = running, [(y, x) for x, y in running]
    weights = (
        interpolated(curve, min(x, 1 - share) + share) - interpolated(curve, min(x, 1 - share))
        for curve in curves
        for x, _ in curve
    )
    return min(max(weights, default=share), 1)


def _curves(
    shares: Sequence[float], figures: Sequence[Sequence[float]]
) -> list[list[tuple[float, float]]]:
    return [list(zip(shares, column, strict=True)) for column in zip(*figures, strict=True)]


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
