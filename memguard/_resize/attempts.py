"""`memguard.attempts` and `memguard.downsize`."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType, TracebackType
from typing import Generic, TypeVar

from memguard._errors import BudgetExceeded
from memguard._guard.edges import Block, uninterrupted
from memguard._guard.guard import Guard
from memguard._host.budget import Budget, resolve_budget
from memguard._host.release import release_memory
from memguard._host.tree import tree_use_bytes
from memguard._isolate.function import call_in_child
from memguard._resize import evidence
from memguard._resize.plan import AttemptRecord, SizeSpec
from memguard._resize.retry import Retries, give_back, is_retryable

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Downsized(Generic[_Value]):
    """`build(**sizes)` gave `value`. `attempts` lists every try, the last being that one."""

    __module__ = "memguard"

    value: _Value
    sizes: dict[str, int]
    attempts: tuple[AttemptRecord, ...]


class Attempt(Block):
    """One turn of `memguard.attempts`. Enter it, and build with its `sizes`."""

    __module__ = "memguard"

    def __init__(self, retries: Retries, budget: Budget | None, build: object = None) -> None:
        self.sizes = retries.sizes
        self.number = len(retries.records) + 1
        self._retries, self._guard = retries, Guard(budget)
        self._has_ended = self._has_failed = False
        self._surroundings = build  # or, once entered, the frame that holds the `with`
        self._outer_lengths: evidence.Lengths = {}

    def _open(self, caller: FrameType) -> None:
        if self._surroundings is None:
            self._surroundings = caller
        self._outer_lengths = evidence.outer_lengths(self._surroundings)
        try:
            self._guard._open(caller)
        except BudgetExceeded as error:
            if self.number == 1:
                raise
            raise self._retries.giving_up(error, self._retries.why_no_room()) from error

    @uninterrupted
    def _close(self) -> None:
        self._guard._close()
        super()._close()

    @uninterrupted
    def _conclude(
        self,
        error: BaseException | None,
        trace: TracebackType | None,
        interruption: BaseException | None,
    ) -> bool:
        guard, stop = self._guard, None
        surroundings, self._surroundings = self._surroundings, None
        lengths, left_counts = evidence.stopped_variables(trace) if trace else ({}, ())
        try:
            guard._conclude(error, trace, interruption)
        except BudgetExceeded as raised:
            stop = raised
        self._has_ended, failure = True, stop or error
        if failure is None:
            self._retries.finished(guard.peak, guard.seconds)
        elif is_retryable(failure):
            self._has_failed = True
            give_back(failure)
            self._retries.failed(
                failure,
                guard.peak,
                guard.seconds,
                guard.baseline,
                progress=evidence.progress(lengths, left_counts, stop.report if stop else None),
                grown=evidence.grown(self._outer_lengths, evidence.outer_lengths(surroundings)),
            )
        elif stop:
            raise stop
        return self._has_failed


def attempts(sizes: SizeSpec, *, budget: int | str | None = None) -> Iterator[Attempt]:
    """Rerun a block with smaller sizes until it fits. See `downsize` for the rules.

    for attempt in memguard.attempts({"batch_size": 1000}, budget="4GB"):
        with attempt:
            dataset = prepare(raw, **attempt.sizes)
    """
    return _attempts(Retries(sizes), fixed_budget(budget))


def downsize(
    build: Callable[..., _Value],
    sizes: SizeSpec,
    *,
    budget: int | str | None = None,
    isolate: bool = False,
) -> Downsized[_Value]:
    """Call `build(**sizes)` under a guard, and again with smaller sizes until it fits.

    An int shrinks towards 1, and a sequence takes only its values. Sizes shrink in the order named,
    so put last those that change the result. Only memory errors cause a retry. The whole call
    reruns and nothing is undone. `isolate=True` runs each attempt as `isolated` does.

    Raises `BudgetExceeded`, with `.attempts`, when shrinking does not help.
    """
    if not callable(build):
        raise TypeError(f"downsize takes a function to call, not {type(build).__name__}")
    checks = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    if any(check(build) for check in checks):
        raise TypeError(
            f"{getattr(build, '__name__', build)!r} runs only after its call has returned, so "
            "downsize cannot guard it: consume it inside `for attempt in memguard.attempts(...)`"
        )
    retries = Retries(sizes)
    values: list[_Value] = []
    if isolate:
        values.append(_call_isolated(build, retries, budget))
    else:
        for attempt in _attempts(retries, fixed_budget(budget), build):
            values.clear()  # an attempt that tripped at its very end has left one
            with attempt:
                values.append(build(**attempt.sizes))
    return Downsized(values[0], retries.sizes, tuple(retries.records))


def fixed_budget(value: int | str | None) -> Budget | None:
    """Fix "+500MB" once, so that it does not rise with each try. A detected one stays open."""
    release_memory(collect=False)  # or freed pages would count as use, and then as room as well
    budget = resolve_budget(value, used_bytes=tree_use_bytes())
    return None if value is None and budget.is_detected else budget


def _attempts(retries: Retries, budget: Budget | None, build: object = None) -> Iterator[Attempt]:
    while True:
        attempt = Attempt(retries, budget, build)
        yield attempt
        if not attempt._has_ended:
            raise RuntimeError("each attempt must be entered: put `with attempt:` inside the loop")
        if not attempt._has_failed:
            return


def _call_isolated(
    build: Callable[..., _Value], retries: Retries, budget: int | str | None
) -> _Value:
    while True:
        started_at = time.monotonic()
        try:
            value, peak_bytes = call_in_child(build, (), retries.sizes, budget)
        except Exception as error:
            if not is_retryable(error):
                raise
            retries.failed(error, getattr(error, "used", 0), time.monotonic() - started_at)
        else:
            retries.finished(peak_bytes, time.monotonic() - started_at)
            return value
