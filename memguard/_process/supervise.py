"""Watches a child's memory usage against a budget, and reports how the child ended."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Literal, NamedTuple

from memguard._errors import BudgetExceeded, ChildFailed
from memguard._host.budget import Budget, margin_bytes, resolve_budget
from memguard._host.limits import OVERRULE_HINT, detect_limit, oom_kill_count
from memguard._host.tree import poll_interval_s, tree_usage_bytes
from memguard._process.child import Child
from memguard._profile import words
from memguard._profile.report import Report
from memguard._sizes import MIB, format_bytes

if TYPE_CHECKING:
    from memguard._process.grace import Grace
    from memguard._spill.children import SpillingChildren

Kind = Literal["exit", "budget", "system", "oom_kill", "crash", "signal", "timeout"]

_CRASH_SIGNALS = ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGILL", "SIGFPE")
_LONGEST_POLL_S, _LONGEST_HEADROOM_POLL_S = 0.02, 0.5
_STACK_DUMP_POLL_S, _LONGEST_STACK_DUMP_S = 0.001, 2.0
_STACK_DUMP_BYTES = 4 * MIB
_INTERRUPT_GRACE_S = 3.0
_CUT_SHORT = "It was killed during its clean-up, so a file that it was writing may be incomplete."


class Ending(NamedTuple):
    kind: Kind
    status: int  # negative for a signal
    peak_bytes: int
    seconds: float
    budget: Budget
    leftover_count: int = 0  # processes that outlasted the command and `linger_s`
    is_cut_short: bool = False  # it was killed in its grace period
    report: Report | None = None  # added by a caller that has profiled the child

    @property
    def is_out_of_memory(self) -> bool:
        return self.kind in ("budget", "system", "oom_kill")

    def error(self, subject: str) -> Exception:
        """The exception to raise if the caller treats this ending as a failure."""
        peak, budget = format_bytes(self.peak_bytes), self.budget
        limit = f"its budget of {format_bytes(budget.bytes)} ({budget.source})"
        stops = {
            "budget": f"{subject} was stopped at {peak} to keep it within {limit}",
            "system": f"{subject} was stopped at {peak}: the system ran out of memory before it "
            f"reached {limit}",
            "oom_kill": f"{subject} was killed by the system for lack of memory, at about {peak}",
        }
        if self.kind not in stops:
            return ChildFailed(f"{subject} {self._failure()}", self.kind, self.status)
        is_guess = self.kind == "system" or (self.kind == "budget" and budget.rests_on_limit)
        findings = [_CUT_SHORT] * self.is_cut_short
        if self.report:
            findings = [*words.findings(self.report), *findings, *self.report.advice]
        return BudgetExceeded(
            "\n".join([stops[self.kind], *findings, *[OVERRULE_HINT] * is_guess]),
            budget=budget.bytes,
            used=self.peak_bytes,
            reason="budget" if self.kind == "budget" else "system",
            source=budget.source,
            location=self.report.location if self.report else None,
            report=self.report,
        )

    def _failure(self) -> str:
        if self.status >= 0:
            return f"ended with status {self.status}"
        name = _signal_name(-self.status)
        text = f"crashed with {name}" if self.kind == "crash" else f"was ended by {name}"
        if name == "SIGBUS":
            return (
                f"{text}. The usual cause is not RAM, but a full /dev/shm or a full disk under a "
                "mapped file. Enlarge it (docker run --shm-size), or use fewer DataLoader workers"
            )
        return f"{text} at {format_bytes(self.peak_bytes)}, within its budget"


def child_budget(value: object, baseline_bytes: int = 0) -> Budget:
    """A budget for a child's tree alone, which uses `baseline_bytes` already."""
    return resolve_budget(value, used_bytes=baseline_bytes, limit=detect_limit())


