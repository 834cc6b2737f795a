"""Chooses the sizes of the next attempt from what the failed ones measured. It runs nothing.

A refused request says how far over the attempt was, and the size follows that. Steady growth
says only "too large", and looks the same as a fixed cost. So without a figure the steps widen
quickly, and the fourth attempt is small enough to tell the two apart.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

SizeSpec = Mapping[str, int | Sequence[int]]

_BLIND_DIVISORS = (4, 64, 2048)  # of the first size, for the second attempt and on
_INFORMATIVE_FROM = 1.25  # need over room; below it, the request was just the last of many
_AIM = 0.6  # of the room, since the refused request is seldom the last
_GAIN_BELOW = 0.8


@dataclass(frozen=True)
class AttemptRecord:
    """One attempt. Figures are bytes; `requested` is what was refused, or 0."""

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


def _need_bytes(failure: AttemptRecord) -> int:
    return failure.used + failure.requested - failure.baseline


def _excess(failure: AttemptRecord) -> float:
    room_bytes = max(failure.budget - failure.baseline, 1)
    return _need_bytes(failure) / room_bytes if failure.requested else 1.0


def _has_gained(before: AttemptRecord, after: AttemptRecord) -> bool:
    return _excess(before) > _INFORMATIVE_FROM and _excess(after) < _GAIN_BELOW * _excess(before)


class Plan:
    """`sizes` are those to try now. Call `after` with each failure."""

    def __init__(self, spec: SizeSpec) -> None:
        if not isinstance(spec, Mapping) or not spec:
            raise ValueError("name at least one size to lower, such as {'batch_size': 1000}")
        self._choices = {name: _checked(name, value) for name, value in spec.items()}
        self.first = {name: c if isinstance(c, int) else c[0] for name, c in self._choices.items()}
        self.sizes = dict(self.first)
        self.failures: list[AttemptRecord] = []
        self._steps = self._all_steps()

    def after(self, failure: AttemptRecord) -> bool:
        """Move to the next sizes. False if there is nothing left worth trying."""
        self.failures.append(failure)
        self.sizes = next(self._steps, {})
        return bool(self.sizes)

    def _all_steps(self) -> Iterator[dict[str, int]]:
        start, put_back = self.failures[0], []
        for name in self.first:
            yield from self._steps_of([name], start)
            last = self.failures[-1]
            if last is not start and (_has_gained(start, last) or _has_moved_on(start, last)):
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
            if len(failures) > len(_BLIND_DIVISORS) and not _has_gained(*failures[-2:]):
                return

    def _lower(self, name: str, failures: list[AttemptRecord]) -> int:
        size, choices = failures[-1].sizes[name], self._choices[name]
        step = min(len(failures), len(_BLIND_DIVISORS)) - 1
        divisor = _measured_divisor(name, failures)
        if isinstance(choices, int):
            blind = min(size // 4, failures[0].sizes[name] // _BLIND_DIVISORS[step])
            return max(1, min(size // 2, int(size / divisor)) if divisor else blind)
        lower = [choice for choice in choices if choice < size] or [size]
        if divisor:
            return next((choice for choice in lower if choice <= size / divisor / _AIM), lower[-1])
        return lower[(0, (len(lower) - 1) // 2, -1)[step]]


def _measured_divisor(name: str, failures: list[AttemptRecord]) -> float | None:
    last, excess = failures[-1], _excess(failures[-1])
    if excess <= _INFORMATIVE_FROM:
        return None
    if len(failures) == 1:
        # Until a second figure shows otherwise, the cost may follow the square of the size.
        return max(math.sqrt(excess), min(excess, 4)) / _AIM
    before = failures[-2]
    shrink = before.sizes[name] / last.sizes[name]
    if shrink <= 1 or not _has_gained(before, last):
        return None
    power = math.log(max(before.requested / last.requested, 1)) / math.log(shrink)
    if abs(before.used - last.used) < 0.1 * (last.budget - last.baseline):  # held at any size
        excess = last.requested / max(last.budget - last.used, 1)
    return float((excess / _AIM) ** (1 / min(max(power, 1), 3)))


def _has_moved_on(before: AttemptRecord, after: AttemptRecord) -> bool:
    """Whether the first stop was got past, so that another request now stands in the way."""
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
