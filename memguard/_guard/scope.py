"""One guard while it is open, and its life cycle."""

import enum
import itertools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from memguard._errors import Reason
from memguard._guard.core import core
from memguard._guard.os_threads import os_threads
from memguard._guard.owner import Owner, current_task
from memguard._guard.usage import Usage
from memguard._host.budget import Budget
from memguard._profile.frames import Location

if TYPE_CHECKING:
    from memguard._guard.delivery import Delivery
    from memguard._profile.early_warning import EarlyWarning

_serials = itertools.count()


class Phase(enum.Enum):
    """A guard goes through these in order, and may skip any."""

    ENTERING = enum.auto()
    OPEN = enum.auto()  # the block runs, and only now can it be interrupted
    LEAVING = enum.auto()
    CLOSED = enum.auto()


class Settings(NamedTuple):
    budget: Budget
    margin_bytes: int
    is_stopping: bool  # False in "warn" mode
    is_gated: bool
    spill_folder: str | None = None

    @property
    def threshold_bytes(self) -> int:
        """The usage at which the guard acts. It stops early, to keep the peak in the budget."""
        return self.budget.bytes - self.margin_bytes * self.is_stopping


class Verdict(NamedTuple):
    """Why a guard tripped."""

    used_bytes: int
    requested_bytes: int
    reason: Reason
    system_source: str
    location: Location | None
    is_refused: bool = False  # the gate has refused that allocation


class Stop:
    """All that follows a trip."""

    # By group, once children were seen: what they added to the memory usage, and their resident
    # sum.
    workers_at_trip_bytes: dict[int, tuple[int, int]] | None = None
    ended_workers_bytes: int = 0
    advice: str | None = None  # from an adapter that has cancelled its library's work
    offloaded: str | None = None  # the work that was in a child of ours, such as "this training"

    def __init__(self, verdict: Verdict, delivery: "Delivery") -> None:
        self.verdict, self.delivery = verdict, delivery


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

    def __init__(
        self, settings: Settings, owner: Owner, usage: Usage, soft: SoftLimit | None
    ) -> None:
        self.settings, self.owner, self.usage, self.soft = settings, owner, usage, soft
        self.serial = next(_serials)
        self.phase = Phase.ENTERING
        self.stop: Stop | None = None  # set by a trip
        self.was_warned = False
        self.early_warning: EarlyWarning | None = None
        self.is_spilling = False  # it, or a guard inside it, has asked to
        coroutine = owner.task and owner.task.get_coro()
        self.native = core.NativeScope(
            settings.threshold_bytes, settings.margin_bytes, settings.is_stopping, coroutine
        )

    @property
    def is_open(self) -> bool:
        return self.phase is Phase.OPEN

    def open(self) -> None:
        self.phase = Phase.OPEN
        open_scopes[self] = None
        self.native.open(self.settings.is_gated)

    def set_spilling(self, is_spilling: bool) -> None:
        self.is_spilling = is_spilling
        self.native.set_spilling(is_spilling)

    def leave(self) -> bool:
        """Start to close. Returns whether the block was open until now."""
        was_open = self.is_open
        self.phase = Phase.CLOSED if self.phase is Phase.CLOSED else Phase.LEAVING
        return was_open

    def close(self) -> None:
        self.phase = Phase.CLOSED
        self.native.close()
        self.usage.end()
        open_scopes.pop(self, None)

    def is_around(self, other: "Scope") -> bool:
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
