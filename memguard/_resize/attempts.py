"""`memguard.attempts` and `memguard.downsize`."""

from __future__ import annotations

import functools
import inspect
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType, TracebackType
from typing import Generic, TypeVar

from memguard._errors import BudgetExceeded
from memguard._guard.block import Block, uninterrupted
from memguard._guard.guard import Guard
from memguard._host.budget import Budget, resolve_budget
from memguard._host.release import release_memory
from memguard._host.scratch import scratch_folder
from memguard._host.tree import tree_usage_bytes
from memguard._isolate.function import Sinks, call_in_child, users_traceback
from memguard._process import audit, randomness
from memguard._resize import evidence
from memguard._resize.in_place import InPlaceWrites
from memguard._resize.outputs import NativeShards, Outputs
from memguard._resize.plan import AttemptRecord, SizeSpec
from memguard._resize.retry import Retries, free_after_failure, is_retryable
from memguard._resize.side_effects import Inputs
from memguard._resize.sources import Sources

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Downsized(Generic[_Value]):
    """`build(**sizes)` gave `value`. `attempts` lists every try, the last being that one."""

    __module__ = "memguard"

    value: _Value
    sizes: dict[str, int]
    attempts: tuple[AttemptRecord, ...]


class AttemptLoop:
    """The state that all attempts at one block share."""

    def __init__(
        self,
        retries: Retries,
        budget: Budget | None,
        find_inputs: Callable[[FrameType], Inputs] | None,
        *,
        check: bool,
    ) -> None:
        self.check = check
        self.retries, self.budget, self.find_inputs = retries, budget, find_inputs
        self.inputs: Inputs | None = None
        self.file_marks: dict[str, int] = {}
        self.shards, self.sources, self.writes = NativeShards(), Sources(), InPlaceWrites()

    def __iter__(self) -> Iterator[Attempt]:
        while True:
            attempt = Attempt(self)
            yield attempt
            if not attempt._has_ended:
                raise RuntimeError("each attempt must be entered: put `with attempt:` in the loop")
            if not attempt._has_failed:
                return


class Attempt(Block):
    """One iteration of `memguard.attempts`. Enter it with `with`, and build with its `sizes`."""

    __module__ = "memguard"

    def __init__(self, loop: AttemptLoop) -> None:
        self.sizes = loop.retries.sizes
        self.number = len(loop.retries.records) + 1
        self._loop, self._guard = loop, Guard(loop.budget)
        self._outputs = Outputs(loop.file_marks, loop.sources)
        self._has_ended = self._has_failed = False

    def _open(self, caller: FrameType) -> None:
        loop = self._loop
        if loop.find_inputs and self.number == 1:
            loop.inputs = loop.find_inputs(caller)
        if loop.check:
            if loop.inputs and self.number == 1:
                loop.writes.start(loop.inputs.paths())
            self._outputs.start()
            audit.add(loop.writes.on_event)
        try:
            self._guard._open(caller)
        except BudgetExceeded as error:
            if self.number == 1:
                raise
            why = (
                "variables left by the failed attempts fill the budget. Move the block's code "
                "into a function, so that they are freed."
            )
            raise loop.retries.giving_up(error, why) from error

    @uninterrupted
    def _close(self) -> None:
        self._guard._close()
        self._outputs.stop()
        audit.remove(self._loop.writes.on_event)
        super()._close()

    @uninterrupted
    def _conclude(
        self,
        error: BaseException | None,
        trace: TracebackType | None,
        interruption: BaseException | None,
    ) -> bool:
        guard, loop, stop = self._guard, self._loop, None
        inputs, loop.inputs = loop.inputs, None  # it holds the caller's frame
        lengths, left_counts = evidence.stopped_variables(trace) if trace else ({}, ())
        try:
            guard._conclude(error, trace, interruption)
        except BudgetExceeded as raised:
            stop = raised
        self._has_ended, failure = True, stop or error
        if failure is None:
            self._outputs.check()
            loop.shards.check()
            loop.writes.check()
            loop.retries.finished(guard.peak, guard.seconds)
        elif is_retryable(failure):
            self._has_failed = True
            free_after_failure(failure)
            loop.retries.failed(
                failure,
                guard.peak,
                guard.seconds,
                guard.baseline,
                progress=evidence.progress(lengths, left_counts, stop.report if stop else None),
                rewind=inputs.rewind if inputs else lambda: None,
            )
            loop.inputs = inputs
            if inputs and loop.check:
                loop.shards.note_failure(texts := inputs.paths())
                loop.writes.note_failure(texts)
        elif stop:
            raise stop
        return self._has_failed


