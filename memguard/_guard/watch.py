"""What runs for the process as a whole while any guard is open.

The watchdog (_native/watchdog.c) wakes the poller when the memory usage nears a threshold. The
poller's `_tick` measures, trips the guards that are over, and has their blocks interrupted
(delivery/).
"""

from __future__ import annotations

import atexit
import os
import sys
import time
import warnings
from types import FrameType

from memguard._errors import MemguardWarning
from memguard._guard import delivery, hooks, message, policy, spilling
from memguard._guard.block import is_uninterrupted, uninterrupted
from memguard._guard.children import ownership
from memguard._guard.children.ending import end_children
from memguard._guard.core import WHY_NO_CORE, core
from memguard._guard.gauge import Gauge
from memguard._guard.lock import Lock
from memguard._guard.poller import Poller
from memguard._guard.recorder import Recorder
from memguard._guard.scope import (
    Scope,
    Stop,
    Verdict,
    open_scopes,
    scopes_here,
    scopes_of_this_thread,
)
from memguard._host.descendants import has_children
from memguard._host.release import release_memory
from memguard._host.tree import poll_interval_s
from memguard._profile import frames
from memguard._spill.library import Failure

_SHORTEST_CHILDLESS_SLEEP_S = 0.01
_TRIPPED_SLEEP_S = 0.002
_MOST_GUARDS_READ_ON_ENTRY = 32  # a tick visits each guard, and thousands of tasks may hold one


class Watch:
    """One for the process. Hold `lock` to use `gauge` or to call `add`."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.lock = Lock()
        self.gauge = Gauge()
        self._recorder = Recorder()
        self._poller: Poller | None = None
        self._planned_for_bytes = sys.maxsize  # the lowest threshold that its sleep allows for

    def add(self, scope: Scope) -> None:
        ownership.adopt(self.gauge.meter.states())
        spilling.allow_emergency_spilling()
        hooks.install(is_gated=scope.settings.is_gated)
        delivery.listen(scope, _await_verdict)
        self.gauge.events.begin(scope)
        scope.open()
        self.gauge.update_spilling()
        self.gauge.allow_forks()
        hooks.follow_spilling()
        ownership.mark_context(scope)
        if self._poller:
            is_tightest = scope.settings.threshold_bytes < self._planned_for_bytes
            if is_tightest or scope.soft or len(open_scopes) <= _MOST_GUARDS_READ_ON_ENTRY:
                core.wake()
            return
        self._poller = Poller(self._tick, self.lock)
        core.start()
        self._poller.start()
        if self._recorder.is_quick:
            self._recorder.update(scope, self.gauge.tree.used_bytes)

    def remove(self, scope: Scope) -> None:
        """Check the budget a last time, and close it. If interrupted, it may be called again."""
        if sys.is_finalizing():  # Python may have halted the poller while it held the lock
            return scope.close()
        with self.lock:
            try:
                if scope.leave():
                    core.end_step()
                    enforce([s for s in open_scopes if s.is_around(scope)], self.gauge)
                    end_children(scope, self.gauge)
            finally:
                scope.close()
            poller = self._remove_unused()
        if poller:
            poller.join()

    def await_tick(self) -> None:
        if poller := self._poller:
            poller.await_tick()

    def forget(self) -> None:
        """In a forked child: the threads are gone, and the record on disk is the parent's."""
        for scope in list(open_scopes):
            scope.stop = scope.soft = None
            scope.close()
        self._recorder.close(remove=False)
        hooks.forget_other_threads()
        self.gauge.spilling = spilling.Spilling()  # the parent's budget is not the child's to set
        self._poller = None
        self._remove_unused()

    def _remove_unused(self) -> Poller | None:
        """Take down what no open guard needs. If that stops the poller, it is returned to join."""
        if not any(scope.stop for scope in open_scopes):
            hooks.end_interruptions()
        delivery.update()
        self.gauge.update_spilling()
        self.gauge.allow_forks()
        hooks.follow_spilling()
        if open_scopes:
            return None
        hooks.remove()
        ownership.forget()
        poller = self._poller
        if poller:
            poller.stop()
        core.stop()
        self._recorder.close(remove=True)
        self._poller = None
        return poller

    def _tick(self) -> float:
        started_s, scopes = time.thread_time(), list(open_scopes)
        if not scopes:  # the last one's closing was interrupted, and is about to go on
            return _SHORTEST_CHILDLESS_SLEEP_S
        enforce(scopes, self.gauge)
        tripped = [scope for scope in scopes if scope.stop]
        if tripped:
            delivery.update()
        for each in delivery.in_progress:
            each.follow()  # first, so that no line runs on the remains of what is ended next
        ownership.adopt(self.gauge.meter.states())
        for scope in tripped:
            end_children(scope, self.gauge)
            hooks.interrupt(scope)
        self.gauge.allow_forks()
        for each in delivery.in_progress:
            each.wake()
        for scope in scopes:
            if scope.soft:
                scope.soft.check(scope.usage.peak_bytes)
            if scope.early_warning and not (scope.stop or scope.is_spilling):
                usage, budget_bytes = scope.usage, scope.settings.budget.bytes
                scope.early_warning.check(
                    usage.seconds, usage.timeline, budget_bytes, usage.event_log.histories
                )
        hooks.renew()
        tightest = min(scopes, key=self.gauge.threshold_bytes)
        self._recorder.update(tightest, self.gauge.tree.used_bytes)
        if tripped:
            return _TRIPPED_SLEEP_S
        return self._plan_sleep(scopes, time.thread_time() - started_s)

    def _plan_sleep(self, scopes: list[Scope], tick_cost_s: float) -> float:
        """Set the core's alarm, and return how long the poller may sleep if that does not sound."""
        gauge, used_bytes = self.gauge, self.gauge.tree.used_bytes
        thresholds = [gauge.planned_bytes(scope) for scope in scopes if not scope.was_warned]
        thresholds += [s.soft.size_bytes for s in scopes if s.soft and s.soft.is_waiting]
        self._planned_for_bytes = min(thresholds, default=sys.maxsize)
        headroom_bytes = self._planned_for_bytes - used_bytes
        is_alone = not WHY_NO_CORE and gauge.tree.process_count == 1 and not has_children()
        alarm_bytes = used_bytes + policy.unpolled_growth_bytes(headroom_bytes)
        alarm_bytes = min(alarm_bytes, self._recorder.urgent_from_bytes)
        core.set_alarm(alarm_bytes, self._planned_for_bytes, is_alone)
        longest_s = policy.longest_sleep_s(scopes[-1].usage.seconds, tick_cost_s)
        if not is_alone:
            return poll_interval_s(headroom_bytes, longest_s)
        # The watchdog sees all but other programs, which may use up the system's limit.
        system_headroom_bytes = gauge.system_threshold_bytes - used_bytes
        return max(poll_interval_s(system_headroom_bytes, longest_s), _SHORTEST_CHILDLESS_SLEEP_S)


