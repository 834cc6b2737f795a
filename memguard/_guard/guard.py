"""`memguard.guard`: entering, leaving, and turning an interrupt into BudgetExceeded."""

from __future__ import annotations

import functools
import os
import sys
import warnings
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from memguard._errors import BudgetExceeded, MemguardWarning
from memguard._guard import after_stop, message, outcome, reporting
from memguard._guard.block import Block, uninterrupted
from memguard._guard.core import WHY_NO_CORE, core
from memguard._guard.gauge import Gauge
from memguard._guard.headroom import pending_trip, require
from memguard._guard.interrupts import BudgetInterrupt, expire_interrupts
from memguard._guard.os_threads import os_threads
from memguard._guard.owner import Owner, thread_life
from memguard._guard.scope import Scope, Settings, SoftLimit, Stop, open_scopes, scopes_here
from memguard._guard.usage import Usage
from memguard._guard.watch import verdict, watch
from memguard._host.budget import Budget, margin_bytes, resolve_budget
from memguard._host.release import release_memory
from memguard._profile import frames
from memguard._profile.early_warning import EarlyWarning, to_stderr
from memguard._profile.report import Report
from memguard._profile.rise import steady_rise
from memguard._profile.spilling import with_spill_step
from memguard._sizes import MIB, parse_budget
from memguard._spill.folder import Spill, choose_folder

if TYPE_CHECKING:
    from memguard._profile.attribution import Line
    from memguard._profile.trace import Trace

_Function = TypeVar("_Function", bound=Callable[..., Any])
Action = Literal["raise", "warn"]

_SIZED_FROM_BYTES = 2 * MIB  # sizing variables is slow, so a small block goes without


