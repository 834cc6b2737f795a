"""The Python thread that runs while any guard is open: it measures the tree and decides trips."""

from __future__ import annotations

import _thread
import array
import atexit
import logging
import os
import sys
import threading
import time
import warnings
from contextlib import suppress

from memguard._errors import MemguardWarning, Reason
from memguard._guard import delivery, hooks, message, monitor
from memguard._guard.children import end_children
from memguard._guard.core import WHY_NO_CORE, core
from memguard._guard.scope import Scope, Verdict, open_scopes
from memguard._host.family import has_children
from memguard._host.limits import Limit, detect_limit
from memguard._host.release import release_memory
from memguard._host.tree import TreeMeter, TreeUse, poll_interval_s
from memguard._profile import frames
from memguard._profile.record import USED_OFFSET, RecordFile
from memguard._sizes import MIB

_LONE_PROCESS_POLL_S = 0.01  # the watchdog is quicker, so this only has to find new children
# Far from every line, the pause grows with the guard's age, and keeps the cost of readings low.
_USUAL_POLL_S, _LONGEST_POLL_S, _PAUSE_OVER_COST = 0.05, 1.0, 1000
_OFFER_EVERY_S = 0.002
_RECORD_EVERY_S = 0.1
_QUICK_DISK_S = 0.0005
_SYSTEM_REASON_FROM_BYTES = 16 * MIB  # a detected budget and the system's line drift by less

_log = logging.getLogger("memguard")


