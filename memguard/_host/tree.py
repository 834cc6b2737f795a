"""What a process and its descendants use together, with shared pages counted once.

Summing each process's pages is cheap, but counts a fork's pages twice. An *exact reading*, of
proportional shares, is slow. So the meter sums, and takes off each process's *discount*: what it
shared at the last exact reading. It also keeps the *uncertainty*, a bound on how wrong the
discounts have become. Copying a shared page adds nothing to the sum, for instance, but shows as a
page fault. The next exact reading is due when the uncertainty could matter.

Busy workers can take hundreds of MiB during one exact reading, so it is left out or cut short once
the sum is past the threshold by more than it can have counted twice.
"""

import mmap
import os
import signal
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from memguard._host.descendants import Descendants, Process
from memguard._host.usage import (
    ProcessState,
    ProcessUsage,
    others_share_bytes,
    process_usage,
)
from memguard._sizes import GIB, MIB

if TYPE_CHECKING:
    import psutil

_FASTEST_GROWTH_BYTES_PER_S = 8 * GIB  # filling huge pages was measured at 7.5 GB/s
_SHORTEST_POLL_S = 0.001
# A vfork child shows its parent's pages as its own. It makes fewer faults than this before its
# exec, and a fork of Python makes hundreds before it runs a line.
_VFORK_MOST_FAULTS = 64
_POLL_WITHIN_EXACT_S = 0.002
_TOLERATED_UNCERTAINTY_BYTES = 4 * MIB
# Pause after an exact reading, as a multiple of its cost.
_PAUSE_NEAR_THRESHOLD, _PAUSE_FAR_FROM_THRESHOLD = 1, 20


class TreeUsage(NamedTuple):
    used_bytes: int
    rss_bytes: int  # the plain sum, files and all
    root_bytes: int = 0  # the first process's pages, shared ones in full
    process_count: int = 1
    sibling_count: int = 0  # of the largest child, with it: those of a like size, as in a pool
    copied_bytes: int = 0  # what forks shared with their parents at first, and share no longer

    @property
    def others_bytes(self) -> int:
        """What the descendants add to the first process's memory usage."""
        return self.used_bytes - self.root_bytes


class _Member:
    def __init__(
        self,
        state: ProcessState,
        usage: ProcessUsage,
        discount_bytes: int = 0,
        inherited_bytes: int = 0,
    ) -> None:
        self.state, self.usage, self.discount_bytes = state, usage, discount_bytes
        self.inherited_bytes = inherited_bytes  # if it is a fork

    @property
    def share_bytes(self) -> int:
        return max(0, self.usage.used_bytes - self.discount_bytes)


