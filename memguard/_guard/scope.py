"""One guard while it is open, and its life cycle."""

from __future__ import annotations

import enum
import itertools
import threading
import time
import weakref
from collections.abc import Callable
from typing import NamedTuple

from memguard._errors import Reason
from memguard._guard.core import core
from memguard._guard.os_threads import os_threads
from memguard._guard.owner import Owner, current_task
from memguard._guard.usage import Usage
from memguard._host.budget import Budget
from memguard._profile.frames import Place
from memguard._profile.report import Report

_serials = itertools.count()


class Phase(enum.Enum):
    """A guard goes through these in order, and may skip any."""

    ENTERING = enum.auto()
    OPEN = enum.auto()  # the block runs, and only now can a trip be raised
    LEAVING = enum.auto()
    CLOSED = enum.auto()


class Terms(NamedTuple):
    budget: Budget
    margin_bytes: int
    is_stopping: bool  # False in "warn" mode
    is_gated: bool

    @property
    def threshold_bytes(self) -> int:
        """The use at which the guard acts. A stop comes early, to keep the peak in the budget."""
        return self.budget.bytes - self.margin_bytes * self.is_stopping


class Verdict(NamedTuple):
    """Why a guard tripped."""

    used_bytes: int
    requested_bytes: int
    reason: Reason
    system_source: str
    place: Place | None


class Stop:
    """How far the stopping of a tripped block has got."""

    is_delivered: bool = False  # as BudgetExceeded, to the consumer of a generator with the guard
    report: Report | None = None  # kept for that delivery, which may take several tries
    is_reporting: bool = False  # no trip is offered meanwhile, or the report would never finish
    is_ignored: bool = False  # the block has been told, and has gone on growing
    is_desperate: bool = False  # the kernel is about to kill the process
    last_seen_at: tuple[int, int] | None = None  # a frame's id and offset, to tell if it waits
    # For how long a trip that is due has been kept out of two kinds of code: see delicate.py.
    shared_step_count: int = 0
    bracket_step_count: int = 0
    own_bytes_at_bracket: int = 0
    # While it waits for a native call to return: see native_calls.py.
    frame_ids_around_callback: frozenset[int] = frozenset()
    followed_step_count: int = 0
    is_in_unprotected_loop: bool = False  # a signal finds no safe place there, but monitoring can
    cancel_count: int = 0  # of its asyncio task
    is_cancel_queued: bool = False
    # By group, once children were looked at: what they added to the use, and their resident sum.
    workers_at_trip_bytes: dict[int, tuple[int, int]] | None = None
    ended_workers_bytes: int = 0
    advice: str | None = None  # from an adapter that has cancelled its library's work

    def __init__(self, verdict: Verdict, own_bytes: int, *, is_refused: bool) -> None:
        self.verdict = verdict
        self.trips: list[weakref.ref[BaseException]] = []  # those raised so far
        self.own_bytes = own_bytes  # this process's use at the trip, or when one was last raised
        self.is_refused = is_refused  # the gate has refused the request in the verdict
        # When the block last had a trip or a refusal raised in it, or was seen cleaning up.
        self.told_at = time.monotonic() if is_refused else None


class SoftLimit:
    """Calls back once, on a thread of its own, when the peak has reached a size."""

    def __init__(self, size_bytes: int, callback: Callable[[], object]) -> None:
        self.size_bytes = size_bytes
        self._callback = callback
        self._thread: threading.Thread | None = None

    @property
    def is_waiting(self) -> bool:
        return self._thread is None

    def check(self, peak_bytes: int) -> None:
        if self.is_waiting and peak_bytes >= self.size_bytes:
            thread = threading.Thread(target=self._callback, daemon=True)
            thread.start()
            self._thread = thread

    def finish(self, peak_bytes: int) -> None:
        if self._thread:
            self._thread.join()
        elif peak_bytes >= self.size_bytes:
            self._callback()


class Scope:
    """Shared by the block's thread and the poller. Its phase changes under the watch's lock."""

    def __init__(self, terms: Terms, owner: Owner, usage: Usage, soft: SoftLimit | None) -> None:
        self.terms, self.owner, self.usage, self.soft = terms, owner, usage, soft
        self.serial = next(_serials)
        self.phase = Phase.ENTERING
        self.stop: Stop | None = None  # set by a trip
        self.was_warned = False
        coroutine = owner.task and owner.task.get_coro()
        self.slot = core.Slot(
            terms.threshold_bytes, terms.margin_bytes, terms.is_stopping, coroutine
        )

    @property
    def is_open(self) -> bool:
        return self.phase is Phase.OPEN

    def open(self) -> None:
        self.phase = Phase.OPEN
        open_scopes[self] = None
        self.slot.open(self.terms.is_gated)

    def leave(self) -> bool:
        """Start to close. Returns whether the block was open until now."""
        was_open = self.is_open
        self.phase = Phase.CLOSED if self.phase is Phase.CLOSED else Phase.LEAVING
        return was_open

    def close(self) -> None:
        self.phase = Phase.CLOSED
        self.slot.close()
        self.usage.end()
        open_scopes.pop(self, None)

    def trip(self, verdict: Verdict, *, is_refused: bool = False) -> None:
        self.stop = Stop(verdict, self.usage.latest.root_bytes, is_refused=is_refused)

    def note_trip_raised(self) -> None:
        if stop := self.stop:
            stop.told_at, stop.own_bytes = time.monotonic(), self.usage.latest.root_bytes
            stop.shared_step_count = stop.bracket_step_count = 0
            stop.is_in_unprotected_loop = False
            self.slot.answer(True)

    def is_around(self, other: Scope) -> bool:
        """Whether an error that leaves `other` would reach this scope's block."""
        mine, theirs = self.owner, other.owner
        return mine.thread_id == theirs.thread_id and mine.task in (None, theirs.task)


open_scopes: dict[Scope, None] = {}  # an ordered set, outermost first


def scopes_of_this_thread() -> list[Scope]:
    """Those of its suspended tasks too."""
    thread_id = os_threads.get_ident()
    return [s for s in list(open_scopes) if s.is_open and s.owner.thread_id == thread_id]


def scopes_here() -> list[Scope]:
    """The guards around the code that is running now."""
    task, mine = current_task(), scopes_of_this_thread()
    return [s for s in mine if s.owner.task in (None, task) or s.owner.task.done()]
