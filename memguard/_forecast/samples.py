"""The three kinds of input, files, a count and a sequence, behind one way to take samples."""

from __future__ import annotations

import itertools
import os
import pickle
import random
from collections.abc import Sequence
from typing import Any

import cloudpickle

from memguard._corpus.blocks import GOLDEN_STEP, read_blocks
from memguard._corpus.distinct import count_distinct
from memguard._corpus.pool import USUAL, Drawn, Form, Pool
from memguard._corpus.scan import Scan
from memguard._errors import InputError
from memguard._forecast.result import Unit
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
    tables: Sequence[Files] = ()

    def measure(self, count: int, form: Form = USUAL) -> Drawn:
        return Drawn(count, count, count / self.total, count / self.total)

    def make(self, count: int, folder: str, form: Form = USUAL) -> object:
        raise NotImplementedError

    def pairs(self, folder: str) -> list[tuple[str, str]]:
        """Each file or folder that was given, and its sample in `folder`, as absolute paths.

        Of a long list, a file may have no record in a sample. Then its sample does not exist.
        """
        return []

    def distinct_curves(self, count: int, form: Form) -> list[list[tuple[float, float]]]:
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
        self._bytes = sum(self._sizes)

    def measure(self, count: int, form: Form = USUAL) -> Drawn:
        share = count * form.repeats / (self.total - len(self._pinned))
        indexes = self._indexes(count, form)
        byte_share = sum(self._sizes[i] for i in indexes) / self._bytes if self._bytes else share
        return Drawn(count * form.repeats, len(indexes), byte_share or share, share)

    def _indexes(self, count: int, form: Form) -> list[int]:
        return sorted(self._drawn[:count] * form.repeats + self._pinned)

    def make(self, count: int, folder: str, form: Form = USUAL) -> object:
        items, indexes = self._items, self._indexes(count, form)
        if isinstance(items, range):
            return items[:count]
        if hasattr(items, "iloc"):
            return items.iloc[indexes].copy()
        if hasattr(items, "flatten_indices"):  # a datasets.Dataset
            return items.select(indexes).flatten_indices(
                cache_file_name=os.path.join(folder, "rows")
            )
        if hasattr(items, "num_chunks") or hasattr(items, "num_rows"):  # Arrow
            return items.take(indexes)
        if hasattr(items, "shape"):
            return items[indexes]
        chosen = [items[index] for index in indexes]
        if form.repeats > 1:  # or each repeat would be the same object
            chosen = [pickle.loads(cloudpickle.dumps(item)) for item in chosen]
        return tuple(chosen) if isinstance(items, tuple) else chosen

    def distinct_curves(self, count: int, form: Form) -> list[list[tuple[float, float]]]:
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


class Files(Samples):
    """A sample has the form of what was given: a path, a folder or a list of paths."""

    unit: Unit = "bytes"
    can_repeat = True

    def __init__(self, given: Any, pool: Pool, seed: int, scan: Scan | None) -> None:
        self.pool, self._given, self._seed, self.scan = pool, given, seed, scan
        self.total, self.most_count = pool.total_bytes, pool.most_count()
        paths = [os.path.abspath(source.path) for source in pool.sources]
        self._is_list = not isinstance(given, (str, os.PathLike))
        self._top = os.path.commonpath([os.path.dirname(path) for path in paths])
        if not self._is_list:
            self._top = os.path.dirname(os.path.abspath(given))
        self.names = [os.path.relpath(path, self._top) for path in paths]
        self.label = f"{len(paths)} files" if self._is_list else os.fspath(given)
        if self.most_count >= 1:
            mean_bytes = self.total / max(pool.record_count, 1)
            self.first_count = min(self.most_count, max(1, int(MIB / 4 / mean_bytes)))

    def measure(self, count: int, form: Form = USUAL) -> Drawn:
        return self.pool.measure(count, form)

    def make(self, count: int, folder: str, form: Form = USUAL) -> object:
        paths = [os.path.join(folder, name) for name in self.names]
        written = self.pool.write(count, paths, form)
        if self._is_list:
            return written
        path = os.path.join(folder, os.path.basename(os.path.abspath(self._given)))
        return path if isinstance(self._given, str) else type(self._given)(path)

    def pairs(self, folder: str) -> list[tuple[str, str]]:
        paths = map(os.path.abspath, self._given if self._is_list else [self._given])
        return [
            (path, os.path.normpath(os.path.join(folder, os.path.relpath(path, self._top))))
            for path in paths
        ]

    def distinct_curves(self, count: int, form: Form) -> list[list[tuple[float, float]]]:
        pool, counts = self.pool, [max(1, count // 8), count]
        shares = [pool.measure(each, form).byte_share for each in counts]
        figures = [count_distinct(pool.drawn_records(each, form)) for each in counts]
        share = min(1.0, _DISTINCT_READ_BYTES / self.total)
        if pool.was_scanned and share > 2 * shares[-1] and self.total < 50 * _DISTINCT_READ_BYTES:
            blocks = (b for s in pool.sources for b in read_blocks(s, pool.cut, share, self._seed))
            drawn = (block.records for block in blocks if block.is_drawn)
            figures.append(count_distinct(itertools.chain.from_iterable(drawn)))
            shares.append(share)
        return _curves(shares, figures)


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
