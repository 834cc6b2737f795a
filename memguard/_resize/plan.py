"""Chooses the sizes of the next attempt from what the failed ones measured. It runs nothing.

A block that has finished is never run again, so a size that is too small cannot be corrected. Each
failure therefore gives an upper bound on the size that can fit, and the next size is at least a
third of that. The bound is the failed size, or less if a failed allocation shows how far over it
was.

Steady growth gives no such figure, and looks the same as a fixed cost. So the last two attempts for
a size break that rule: one goes by how far the work got, and one is small enough to tell the two
cases apart.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

SizeSpec = Mapping[str, int | Sequence[int]]

_STEP = 3
_MOST_ATTEMPTS = 6  # for one size, unless they are helping
_LAST_DIVISOR = 2048  # of the first size
# Memory needed over headroom. Below this, the failed allocation was only the last of many.
_INFORMATIVE_FROM = 1.25
_AIM = 0.6  # of a bound from two failures, since more allocations usually follow
_AIM_OF_PROGRESS = 0.4  # of the items that were done, since a later step may copy them all
_HELPED_BELOW = 0.8  # of the last excess, for a smaller size to count as having helped


@dataclass(frozen=True)
class AttemptRecord:
    """One attempt. Sizes of memory are bytes. `requested` is the allocation that failed, or 0."""

    __module__ = "memguard"

    sizes: dict[str, int]
    peak: int
    seconds: float
    error: str | None = None  # None if it finished
    baseline: int = 0
    budget: int = 0
    used: int = 0
    requested: int = 0
    location: str | None = None


class Progress(NamedTuple):
    """How far a stopped attempt had got, where that could be seen."""

    made_count: int | None = None  # the items in the collection that holds most of the growth
    left_counts: tuple[int, ...] = ()  # the items that its loops had yet to take

    def count_done(self, size: int) -> int | None:
        """The items done in a batch of this size. A loop with more left is over something else."""
        counts = [size - left for left in self.left_counts if 0 < left < size]
        return min([*counts, self.made_count or size]) if counts or self.made_count else None


def _need_bytes(failure: AttemptRecord) -> int:
    return failure.used + failure.requested - failure.baseline


def _excess(failure: AttemptRecord) -> float:
    """Memory needed over headroom, or 1 if no failed allocation shows it."""
    headroom_bytes = max(failure.budget - failure.baseline, 1)
    return _need_bytes(failure) / headroom_bytes if failure.requested else 1.0


def _has_helped(before: AttemptRecord, after: AttemptRecord) -> bool:
    return _excess(before) > _INFORMATIVE_FROM and _excess(after) < _HELPED_BELOW * _excess(before)


class Plan:
    """`sizes` are those to try now. Call `after` with each failure."""

    def __init__(self, spec: SizeSpec, start: Mapping[str, int] | None = None) -> None:
        """`start` has the sizes that an earlier plan had come to."""
        if not isinstance(spec, Mapping) or not spec:
            raise ValueError("name at least one size to lower, such as {'batch_size': 1000}")
        self._choices = {name: _checked(name, value) for name, value in spec.items()}
        self.first = {name: c if isinstance(c, int) else c[0] for name, c in self._choices.items()}
        self.sizes = {**self.first, **(start or {})}
        self.failures: list[AttemptRecord] = []
        self._progress = Progress()  # of the last failure
        self._steps = self._all_steps()

    def after(self, failure: AttemptRecord, progress: Progress | None = None) -> bool:
        """Move to the next sizes. False if there is nothing left worth trying."""
        self.failures.append(failure)
        self._progress = progress or Progress()
        self.sizes = next(self._steps, {})
        return bool(self.sizes)

    def _all_steps(self) -> Iterator[dict[str, int]]:
        start, put_back = self.failures[0], []
        for name in self.first:
            yield from self._steps_of([name], start)
            last = self.failures[-1]
            if last is not start and (_has_helped(start, last) or _has_moved_on(start, last)):
                start = last
            elif last is not start:
                put_back.append(name)
        if len(put_back) > 1:  # each may have been hidden by the cost of another
            yield from self._steps_of(put_back, start)

    def _steps_of(self, names: list[str], start: AttemptRecord) -> Iterator[dict[str, int]]:
        failures = [start]
        while True:
            sizes = {**failures[-1].sizes, **{name: self._lower(name, failures) for name in names}}
            if sizes == failures[-1].sizes:
                return
            yield sizes
            failures.append(self.failures[-1])
            if len(failures) >= _MOST_ATTEMPTS and not _has_helped(*failures[-2:]):
                return

    def _lower(self, name: str, failures: list[AttemptRecord]) -> int:
        size, choices = failures[-1].sizes[name], self._choices[name]
        attempts_left = _MOST_ATTEMPTS - len(failures)
        bound, aim = _bound_and_aim(name, failures)
        target = math.ceil(bound * aim)
        if attempts_left == 2 and (done_count := self._progress.count_done(size)):
            target = min(target, math.ceil(done_count * _AIM_OF_PROGRESS))
        is_last = attempts_left == 1 and not any(map(_has_helped, failures, failures[1:]))
        if isinstance(choices, int):
            last_resort = failures[0].sizes[name] // _LAST_DIVISOR
            return max(1, min(target, size - 1, last_resort if is_last else size))
        lower = [choice for choice in choices if choice < size] or [size]
        possible = [choice for choice in lower if choice <= bound] or lower[-1:]
        if is_last:
            return possible[-1]
        # The user has chosen these steps, so none is skipped while there are attempts enough.
        if len(failures) == 1 or len(possible) <= max(attempts_left, 1):
            return possible[0]
        return min(choice for choice in possible if choice * _STEP >= possible[0])


def _bound_and_aim(name: str, failures: list[AttemptRecord]) -> tuple[float, float]:
    """The largest size that may still fit, and the share of it to try."""
    last, excess = failures[-1], _excess(failures[-1])
    size = last.sizes[name]
    if excess <= _INFORMATIVE_FROM:
        return size, 1 / _STEP
    if len(failures) == 1:  # until a second figure shows otherwise, the cost may be a square
        return size / math.sqrt(excess), 1 / _STEP
    before = failures[-2]
    shrink = before.sizes[name] / size
    if shrink <= 1 or not _has_helped(before, last):
        return size, 1 / _STEP
    power = math.log(max(before.requested / last.requested, 1)) / math.log(shrink)
    if abs(before.used - last.used) < 0.1 * (last.budget - last.baseline):  # held at any size
        excess = last.requested / max(last.budget - last.used, 1)
    return size / excess ** (1 / min(max(power, 1), 3)), _AIM


def _has_moved_on(before: AttemptRecord, after: AttemptRecord) -> bool:
    """Whether the attempt got past the first failure, and failed on another allocation."""
    return _excess(after) > _INFORMATIVE_FROM and after.location != before.location


def _checked(name: str, value: Any) -> int | list[int]:
    is_single = hasattr(value, "__index__") and not hasattr(value, "__len__")
    try:
        values = [value] if is_single else list(value)
        numbers = [operator.index(each) for each in values if not isinstance(each, bool)]
    except TypeError:
        values = numbers = []
    if not numbers or len(numbers) < len(values) or min(numbers) < 1:
        raise ValueError(
            f"{name}={value!r} is not a size: give a positive int, or several such as [512, 256]"
        )
    return numbers[0] if is_single else sorted(set(numbers), reverse=True)