class TreeMeter:
    """Measures one tree again and again. For one thread at a time.

    The `uncounted` processes are left out, but their descendants are not.
    """

    def __init__(self, pid: int, uncounted: Collection[int] = ()) -> None:
        self._pid, self._uncounted = pid, uncounted
        self._descendants = Descendants(pid)
        self._members: dict[int, _Member] = {}
        self._uncertainty_bytes = 0
        self._doubled_bytes = 0  # what new forks were not seen to inherit, and yet may share
        self._moved_bytes = 0  # shared memory mapped or dropped since the last exact reading began
        self.unmeasured_bytes = 0  # the most that the next exact reading can add, if one is to come
        self._exact_at = 0.0
        self._exact_cost_s = 0.0

    def read(self, threshold_bytes: int | None = None) -> TreeUsage:
        """The usage now. No page that is counted twice takes it past `threshold_bytes`."""
        self._poll()
        self.unmeasured_bytes = 0
        if self._uncertainty_bytes and self._is_exact_reading_due(threshold_bytes):
            self._measure_sharing(threshold_bytes)
        members = self._members
        root_bytes = members[self._pid].usage.used_bytes if self._pid in members else 0
        rss_bytes = sum(member.usage.rss_bytes for member in members.values())
        used_bytes = self._used_bytes()
        # A copied page takes the place of a shared one, so it adds to no process's count.
        made_bytes = sum(max(m.usage.used_bytes - m.inherited_bytes, 0) for m in members.values())
        children = (self._sibling_count(), max(used_bytes - made_bytes, 0))
        return TreeUsage(used_bytes, rss_bytes, root_bytes, len(members), *children)

    def states(self) -> dict[int, ProcessState]:
        """The descendants at the last reading, by pid."""
        return {pid: member.state for pid, member in self._members.items() if pid != self._pid}

    def usages(self) -> dict[int, tuple[int, int]]:
        """By pid, at the last reading: the usage, and how much of it is counted for others."""
        return {pid: (m.usage.used_bytes, m.discount_bytes) for pid, m in self._members.items()}

    def uncounted_shmem_bytes(self) -> int:
        """Newly mapped shared memory, which may be another member's too."""
        return min(self._moved_bytes, self._repeatable_shmem_bytes())

    def descendants(self) -> list[Process]:
        """The descendants now, with those that have lost their parent since they were seen."""
        self._poll()
        return [Process(pid, state.start_time) for pid, state in self.states().items()]

    def _sibling_count(self) -> int:
        children = [m for m in self._members.values() if m.state.parent_pid in self._members]
        if not (largest := max(children, key=lambda member: member.share_bytes, default=None)):
            return 0
        siblings = (m for m in children if m.state.parent_pid == largest.state.parent_pid)
        return sum(4 * member.share_bytes >= largest.share_bytes for member in siblings)

    def _used_bytes(self) -> int:
        largest_bytes = max((m.usage.used_bytes for m in self._members.values()), default=0)
        return max(self._discounted_bytes() - self.uncounted_shmem_bytes(), largest_bytes)

    def _discounted_bytes(self) -> int:
        return sum(member.share_bytes for member in self._members.values())

    def _repeatable_shmem_bytes(self) -> int:
        """The most shared memory that the sum can have counted more than once."""
        return sum(sorted(member.usage.shmem_bytes for member in self._members.values())[:-1])

    def _poll(self) -> None:
        before, self._members = self._members, {}
        for pid, state in self._descendants.update().items():
            if pid in self._uncounted:
                continue
            old = before.pop(pid, None)
            if old is not None and old.state == state:
                self._members[pid] = old
            elif pid != self._pid and state.is_fork and state.fault_count < _VFORK_MOST_FAULTS:
                self._members[pid] = _Member(state, ProcessUsage(0, 0, 0))
            else:
                self._members[pid] = self._updated(pid, state, old)
        self._uncertainty_bytes += sum(gone.discount_bytes for gone in before.values())
        if not self._sharers():
            self._uncertainty_bytes = self._doubled_bytes = self._moved_bytes = 0
            for member in self._members.values():
                member.discount_bytes = 0

    def _updated(self, pid: int, state: ProcessState, old: _Member | None) -> _Member:
        usage = process_usage(pid)
        moved_bytes = abs(usage.shmem_bytes - (old.usage.shmem_bytes if old else 0))
        self._moved_bytes += moved_bytes
        if old is None or not old.usage.used_bytes:
            parent = self._members.get(state.parent_pid) if state.is_fork else None
            inherited_bytes = min(usage.used_bytes, parent.usage.used_bytes) if parent else 0
            self._uncertainty_bytes += usage.used_bytes if state.is_fork else usage.shmem_bytes
            self._doubled_bytes += usage.used_bytes - inherited_bytes if state.is_fork else 0
            return _Member(state, usage, inherited_bytes, inherited_bytes)
        if old.state.is_fork and not state.is_fork:
            self._uncertainty_bytes += old.discount_bytes
            return _Member(state, usage)
        faulted_bytes = (state.fault_count - old.state.fault_count) * mmap.PAGESIZE
        unexplained_bytes = faulted_bytes - (usage.used_bytes - old.usage.used_bytes)
        self._uncertainty_bytes += max(0, unexplained_bytes) + moved_bytes
        return _Member(state, usage, old.discount_bytes, old.inherited_bytes)

    def _sharers(self) -> set[int]:
        """The members that may hold a page in common."""
        alive = {pid: member for pid, member in self._members.items() if member.usage.used_bytes}
        forks = {pid for pid, m in alive.items() if m.state.is_fork and pid != self._pid}
        parents = {alive[pid].state.parent_pid for pid in forks} & alive.keys()
        sharers = forks | parents | {pid for pid, m in alive.items() if m.usage.shmem_bytes > MIB}
        return sharers if len(sharers) > 1 else set()

    def _is_exact_reading_due(self, threshold_bytes: int | None) -> bool:
        used_bytes = self._used_bytes()
        if threshold_bytes is not None and used_bytes >= threshold_bytes:
            return not self._is_surely_past(threshold_bytes)
        if self._uncertainty_bytes < _TOLERATED_UNCERTAINTY_BYTES:
            return False
        summed_bytes = sum(member.usage.used_bytes for member in self._members.values())
        most_bytes = min(summed_bytes, used_bytes + self._uncertainty_bytes)
        is_near = threshold_bytes is not None and most_bytes >= threshold_bytes
        pause_s = self._exact_cost_s * (
            _PAUSE_NEAR_THRESHOLD if is_near else _PAUSE_FAR_FROM_THRESHOLD
        )
        is_due = time.monotonic() - self._exact_at >= pause_s
        self.unmeasured_bytes = 0 if is_due else most_bytes - used_bytes
        return is_due

    def _is_surely_past(self, threshold_bytes: int | None) -> bool:
        least_bytes = (
            self._discounted_bytes() - self._doubled_bytes - self._repeatable_shmem_bytes()
        )
        return threshold_bytes is not None and least_bytes >= threshold_bytes

    def _measure_sharing(self, threshold_bytes: int | None) -> None:
        started_s = polled_s = time.thread_time()
        before, sharers = dict(self._members), self._sharers()
        settled = (self._uncertainty_bytes, self._doubled_bytes, self._moved_bytes)
        shared: dict[int, int | None] = dict.fromkeys(before, 0)
        for pid in sharers:
            shared[pid] = others_share_bytes(pid)
            if time.thread_time() - polled_s > _POLL_WITHIN_EXACT_S:
                self._poll()
                polled_s = time.thread_time()
                if self._is_surely_past(threshold_bytes):
                    return
        self._poll()  # one that ended meanwhile has left its share to the others
        for pid in before.keys() & self._members.keys():
            member, shared_bytes = self._members[pid], shared[pid]
            is_unchanged = member.state.is_fork == before[pid].state.is_fork
            if shared_bytes is not None and before[pid].usage.used_bytes and is_unchanged:
                member.discount_bytes = shared_bytes
        # What changed during the reading stays uncertain.
        self._uncertainty_bytes = max(self._uncertainty_bytes - settled[0], 0)
        self._doubled_bytes = max(self._doubled_bytes - settled[1], 0)
        self._moved_bytes = max(self._moved_bytes - settled[2], 0)
        self._exact_cost_s = time.thread_time() - started_s
        self._exact_at = time.monotonic()


def tree_usage_bytes() -> int:
    """What this process and its descendants use now."""
    return TreeMeter(os.getpid()).read().used_bytes


def tree_rss_bytes() -> int:
    return sum(state.rss_bytes for state in Descendants(os.getpid()).update().values())


def end_processes(processes: "Iterable[Process | psutil.Process]") -> None:
    """Kill them without reaping, so that whoever started one still learns how it ended."""
    for process in processes:
        with suppress(OSError):  # on Windows there is no SIGKILL, and any other signal kills
            os.kill(process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))


def poll_interval_s(headroom_bytes: float, longest_s: float) -> float:
    """How long the fastest growth needs to use up the headroom, within sane bounds."""
    return min(max(headroom_bytes / _FASTEST_GROWTH_BYTES_PER_S, _SHORTEST_POLL_S), longest_s)