_watch = Watch()


def watch() -> Watch:
    """This process's watch. A forked child gets a new one.

    A fork handler alone would be too late: Python first clears the parent's other threads in the
    child, which closes their guards.
    """
    global _watch
    if _watch.pid != os.getpid():
        parents, _watch = _watch, Watch()
        parents.forget()
    return _watch


def enforce(scopes: list[Scope], gauge: Gauge) -> None:
    """Measure, and trip or warn each guard that is over its threshold.

    `scopes` are outermost first, and include the guards around each of them.
    """
    gauge.read(scopes)
    for scope in scopes:
        count, refused_bytes, used_bytes = scope.native.refusals()
        if count and not scope.stop:
            trip(scope, verdict(scope, gauge, used_bytes, refused_bytes)._replace(is_refused=True))
    if _overruns(scopes, gauge):
        release_memory(collect=False)  # what allocators keep for reuse is no reason to trip
        used_bytes = gauge.read(scopes).used_bytes
        for scope in _overruns(scopes, gauge):
            is_over_now = used_bytes >= gauge.threshold_bytes(scope)
            found = verdict(scope, gauge, used_bytes if is_over_now else _highest_peak(scope))
            if scope.settings.is_stopping:
                trip(scope, found)
            else:
                _warn(scope, found)
    for scope in scopes:
        scope.usage.unchecked_peak_bytes = 0
        has_headroom = gauge.tree.used_bytes < gauge.threshold_bytes(scope)
        if not scope.stop:
            scope.native.answer(False)
        elif scope.stop.delivery.state is delivery.State.DELIVERED and has_headroom:
            scope.stop = None  # the block is still open, and its user has freed memory


def trip(scope: Scope, found: Verdict) -> None:
    scope.stop = Stop(found, delivery.Delivery(scope, found))


def verdict(scope: Scope, gauge: Gauge, used_bytes: int, requested_bytes: int = 0) -> Verdict:
    reason = policy.reason(
        used_bytes + requested_bytes, scope.settings.threshold_bytes, gauge.system_threshold_bytes
    )
    location = frames.location_in_stack(frames.frame_of(scope.owner.thread_id))
    return Verdict(used_bytes, requested_bytes, reason, gauge.limit.headroom_source, location)


def _overruns(scopes: list[Scope], gauge: Gauge) -> list[Scope]:
    active = [s for s in scopes if s.stop or not (s.was_warned or spilling.is_working_for(s))]
    readings = [
        policy.GuardReading(
            scope.owner.thread_id,
            scope.owner.task,
            gauge.threshold_bytes(scope),
            scope.settings.budget.bytes,
            sys.maxsize if _is_thrashing(scope) else scope.usage.unchecked_peak_bytes,
            scope.settings.is_stopping,
            scope.stop is not None,
        )
        for scope in active
    ]
    return [active[index] for index in policy.overruns(readings, gauge.tree.used_bytes)]


def _is_thrashing(scope: Scope) -> bool:
    return scope.is_spilling and scope.usage.spilled.failure is Failure.THRASHING


def _highest_peak(scope: Scope) -> int:
    return max(scope.usage.peak_bytes, scope.usage.unchecked_peak_bytes)


def _warn(scope: Scope, found: Verdict) -> None:
    scope.was_warned = True
    location = found.location or scope.owner.location or frames.Location("memguard", 0)
    try:
        warnings.warn_explicit(message.headline(scope, found), MemguardWarning, *location)
    except MemguardWarning:  # the user has made it an error
        trip(scope, found)


@uninterrupted
def _await_verdict(frame: FrameType) -> None:
    """The gate has seen this thread pass a threshold, so it runs no further until a tick has ended.

    It takes no lock, since the thread may be anywhere.
    """
    scopes = scopes_here()
    is_open = any(not scope.stop for scope in scopes_of_this_thread())
    may_hold_lock = any(map(is_uninterrupted, frames.stack(frame)))
    if is_open and not may_hold_lock and {*scopes}.isdisjoint(delivery.in_progress.values()):
        watch().await_tick()
    else:
        for scope in scopes:
            scope.native.answer(False)  # the gate then alerts again
            if scope.stop and scope.stop.delivery in delivery.in_progress:
                scope.stop.delivery.follow()  # a handler is growing, and the poller may be late


@atexit.register
def _close_all() -> None:
    """A guard that is still open at exit must not trip the shutdown, or look like a death."""
    with watch().lock:
        for scope in list(open_scopes):
            scope.close()
        poller = watch()._remove_unused()
    if poller:
        poller.join()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=watch)