def supervise(
    child: Child,
    budget: Budget,
    *,
    on_reading: Callable[[int], Budget | None] | None = None,
    timeout_s: float = float("inf"),
    longest_poll_s: float = _LONGEST_POLL_S,
    stack_dump_signal: int | None = None,
    linger_s: float = 0,
    spilling: SpillingChildren | None = None,
    grace: Grace | None = None,
) -> Ending:
    """Wait for the child, and close it whatever happens. `on_reading` may return a new budget.

    Processes that the command leaves running get `linger_s` to end, under the same budget.
    """
    started_at, peak_bytes = time.monotonic(), 0
    ended_at, leftover_count, is_cut_short = 0.0, 0, False
    kind: Kind | None = None
    status: int | None = None

    def measure() -> tuple[int, int]:
        nonlocal peak_bytes
        set_aside_bytes = spilling.set_aside_bytes if spilling else 0
        used_bytes = child.used_bytes(threshold_bytes - set_aside_bytes)
        free_bytes = system.free_bytes_beside(used_bytes)
        if spilling:
            used_bytes = spilling.update(child.meter, used_bytes, threshold_bytes, free_bytes)
        peak_bytes = max(peak_bytes, used_bytes)
        return used_bytes, free_bytes

    try:
        kills_before, system = oom_kill_count(), _SystemMemory()
        threshold_bytes = budget.bytes - margin_bytes(budget.bytes, 0)
        while kind is None:
            used_bytes, free_bytes = measure()
            if on_reading and (new_budget := on_reading(used_bytes)):
                budget = new_budget
                threshold_bytes = budget.bytes - margin_bytes(budget.bytes, used_bytes)
            headroom_bytes = min(threshold_bytes - used_bytes, free_bytes)
            if spilling:
                headroom_bytes = spilling.headroom_bytes(headroom_bytes)
            pause_s = poll_interval_s(headroom_bytes, longest_poll_s)
            if headroom_bytes <= 0:
                kind = "system" if free_bytes <= 0 < threshold_bytes - used_bytes else "budget"
                spilled = spilling.spilled if spilling else None
                if not (grace and grace.give(child, measure, used_bytes, budget.bytes)):
                    is_cut_short = bool(grace and grace.seconds)
                    _stop(child, stack_dump_signal, used_bytes + _STACK_DUMP_BYTES)
                # the clean-up has cleared the spill failure that caused the stop
                if spilling and spilled:
                    spilling.spilled = spilled
            elif time.monotonic() - started_at > timeout_s:
                kind = "timeout"
            elif (status := child.wait(pause_s)) is not None:
                ended_at = ended_at or time.monotonic()
                if not linger_s or child.wait_for_leftovers(pause_s):
                    break
                if time.monotonic() - ended_at > linger_s:
                    leftover_count = child.descendant_count()
                    break
    except KeyboardInterrupt as interrupt:
        # a guard's interrupt is a subclass, and cannot wait
        if type(interrupt) is KeyboardInterrupt:
            child.forward_signal(signal.SIGINT)
            child.wait(_INTERRUPT_GRACE_S)
        raise
    finally:
        child.close()
    status = -9 if status is None else status
    kind = kind or _kind_of(status, kills_before)
    seconds = time.monotonic() - started_at
    return Ending(kind, status, peak_bytes, seconds, budget, leftover_count, is_cut_short)


class _SystemMemory:
    """The system's free memory. It is read again before the child could have used it up."""

    def __init__(self) -> None:
        self._own_bytes = tree_usage_bytes()
        self._most_child_bytes = 0
        self._due_at = 0.0

    def free_bytes_beside(self, child_bytes: int) -> int:
        if time.monotonic() >= self._due_at or child_bytes >= self._most_child_bytes:
            free_bytes = detect_limit(used_bytes=self._own_bytes + child_bytes).headroom_bytes
            self._most_child_bytes = child_bytes + free_bytes
            # Half, so that the next reading comes before all of it can be gone.
            pause_s = poll_interval_s(free_bytes / 2, _LONGEST_HEADROOM_POLL_S)
            self._due_at = time.monotonic() + pause_s
        return self._most_child_bytes - child_bytes


def _stop(child: Child, stack_dump_signal: int | None, most_bytes: int) -> None:
    """Lets the child dump its stack, and kills it. The wait is safe while it does not grow."""
    if stack_dump_signal and child.wait(0) is None:
        with suppress(OSError):
            os.kill(child.pid, stack_dump_signal)
        child.kill(spare_pid=child.pid)
        ends_at = time.monotonic() + _LONGEST_STACK_DUMP_S
        while child.wait(_STACK_DUMP_POLL_S) is None and time.monotonic() < ends_at:
            if child.used_bytes(most_bytes) >= most_bytes:
                break
    child.kill()


def _kind_of(status: int, kills_before: int | None) -> Kind:
    if status in (-9, 128 + 9) and (oom_kill_count() or 0) > (kills_before or 0):
        return "oom_kill"
    if status >= 0:
        return "exit"
    return "crash" if _signal_name(-status) in _CRASH_SIGNALS else "signal"


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