class Supervisor:
    """One for the process. Hold `lock` to call any method."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.meter = TreeMeter(os.getpid())
        self.tree = TreeUse(0, 0)
        self.limit = Limit(0, "", 0)
        self.system_line_bytes = 0
        self._done: _thread.LockType | None = None  # held while this session's thread runs
        self._record: RecordFile | None = None
        self._recorded_at = 0.0
        self._record_cost_s = 0.0

    def measure(self) -> TreeUse:
        lines = [scope.line_bytes for scope in open_scopes]
        self.tree = tree = self.meter.read(min(*lines, self.system_line_bytes) if lines else None)
        self.limit = detect_limit(used_bytes=tree.used_bytes)
        self.system_line_bytes = tree.used_bytes + self.limit.headroom_bytes
        pids = array.array("i", self.meter.states()).tobytes()
        core.publish(tree.used_bytes - tree.root_bytes, self.system_line_bytes, pids)
        core.measure()
        for scope in open_scopes:
            core_peak_bytes = core.slot_state(scope.slot)[0]
            if tree.process_count > 1 and tree.used_bytes - tree.root_bytes > MIB:
                core_peak_bytes = 0  # the core adds children as they last were
            scope.note_use(tree.used_bytes, tree.rss_bytes, core_peak_bytes)
        return tree

    def add(self, scope: Scope) -> None:
        coroutine = scope.task and scope.task.get_coro()
        scope.slot = core.open_slot(
            scope.line_bytes, scope.margin_bytes, scope.is_stopping, coroutine
        )
        open_scopes.append(scope)
        if scope.is_gated:
            hooks.install()
        if threading.current_thread() is threading.main_thread():
            delivery.listen()
        if self._done is not None:
            core.wake()
            return
        core.start()
        if self._record_cost_s < _QUICK_DISK_S:  # on a slow disk, only guards that last get one
            self._update_record()
        done = _thread.allocate_lock()
        done.acquire()
        _thread.start_new_thread(self._run, (done,))
        self._done = done

    def remove(self, scope: Scope) -> _thread.LockType | None:
        """May be called again. If this was the last guard, returns the lock to wait for."""
        if scope in open_scopes:
            core.close_slot(scope.slot)
            open_scopes.remove(scope)
        if all(other.thread_id != threading.main_thread().ident for other in open_scopes):
            delivery.stop_listening()
        if scope.verdict:
            hooks.end_interruptions()
            monitor.stop()
        if open_scopes:
            return None
        hooks.remove()
        done, self._done = self._done, None
        core.wake()
        core.stop()
        self.close_record(remove=True)
        return done

    def judge_at_exit(self, scope: Scope) -> None:
        """A brief guard in a lone process, far from its line, needs only the core's reading."""
        is_brief = time.monotonic() - scope.started_at < _LONE_PROCESS_POLL_S
        if is_brief and not WHY_NO_CORE and self.tree.process_count == 1 and not has_children():
            used_bytes = core.measure()
            peak_bytes, refused_bytes, _ = core.slot_state(scope.slot)
            if len(open_scopes) == 1 and not refused_bytes and peak_bytes < self.line_bytes(scope):
                rss_bytes = scope.rss_bytes + used_bytes - scope.used_bytes
                scope.note_use(used_bytes, rss_bytes, peak_bytes)
                return
        self.judge()
        if scope.verdict and self.tree.process_count > 1:
            end_children(scope, self.meter)

    def judge(self) -> None:
        """Measure, and give a verdict to each guard that has earned one."""
        self.measure()
        for scope in open_scopes:
            _, refused_bytes, used_bytes = core.slot_state(scope.slot)
            if refused_bytes and not scope.verdict:
                self.trip(scope, used_bytes, refused_bytes)
                scope.note_raise()
        if not self._offenders():
            return
        is_at_line = any(self.tree.used_bytes >= self.line_bytes(s) for s in self._offenders())
        if is_at_line:
            release_memory(collect=False)
            self.measure()
            for scope in open_scopes:
                scope.excused_peak_bytes = scope.peak_bytes
        while offenders := self._offenders():
            # The lowest line answers, and of equals the innermost. It covers the guards around it.
            scope = min(reversed(offenders), key=self.line_bytes)
            used_bytes = self.tree.used_bytes if is_at_line else scope.peak_bytes
            if scope.is_stopping:
                self.trip(scope, used_bytes, 0)
            else:
                self._warn(scope, used_bytes)

    def line_bytes(self, scope: Scope) -> int:
        own_bytes = scope.line_bytes if scope.is_stopping else scope.budget.bytes
        return min(own_bytes, self.system_line_bytes)

    def verdict(self, scope: Scope, used_bytes: int, requested_bytes: int = 0) -> Verdict:
        is_short = self.system_line_bytes < scope.line_bytes - _SYSTEM_REASON_FROM_BYTES
        reason: Reason = "budget"
        if is_short and used_bytes + requested_bytes < scope.line_bytes:
            reason = "system"
        place = frames.place_in_stack(sys._current_frames().get(scope.thread_id))
        return Verdict(used_bytes, requested_bytes, reason, self.limit.headroom_source, place)

    def trip(self, scope: Scope, used_bytes: int, requested_bytes: int) -> None:
        scope.verdict = self.verdict(scope, used_bytes, requested_bytes)

    def close_record(self, *, remove: bool) -> None:
        record, self._record = self._record, None
        if record is not None:
            record.close(remove=remove)

    def _offenders(self) -> list[Scope]:
        tripped = [scope for scope in open_scopes if scope.verdict]
        return [
            scope
            for scope in open_scopes
            if not scope.was_warned
            and not any(scope.is_around(other) or other.is_around(scope) for other in tripped)
            and (
                self.tree.used_bytes >= self.line_bytes(scope)
                # A call that held the GIL may have freed its memory before anyone could look.
                or scope.peak_bytes > max(scope.budget.bytes, scope.excused_peak_bytes)
            )
        ]

    def _warn(self, scope: Scope, used_bytes: int) -> None:
        scope.was_warned = True
        verdict = self.verdict(scope, used_bytes)
        place = verdict.place or scope.entry_place or frames.Place("memguard", 0)
        try:
            warnings.warn_explicit(message.headline(scope, verdict), MemguardWarning, *place)
        except MemguardWarning:  # the user has made it an error
            scope.verdict = verdict

    def _run(self, done: _thread.LockType) -> None:
        pause_s = _OFFER_EVERY_S
        try:
            while True:
                core.wait(pause_s)
                with self.lock:
                    if self._done is not done:
                        return
                    try:
                        pause_s = self._tick()
                    except Exception:  # for instance, out of descriptors; the guard must go on
                        _log.debug("a reading failed", exc_info=True)
                        pause_s = _LONE_PROCESS_POLL_S
        finally:
            done.release()

    def _tick(self) -> float:
        started_s = time.thread_time()
        self.judge()
        scopes = open_scopes[:]
        tripped = [scope for scope in scopes if scope.verdict and scope.is_live]
        for scope in tripped:
            if self.tree.process_count > 1 and (
                not scope.raised_at or self.tree.used_bytes >= scope.line_bytes
            ):
                end_children(scope, self.meter)
            hooks.interrupt(scope)
            delivery.offer(scope)
        for scope in scopes:
            if scope.soft_bytes and scope.on_soft and scope.peak_bytes >= scope.soft_bytes:
                on_soft, scope.on_soft = scope.on_soft, None
                scope.soft_thread = threading.Thread(target=on_soft, daemon=True)
                scope.soft_thread.start()
        hooks.renew()
        if self._record is None or time.monotonic() - self._recorded_at > _RECORD_EVERY_S:
            self._update_record()
        return _OFFER_EVERY_S if tripped else self._pause_s(scopes, time.thread_time() - started_s)

    def _pause_s(self, scopes: list[Scope], cost_s: float) -> float:
        lines = [self.line_bytes(scope) for scope in scopes if not scope.was_warned]
        lines += [scope.soft_bytes for scope in scopes if scope.soft_bytes and scope.on_soft]
        age_s = time.monotonic() - scopes[-1].started_at
        longest_s = min(
            max(_USUAL_POLL_S, min(age_s / 4, _PAUSE_OVER_COST * cost_s)), _LONGEST_POLL_S
        )
        pause_s = poll_interval_s(min(lines, default=sys.maxsize) - self.tree.used_bytes, longest_s)
        is_alone = self.tree.process_count == 1 and not WHY_NO_CORE
        return max(pause_s, _LONE_PROCESS_POLL_S) if is_alone else pause_s

    def _update_record(self) -> None:
        started_at, is_new = time.monotonic(), self._record is None
        scope = min(open_scopes, key=self.line_bytes)
        place = frames.place_in_stack(sys._current_frames().get(scope.thread_id))
        self._record = self._record or RecordFile()
        self._record.write(self.tree.used_bytes, scope.budget.bytes, place and str(place))
        self._recorded_at = time.monotonic()
        if is_new:
            core.record_to(self._record.descriptor, USED_OFFSET)
            # A running figure, so that one slow moment does not count as a slow disk.
            took_s = min(self._recorded_at - started_at, 2 * _QUICK_DISK_S)
            self._record_cost_s += (took_s - self._record_cost_s) / 4


_supervisor = Supervisor()


def supervisor() -> Supervisor:
    return _supervisor


def _forget_in_child() -> None:
    global _supervisor
    for scope in open_scopes:
        scope.is_live = False
    open_scopes.clear()
    delivery.busy_threads.clear()
    delivery.stop_listening()
    monitor.stop()
    hooks.remove_in_child()
    _supervisor.close_record(remove=False)
    _supervisor = Supervisor()


@atexit.register
def _close_all() -> None:
    """A guard that is still open at exit must not trip the shutdown, or look like a death."""
    with suppress(Exception), _supervisor.lock:
        for scope in open_scopes[:]:
            scope.is_live = False
            _supervisor.remove(scope)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_child)
