"""Finds the descendants of a process, cheaply enough to be asked every millisecond."""

import os
import sys
import time
from collections.abc import Iterable
from typing import NamedTuple

from memguard._host import procfs
from memguard._host.usage import HAS_PAGE_KINDS, ProcessState, pids_to_search, process_state

# Trying a pid costs about as much as one entry of a full listing.
_MOST_PIDS_TO_TRY = 512
# A full listing catches what the pid counter hides (a sandbox may fake it), at this cost.
_LISTING_SHARE_OF_TIME = 0.005
_LISTING_EVERY_S = 0.5
# With no pid counter, listings are the only way to find a child.
_SOLE_LISTING_SHARE_OF_TIME = 0.05
_SOLE_LISTING_EVERY_S = 0.02


class Process(NamedTuple):
    pid: int
    start_time: float

    def is_alive(self) -> bool:
        """False too if it has ended and not been reaped, or if another has its pid by now."""
        state = process_state(self.pid)
        return state is not None and state.start_time == self.start_time and not state.is_zombie


class Descendants:
    """A process and its descendants. One that loses its parent stays a member."""

    def __init__(self, root_pid: int) -> None:
        self._root_pid = root_pid
        self._members: dict[int, ProcessState] = {}
        self._newest_pid: int | None = None
        self._pending_pids: list[int] = []
        self._listed_at = 0.0
        self._listing_cost_s = 0.0

    def update(self) -> dict[int, ProcessState]:
        """The members by pid, as they are now."""
        members = {}
        for pid, before in self._members.items():
            state = process_state(pid)
            if state is not None and state.start_time == before.start_time:
                members[pid] = state
        if not self._listed_at and (state := process_state(self._root_pid)):
            members[self._root_pid] = state
        self._members = members
        self._adopt(self._new_processes())
        return members

    def _new_processes(self) -> dict[int, ProcessState]:
        """The processes that may have started since the last call. Pids are given out in order."""
        before, newest = self._newest_pid, _newest_pid()
        self._newest_pid = newest
        if self._root_pid == os.getpid() and len(self._members) == 1 and not has_children():
            self._pending_pids, self._listed_at = [], time.monotonic()
            return {}
        if newest is None:
            is_due = self._is_listing_due(_SOLE_LISTING_EVERY_S, _SOLE_LISTING_SHARE_OF_TIME)
            return self._list_all() if is_due else {}
        if before is None or not 0 <= newest - before <= _MOST_PIDS_TO_TRY:
            self._pending_pids = [newest]
            return self._list_all()
        new_pids = range(before + 1, newest + 1)
        found = self._states([*self._pending_pids, *new_pids])
        # A pid is counted a moment before its process shows, so each gets a second try.
        self._pending_pids = [pid for pid in new_pids[-16:] if pid not in found]
        if self._is_listing_due(_LISTING_EVERY_S, _LISTING_SHARE_OF_TIME):
            return self._list_all()
        return found

    def _is_listing_due(self, every_s: float, share_of_time: float) -> bool:
        pause_s = max(every_s, self._listing_cost_s / share_of_time)
        return time.monotonic() - self._listed_at > pause_s

    def _list_all(self) -> dict[int, ProcessState]:
        started_s = time.thread_time()
        members = self._members
        roots = [pid for pid, state in members.items() if state.parent_pid not in members]
        found = self._states(pids_to_search(roots))
        self._listing_cost_s = time.thread_time() - started_s
        self._listed_at = time.monotonic()
        return found

    def _states(self, pids: Iterable[int]) -> dict[int, ProcessState]:
        states = ((pid, process_state(pid)) for pid in pids if pid not in self._members)
        return {pid: state for pid, state in states if state is not None}

    def _adopt(self, candidates: dict[int, ProcessState]) -> None:
        members = self._members
        while children := [
            pid
            for pid, state in candidates.items()
            if state.parent_pid in members
            and state.start_time >= members[state.parent_pid].start_time
        ]:
            members.update((pid, candidates.pop(pid)) for pid in children)


def _newest_pid() -> int | None:
    words = procfs.read("/proc/loadavg").split() if HAS_PAGE_KINDS else []
    return int(words[4]) or None if len(words) == 5 else None


def has_children() -> bool:
    """True also where that cannot be told without listing every process."""
    if sys.platform != "linux":
        return True
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # reaps nothing
    except ChildProcessError:
        return False
    return True