def attempts(
    sizes: SizeSpec, *, budget: int | str | None = None, check: bool = True
) -> Iterator[Attempt]:
    """Rerun a block with smaller sizes until it fits. See `downsize` for the rules.

    for attempt in memguard.attempts({"batch_size": 1000}, budget="4GB"):
        with attempt:
            dataset = prepare(raw, **attempt.sizes)
    """
    find_inputs = Inputs.of_block if check else None
    return iter(AttemptLoop(Retries(sizes), fixed_budget(budget), find_inputs, check=check))


@users_traceback
def downsize(
    build: Callable[..., _Value],
    sizes: SizeSpec,
    *,
    budget: int | str | None = None,
    isolate: bool = False,
    check: bool = True,
) -> Downsized[_Value]:
    """Call `build(**sizes)` under a guard, and again with smaller sizes until it fits.

    An int shrinks towards 1, and a sequence takes only its values. Sizes shrink in the order given,
    so put last those that change the result. Only memory errors cause a retry.

    `isolate` runs each attempt as `isolated` does. A retry reruns the whole call and undoes
    nothing, so there is none after an attempt has changed outside state, such as a list or an
    iterator. `check=False` retries anyway.

    Raises `BudgetExceeded`, with `.attempts`, when shrinking does not help or is not safe.
    """
    if not callable(build):
        raise TypeError(f"downsize takes a function to call, not {type(build).__name__}")
    tests = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    if any(test(build) for test in tests):
        raise TypeError(
            f"{getattr(build, '__name__', build)!r} is a generator or a coroutine, so downsize "
            "cannot guard it: run it to its end inside `for attempt in memguard.attempts(...)`"
        )
    retries = Retries(sizes)
    values: list[_Value] = []
    if isolate:
        values.append(
            call_isolated(build, retries, budget, lambda: Inputs.of_call(build), check=check)
        )
    else:
        find_inputs = (lambda _: Inputs.of_call(build)) if check else None
        for attempt in AttemptLoop(retries, fixed_budget(budget), find_inputs, check=check):
            values.clear()  # an attempt that tripped at its very end has left one
            with attempt:
                values.append(build(**attempt.sizes))
    return Downsized(values[0], retries.sizes, tuple(retries.records))


def fixed_budget(value: int | str | None) -> Budget | None:
    """Resolves "+500MB" once, so that it does not rise with each try. None if it is detected."""
    release_memory(collect=False)  # or freed pages would raise the budget, and then be reused too
    budget = resolve_budget(value, used_bytes=tree_usage_bytes())
    return None if value is None and budget.is_detected else budget


def call_isolated(
    build: Callable[..., _Value],
    retries: Retries,
    budget: int | str | None,
    find_inputs: Callable[[], Inputs],
    *,
    check: bool,
    sinks: Sinks | None = None,
) -> _Value:
    name = getattr(build, "__name__", "the call")
    random_states = randomness.saved(randomness.global_generators())
    writes, texts = InPlaceWrites(), find_inputs().paths() if check else set()
    if check:
        writes.start(texts)
    with scratch_folder() as folder:
        sources = Sources(log=os.path.join(folder, "sources"))
        outputs, shards = Outputs({}, sources, log=os.path.join(folder, "marks")), NativeShards()
        while True:
            started_at, call = time.monotonic(), functools.partial(build, **retries.sizes)
            try:
                value, peak_bytes = call_in_child(
                    functools.partial(outputs.call, call) if check else call,
                    (),
                    {},
                    budget,
                    name,
                    sinks,
                )
            except Exception as error:
                if not is_retryable(error):
                    raise
                randomness.rewind(random_states)
                retries.failed(error, getattr(error, "used", 0), time.monotonic() - started_at)
                if check:
                    shards.note_failure(texts)
                    writes.note_failure(texts)
            else:
                shards.check()
                writes.check()
                retries.finished(peak_bytes, time.monotonic() - started_at)
                return value