class Guard(Block):
    """One guarded block. Make it with `memguard.guard`, and enter it once.

    Its figures are bytes. They are 0 before entry, live inside the block, and final after it.
    """

    __module__ = "memguard"

    def __init__(self, budget: int | str | Budget | None = None, **options: Any) -> None:
        """`options` are those of `guard`, and these for memguard's own memory usage.

        is_reported: False if no one will ask for the report of a block that was not stopped.
        spill_option: what its user adds to ask for spilling, if they can.
        on_rise: is given the early warning, on the poller's thread. Without it there is none.
        arguments: those of the guarded call, by name. They may still hold memory after a stop.
        """
        self._budget, self._options = budget, options
        self._scope: Scope | None = None  # from entry until the block's outcome is settled
        self._settings: Settings | None = None
        self._usage: Usage | None = None
        self._trace: Trace | None = None
        self._stop_report: Report | None = None
        self.top_lines: list[Line] = []  # with trace=True, after the block

    @property
    def budget(self) -> int:
        return self._settings.budget.bytes if self._settings else 0

    @property
    def source(self) -> str:
        """Where the budget came from, in words."""
        return self._settings.budget.source if self._settings else ""

    @property
    def baseline(self) -> int:
        """The memory usage at entry."""
        return self._usage.at_entry.used_bytes if self._usage else 0

    @property
    def peak(self) -> int:
        usage = self._fresh_usage()
        return usage.peak_bytes if usage else 0

    @property
    def used(self) -> int:
        usage = self._fresh_usage()
        return usage.latest.used_bytes if usage else 0

    @property
    def rss(self) -> int:
        """Plain resident size, summed over the tree. It counts mapped files, and forks twice."""
        usage = self._fresh_usage()
        return usage.latest.rss_bytes if usage else 0

    @property
    def spilled(self) -> int:
        """The most that was on disk at one time, or 0 if nothing was spilled in the block."""
        usage = self._fresh_usage()
        return usage.spilled.peak_disk_bytes if usage else 0

    @property
    def seconds(self) -> float:
        return self._usage.seconds if self._usage else 0.0

    @property
    def seconds_left(self) -> float | None:
        """Until the budget is reached at the present rise. None if usage does not rise."""
        rise = steady_rise(usage.timeline.readings) if (usage := self._fresh_usage()) else None
        return rise.seconds_until(self.budget) if rise else None

    @property
    def timeline(self) -> list[tuple[float, int]]:
        """At most 512 readings of (seconds since entry, bytes in use)."""
        return self._usage.timeline.readings if self._usage else []

    @property
    def stopped(self) -> bool:
        return self._stop_report is not None

    def report(self) -> Report:
        """What used the memory: so far, or after the block, at its peak or stop."""
        usage = self._fresh_usage()
        if usage is None or self._settings is None:
            raise RuntimeError("this guard has not been entered, so it has nothing to report")
        if self._scope in scopes_here():
            usage.event_log.last_variables = reporting.variables_in(frames.stack(sys._getframe()))
        return self._stop_report or reporting.at_peak(self._settings, usage)

    def check(self) -> None:
        """Measure now, and stop the block here if it is over its budget."""
        if self._scope in scopes_here():
            require(0)

    def __call__(self, function: _Function) -> _Function:
        """Guard each call of `function` with a new guard like this one."""
        import inspect  # slow to load, so a `with` does without

        if isinstance(function, (staticmethod, classmethod)):
            return type(function)(self(function.__func__))
        if getattr(function, "__globals__", {}).get("__name__") == "contextlib":
            warnings.warn(
                f"a decorator guards only the making of the context manager {function.__name__!r}: "
                "put `with memguard.guard():` inside it",
                MemguardWarning,
                stacklevel=2,
            )
        checks = (inspect.isgeneratorfunction, inspect.iscoroutinefunction)
        if any(check(function) for check in (*checks, inspect.isasyncgenfunction)):
            raise TypeError(
                f"{getattr(function, '__name__', function)!r} runs only after its call has "
                "returned, so a decorator cannot guard it: put `with memguard.guard():` inside it"
            )

        names = inspect.getargs(function.__code__).args if inspect.isfunction(function) else []

        @functools.wraps(function)
        def guarded(*arguments: Any, **keywords: Any) -> Any:
            named = dict(zip(names, arguments, strict=False), **keywords)
            with Guard(self._budget, **self._options, arguments=named):
                return function(*arguments, **keywords)

        return guarded  # type: ignore[return-value]

    def __repr__(self) -> str:
        from memguard._display.guard_words import summary

        return f"<Guard: {summary(self) if self._usage else 'not entered'}>"

    def _repr_html_(self) -> str | None:
        from memguard._display.html import guard_html

        return guard_html(self) if self._usage else None

    @uninterrupted
    def _fresh_usage(self) -> Usage | None:
        with watch().lock:
            if self._scope and self._scope.is_open:
                watch().gauge.read([self._scope])
        return self._usage

    def _open(self, caller: FrameType) -> None:
        __tracebackhide__ = True
        _warn_once_without_core()
        spill = self._options.get("spill", False)
        folder = None if spill is False else choose_folder(spill)
        self.close_with(thread_life())
        if self._options.get("trace"):
            from memguard._profile.trace import Trace  # slow to load

            self._trace = Trace.start()
        gauge = watch().gauge
        with watch().lock:
            if folder:
                gauge.spilling.prepare(folder)
            scope = self._new_scope(caller, gauge, folder)
            if self.baseline >= self.budget and not folder:
                release_memory()
                scope = self._new_scope(caller, gauge, folder)
            if scope.settings.is_stopping and self.baseline >= self.budget and not folder:
                found = verdict(scope, gauge, self.baseline)
                if not gauge.limit.headroom_bytes:
                    found = found._replace(reason="system")
                scope.usage.event_log.last_variables = reporting.variables_in(frames.stack(caller))
                self._stop_report = reporting.at_stop(scope, found, None)
                raise message.entry_error(scope, found, self._stop_report)
            if on_rise := self._options.get("on_rise"):
                scope.early_warning = EarlyWarning(on_rise)
            self._scope = scope
            watch().add(scope)

    def _new_scope(self, caller: FrameType, gauge: Gauge, spill_folder: str | None) -> Scope:
        options, tree = self._options, gauge.read([])
        budget = resolve_budget(self._budget, used_bytes=tree.used_bytes, limit=gauge.limit)
        margin = margin_bytes(budget.bytes, 0 if spill_folder else tree.used_bytes)
        for outer in (scope.settings for scope in (scopes_here() if budget.is_detected else ())):
            # What is free drifts, so two default budgets differ a little. The inner guard must
            # not get the higher, or the outer would trip first and a retry loop could not retry.
            if outer.budget.is_detected and outer.threshold_bytes < budget.bytes - margin:
                budget, margin = budget._replace(bytes=outer.budget.bytes), outer.margin_bytes
        is_stopping = options.get("action", "raise") == "raise"
        is_gated = is_stopping and options.get("gate", True)
        self._settings = Settings(budget, margin, is_stopping, is_gated, spill_folder)
        self._usage, soft = Usage(tree, self._settings.threshold_bytes, gauge.spilling.now), None
        if on_soft := options.get("on_soft"):
            soft_bytes = _soft_bytes(options.get("soft"), budget.bytes, tree.used_bytes)
            soft = SoftLimit(soft_bytes, functools.partial(on_soft, self))
        return Scope(self._settings, Owner.of(caller), self._usage, soft)

    @uninterrupted
    def _close(self) -> None:
        if self._scope:
            watch().remove(self._scope)
        if self._trace and self._trace.pid == os.getpid():
            from memguard._profile.trace import with_the_untraced

            self.top_lines, self._trace = self._trace.finish(), None
            # Lines that were only polled are too rough to overrule memray's.
            if self._settings and self._usage and core.READS_STACKS:
                logged_lines = reporting.at_peak(self._settings, self._usage).lines
                self.top_lines = with_the_untraced(self.top_lines, logged_lines)
        super()._close()

    @uninterrupted
    def _conclude(
        self,
        error: BaseException | None,
        trace: TracebackType | None,
        interruption: BaseException | None,
    ) -> None:
        __tracebackhide__ = True
        scope, self._scope = self._scope, None
        arguments = self._options.pop("arguments", {})
        if scope and scope.stop and self._is_ended_by_trip(scope, scope.stop, error, interruption):
            raise self._stop_error(scope, scope.stop, error, arguments).with_traceback(
                frames.without_our_tail(trace)
            ) from outcome.cause(error)
        if interruption and (pending_trip() or not isinstance(interruption, BudgetInterrupt)):
            raise interruption
        kept_bytes = scope.usage.latest.used_bytes - self.baseline if scope else 0
        is_reported = self._options.get("is_reported", True) and not sys.is_finalizing()
        if scope and is_reported and kept_bytes >= _SIZED_FROM_BYTES:
            here = frames.stack(sys._getframe())
            scope.usage.event_log.last_variables = reporting.variables_in(here, is_quick=True)
        if scope and scope.soft:
            scope.soft.finish(scope.usage.peak_bytes)

    def _is_ended_by_trip(
        self,
        scope: Scope,
        stop: Stop,
        error: BaseException | None,
        interruption: BaseException | None,
    ) -> bool:
        """False if Ctrl-C, an exit, or the trip of an outer guard takes precedence."""
        is_replaceable = outcome.is_replaceable(error, scope, stop)
        if ctrl_c := outcome.ctrl_c_in(interruption, scope) or outcome.ctrl_c_in(error, scope):
            if ctrl_c is error:
                return False
            raise ctrl_c
        is_outer_trip = any(outer.stop and outer.is_around(scope) for outer in list(open_scopes))
        # Any other interruption is part of the stop: ours, or torch's error for a lost worker.
        return is_replaceable and not is_outer_trip and not isinstance(interruption, SystemExit)

    def _stop_error(
        self, scope: Scope, stop: Stop, error: BaseException | None, arguments: dict[str, object]
    ) -> BudgetExceeded:
        keeps_frames = bool(self._options.get("keep_frames"))
        report, remarks = after_stop.report_and_release(scope, stop, error, keeps_frames, arguments)
        if (option := self._options.get("spill_option")) and not scope.is_spilling:
            report = with_spill_step(report, option)
        self._stop_report = report
        expire_interrupts(scope)
        if scope.soft:
            scope.soft.finish(scope.usage.peak_bytes)
        return message.stop_error(scope, stop.verdict, report, remarks)


