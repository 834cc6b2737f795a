"""`memguard.guard`: entering, leaving, and turning a trip into BudgetExceeded."""

from __future__ import annotations

import functools
import inspect
import sys
import threading
import time
import warnings
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any, Literal, TypeVar, overload

from memguard._errors import BudgetExceeded, MemguardWarning
from memguard._guard import delivery, message
from memguard._guard.core import WHY_NO_CORE, core
from memguard._guard.room import require
from memguard._guard.scope import Scope, current_task, open_scopes, scopes_here
from memguard._guard.supervisor import supervisor
from memguard._host.budget import Budget, margin_bytes, resolve_budget
from memguard._host.release import release_memory
from memguard._profile import frames
from memguard._profile.attribution import Line
from memguard._profile.trace import Trace
from memguard._sizes import parse_budget

_Function = TypeVar("_Function", bound=Callable[..., Any])
Action = Literal["raise", "warn"]

_CLOSE_TRIES = 5
_has_warned_of_core = False


class Guard:
    """One guarded block. Make it with `memguard.guard`, and enter it once.

    Its figures are bytes. They are 0 before entry, live inside the block, and final after it.
    """

    __module__ = "memguard"

    def __init__(self, budget: int | str | Budget | None = None, **options: Any) -> None:
        self._budget, self._options = budget, options
        self._scope: Scope | None = None
        self._trace: Trace | None = None
        self._handled_at_entry: BaseException | None = None
        self._ended_at: float | None = None
        self._is_stopped = False
        self.top_lines: list[Line] = []  # with trace=True, after the block

    @property
    def budget(self) -> int:
        return self._scope.budget.bytes if self._scope else 0

    @property
    def source(self) -> str:
        """Where the budget came from, in words."""
        return self._scope.budget.source if self._scope else ""

    @property
    def baseline(self) -> int:
        """The use at entry."""
        return self._scope.baseline_bytes if self._scope else 0

    @property
    def peak(self) -> int:
        scope = self._fresh_scope()
        return scope.peak_bytes if scope else 0

    @property
    def used(self) -> int:
        scope = self._fresh_scope()
        return scope.used_bytes if scope else 0

    @property
    def rss(self) -> int:
        """Plain resident size, summed over the tree. It counts mapped files, and forks twice."""
        scope = self._fresh_scope()
        return scope.rss_bytes if scope else 0

    @property
    def seconds(self) -> float:
        scope = self._scope
        return (self._ended_at or time.monotonic()) - scope.started_at if scope else 0.0

    @property
    def timeline(self) -> list[tuple[float, int]]:
        """At most 512 readings of (seconds since entry, bytes in use)."""
        return self._scope.timeline.readings if self._scope else []

    @property
    def stopped(self) -> bool:
        return self._is_stopped

    def check(self) -> None:
        """Measure now, and stop the block here if it is over its budget."""
        if self._scope in scopes_here():
            require(0)

    def __enter__(self) -> Guard:
        if self._scope is not None:
            raise RuntimeError("a guard is entered once: call memguard.guard() again")
        _warn_once_without_core()
        thread_id = threading.get_ident()
        delivery.busy_threads.add(thread_id)
        core.shield(True)
        try:
            scope = self._open(sys._getframe(1))
            scope.is_live = True
            if scope.is_gated:
                core.arm(scope.slot)
            return self
        except BaseException:
            self._close()
            raise
        finally:
            core.shield(False)
            delivery.busy_threads.discard(thread_id)

    def __exit__(
        self, _kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        __tracebackhide__ = True
        scope = self._scope
        if scope is None or not scope.is_live:  # in a forked child, or after shutdown began
            return
        scope.is_live = False
        core.shield(True)  # before anything that needs memory
        thread_id = threading.get_ident()
        try:
            delivery.busy_threads.add(thread_id)
            stop = self._finish(scope, error, trace)
        finally:
            core.shield(False)
            delivery.busy_threads.discard(thread_id)
        if stop is not None:
            try:
                raise stop from _cause(error)
            finally:
                del stop  # a cycle through this frame would keep the error alive

    def __call__(self, function: _Function) -> _Function:
        """Guard each call of `function` with a new guard like this one."""
        checks = (inspect.isgeneratorfunction, inspect.iscoroutinefunction)
        if any(check(function) for check in (*checks, inspect.isasyncgenfunction)):
            raise TypeError(
                f"{getattr(function, '__name__', function)!r} runs only after its call has "
                "returned, so a decorator cannot guard it: put `with memguard.guard():` inside it"
            )

        @functools.wraps(function)
        def guarded(*arguments: Any, **keywords: Any) -> Any:
            with Guard(self._budget, **self._options):
                return function(*arguments, **keywords)

        return guarded  # type: ignore[return-value]

    def __repr__(self) -> str:
        from memguard._display.guard_words import summary

        return f"<Guard: {summary(self) if self._scope else 'not entered'}>"

    def _repr_html_(self) -> str | None:
        from memguard._display.html import guard_html

        return guard_html(self) if self._scope else None

    def _fresh_scope(self) -> Scope | None:
        if self._scope and self._scope.is_live:
            with supervisor().lock:
                supervisor().measure()
        return self._scope

    def _open(self, caller: FrameType) -> Scope:
        self._handled_at_entry = sys.exc_info()[1]
        if self._options.get("trace"):
            self._trace = Trace.start()
        watch = supervisor()
        with watch.lock:
            scope = self._new_scope(caller)
            if scope.baseline_bytes >= scope.budget.bytes:
                release_memory()
                scope = self._new_scope(caller)
            self._scope = scope
            scope.note_use(scope.baseline_bytes, watch.tree.rss_bytes, 0)
            if scope.is_stopping and scope.baseline_bytes >= scope.budget.bytes:
                verdict = watch.verdict(scope, scope.baseline_bytes)
                if not watch.limit.headroom_bytes:
                    verdict = verdict._replace(reason="system")
                self._is_stopped = True
                raise message.entry_error(scope, verdict)
            watch.add(scope)
        return scope

    def _new_scope(self, caller: FrameType) -> Scope:
        watch, options = supervisor(), self._options
        used_bytes = watch.measure().used_bytes
        budget = resolve_budget(self._budget, used_bytes=used_bytes, limit=watch.limit)
        margin = margin_bytes(budget.bytes, used_bytes)
        for outer in scopes_here() if budget.is_detected else ():
            # What is free drifts. Without this, a bare retry loop in a bare guard would never trip.
            if outer.budget.is_detected and outer.line_bytes < budget.bytes - margin:
                budget, margin = budget._replace(bytes=outer.budget.bytes), outer.margin_bytes
        is_stopping = options.get("action", "raise") == "raise"
        on_soft, this_thread = options.get("on_soft"), threading.current_thread()
        return Scope(
            budget=budget,
            baseline_bytes=used_bytes,
            margin_bytes=margin,
            is_stopping=is_stopping,
            is_gated=is_stopping and options.get("gate", True),
            soft_bytes=on_soft and _soft_bytes(options.get("soft"), budget.bytes, used_bytes),
            on_soft=on_soft and functools.partial(on_soft, self),
            entry_place=frames.place_in_stack(caller),
            generator_frame=caller if _is_bare_generator(caller) else None,
            task=current_task(),
            pids_before=frozenset(watch.meter.states()),
            thread_ids_before=[t.native_id for t in threading.enumerate() if t is not this_thread],
        )

    def _close(self, *, judge: bool = False) -> BaseException | None:
        """Take everything down. Returns what interrupted that, such as Ctrl-C, if anything did."""
        interruption, scope, watch = None, self._scope, supervisor()
        for _ in range(_CLOSE_TRIES):
            try:
                with watch.lock:
                    if judge and scope in open_scopes:
                        watch.judge_at_exit(scope)
                    done = watch.remove(scope) if scope else None
                if done:
                    done.acquire(timeout=1)
                if self._trace:
                    self.top_lines, self._trace = self._trace.finish(), None
                break
            except BaseException as error:  # torch's SIGCHLD handler raises anywhere, too
                interruption = interruption or error
        self._ended_at = time.monotonic()
        return interruption

    def _finish(
        self, scope: Scope, error: BaseException | None, trace: TracebackType | None
    ) -> BudgetExceeded | None:
        interruption = self._close(judge=True)
        handled, self._handled_at_entry = self._handled_at_entry, None
        task, scope.generator_frame = scope.task, None
        is_outer_trip = any(outer.verdict and outer.is_around(scope) for outer in open_scopes[:])
        scope.task = None
        if interruption and not (scope.verdict and isinstance(interruption, Exception)):
            raise interruption
        _finish_soft_callback(scope)
        if not scope.verdict or is_outer_trip or not _is_ours(scope, task, error):
            return None
        self._is_stopped = True
        place = frames.place_in_traceback(trace)
        if not self._options.get("keep_frames"):
            frames.clear_frames(error, spare=handled)
        release_memory()
        with supervisor().lock:
            held_bytes = supervisor().measure().used_bytes - scope.baseline_bytes
            for outer in open_scopes:
                outer.excused_peak_bytes = outer.peak_bytes
        stop = message.stop_error(
            scope, scope.verdict, place=place, top_lines=self.top_lines[:3], held_bytes=held_bytes
        )
        return stop.with_traceback(frames.without_our_tail(trace))


@overload
def guard(budget: _Function, /) -> _Function: ...
@overload
def guard(
    budget: int | str | None = None,
    *,
    action: Action = "raise",
    soft: int | str | None = None,
    on_soft: Callable[[Guard], object] | None = None,
    gate: bool = True,
    trace: bool = False,
    keep_frames: bool = False,
) -> Guard: ...
def guard(
    budget: Any = None,
    *,
    action: Action = "raise",
    soft: int | str | None = None,
    on_soft: Callable[[Guard], object] | None = None,
    gate: bool = True,
    trace: bool = False,
    keep_frames: bool = False,
) -> Any:
    """Stop a block or function with `BudgetExceeded` before it uses more than `budget`.

    `budget` covers this process and its descendants: an int of bytes, or text such as "12.7GB",
    "80%", "+500MB" or "colab". None means $MEMGUARD_BUDGET, else what can be had now.

    action: "warn" gives one `MemguardWarning` and stops nothing.
    soft, on_soft: call `on_soft(guard)` once, on another thread, when the use reaches `soft`.
        A share such as the default, "80%", is a share of the budget.
    gate: False only polls. No request is refused, and no library is adapted.
    trace: have memray name the lines that hold the peak, at 2-3 times the run time.
    keep_frames: leave the stopped code's variables in the traceback, for a debugger.
    """
    if callable(budget):
        return Guard()(budget)
    for size in (budget, soft):
        if size is not None:
            parse_budget(size)
    if action not in ("raise", "warn"):
        raise ValueError(f"action is 'raise' or 'warn', not {action!r}")
    if not callable(on_soft) and (soft is not None or on_soft is not None):
        raise TypeError("soft needs on_soft, a function that takes the guard")
    options = {"action": action, "soft": soft, "on_soft": on_soft, "gate": gate}
    return Guard(budget, **options, trace=trace, keep_frames=keep_frames)


def _soft_bytes(soft: int | str | None, budget_bytes: int, used_bytes: int) -> int:
    spec = parse_budget("80%" if soft is None else soft)
    if spec.kind == "share":
        return int(spec.amount * budget_bytes)
    return int(spec.amount) + (used_bytes if spec.kind == "above_use" else 0)


def _finish_soft_callback(scope: Scope) -> None:
    on_soft, scope.on_soft = scope.on_soft, None
    if scope.soft_thread:
        scope.soft_thread.join()
    elif on_soft and scope.soft_bytes and scope.peak_bytes >= scope.soft_bytes:
        on_soft()


def _is_bare_generator(caller: FrameType) -> bool:
    """contextlib throws an error back into its generator, where the guard converts it."""
    driver = caller.f_back
    is_generator = bool(caller.f_code.co_flags & inspect.CO_GENERATOR)
    return is_generator and not (driver and driver.f_globals.get("__name__") == "contextlib")


def _is_ours(scope: Scope, task: Any, error: BaseException | None) -> bool:
    """Whether the error that left a tripped block should give way to BudgetExceeded."""
    other_cancel_count = 0
    for _ in range(scope.cancel_count if hasattr(task, "uncancel") else 0):
        other_cancel_count = task.uncancel()
    if type(error).__name__ == "CancelledError":
        return bool(scope.cancel_count or scope.was_interrupted) and not other_cancel_count
    if isinstance(error, GeneratorExit):
        return scope.raised_at is None
    if isinstance(error, SystemExit):
        return not error.code
    return scope.was_interrupted or not isinstance(error, KeyboardInterrupt)


def _cause(error: BaseException | None) -> BaseException | None:
    """Only an error that is more than the trip itself is worth showing."""
    is_trip = isinstance(error, (delivery.Trip, KeyboardInterrupt)) or type(error) is MemoryError
    return None if is_trip else error


def _warn_once_without_core() -> None:
    global _has_warned_of_core
    if WHY_NO_CORE and not _has_warned_of_core:
        _has_warned_of_core = True
        warnings.warn(
            f"memguard's C core is off ({WHY_NO_CORE}). The guard only polls, so it cannot stop "
            "one large allocation, such as f.read() or np.ones(n): use memguard.isolated for those",
            MemguardWarning,
            stacklevel=3,
        )