@overload
def guard(budget: _Function, /) -> _Function: ...
@overload
def guard(
    budget: int | str | None = None,
    *,
    spill: Spill = False,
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
    spill: Spill = False,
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

    spill: finish the block, with what does not fit on disk. True, or a folder on a local disk.
    action: "warn" gives one `MemguardWarning` and stops nothing.
    soft, on_soft: call `on_soft(guard)` once, on another thread, when the memory usage reaches
    `soft`.
        A share such as the default, "80%", is a share of the budget.
    gate: False only polls. No allocation is refused, and no library is adapted.
    trace: have memray count each allocation for `top_lines`, at 1.2-6 times the run time.
    keep_frames: leave the stopped code's variables in the traceback, for a debugger.
    """
    if callable(budget):
        return guard()(budget)
    for size in (budget, soft):
        if size is not None:
            parse_budget(size)
    if action not in ("raise", "warn"):
        raise ValueError(f"action is 'raise' or 'warn', not {action!r}")
    if not isinstance(spill, (bool, str, os.PathLike)):
        raise TypeError(f"spill is True, False or a folder, not {spill!r}")
    if spill is not False and action == "warn":
        raise ValueError("spill keeps a block within its budget, so it takes no action='warn'")
    if not callable(on_soft) and (soft is not None or on_soft is not None):
        raise TypeError("soft needs on_soft, a function that takes the guard")
    options = {"action": action, "soft": soft, "on_soft": on_soft, "gate": gate}
    advice = {"spill_option": "spill=True to guard()", "on_rise": warn_on_stderr}
    return Guard(budget, **options, **advice, spill=spill, trace=trace, keep_frames=keep_frames)


def warn_on_stderr(text: str) -> None:
    to_stderr(text, os_threads.start_new_thread)


def _soft_bytes(soft: int | str | None, budget_bytes: int, used_bytes: int) -> int:
    spec = parse_budget("80%" if soft is None else soft)
    if spec.kind == "share":
        return int(spec.amount * budget_bytes)
    return int(spec.amount) + (used_bytes if spec.kind == "above_usage" else 0)


@functools.cache
def _warn_once_without_core() -> None:
    if WHY_NO_CORE:
        warnings.warn(
            f"memguard's C core is off ({WHY_NO_CORE}). The guard only polls, so it cannot stop "
            "one large allocation, such as f.read() or np.ones(n): use memguard.isolated for those",
            MemguardWarning,
            stacklevel=5,
        )
