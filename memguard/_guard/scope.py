"""The state of one open guard, which its own thread and the supervisor share."""

from __future__ import annotations

import sys
import threading
import time
from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

from memguard._errors import Reason
from memguard._host.budget import Budget
from memguard._profile.frames import Place

_MOST_READINGS = 512


class Verdict(NamedTuple):
    """Why a guard tripped."""

    used_bytes: int
    requested_bytes: int
    reason: Reason
    system_source: str
    place: Place | None


class Timeline:
    """Readings over time. When full it merges neighbours and keeps the higher, so peaks stay."""

    def __init__(self) -> None:
        # Not objects: each would pin a megabyte of the block's freed memory in Python's allocator.
        self._times_s, self._uses_bytes = array("d"), array("q")
        self._step_s = 0.0
        self._step_ends_s = 0.0

    @property
    def readings(self) -> list[tuple[float, int]]:
        return list(zip(self._times_s, self._uses_bytes, strict=False))

    def add(self, elapsed_s: float, used_bytes: int) -> None:
        if len(self._times_s) > 1 and elapsed_s < self._step_ends_s:
            if used_bytes > self._uses_bytes[-1]:
                self._times_s[-1], self._uses_bytes[-1] = elapsed_s, used_bytes
            return
        if len(self._times_s) >= _MOST_READINGS:
            readings = self.readings
            pairs = zip(readings[1::2], readings[2::2], strict=False)
            merged = [max(pair, key=lambda reading: reading[1]) for pair in pairs]
            times_s, uses_bytes = zip(readings[0], *merged, readings[-1], strict=True)
            self._times_s, self._uses_bytes = array("d", times_s), array("q", uses_bytes)
            self._step_s = elapsed_s / len(times_s)
        self._times_s.append(elapsed_s)
        self._uses_bytes.append(used_bytes)
        self._step_ends_s = elapsed_s + self._step_s


@dataclass(eq=False)
class Scope:
    budget: Budget
    baseline_bytes: int
    margin_bytes: int
    is_stopping: bool  # False in "warn" mode
    is_gated: bool
    soft_bytes: int | None
    on_soft: Callable[[], object] | None
    entry_place: Place | None
    generator_frame: FrameType | None  # set if the guard may be held across a bare `yield`
    task: Any
    pids_before: frozenset[int]
    thread_ids_before: list[int | None]
    thread_id: int = field(default_factory=threading.get_ident)
    started_at: float = field(default_factory=time.monotonic)
    timeline: Timeline = field(default_factory=Timeline)
    slot: int = -1
    is_live: bool = False  # a trip may be raised
    peak_bytes: int = 0
    excused_peak_bytes: int = 0  # a peak that an inner guard answered for, or that was no real use
    used_bytes: int = 0
    rss_bytes: int = 0
    verdict: Verdict | None = None
    raised_at: float | None = None  # when the block last got a trip or a refusal
    used_at_raise_bytes: int = 0
    cancel_count: int = 0
    was_interrupted: bool = False  # by a SIGINT of ours
    was_warned: bool = False
    soft_thread: threading.Thread | None = None

    @property
    def line_bytes(self) -> int:
        return self.budget.bytes - self.margin_bytes

    def note_use(self, used_bytes: int, rss_bytes: int, core_peak_bytes: int) -> None:
        highest_bytes = core_peak_bytes if core_peak_bytes > self.peak_bytes else 0
        self.used_bytes, self.rss_bytes = used_bytes, rss_bytes
        self.peak_bytes = max(self.peak_bytes, used_bytes, core_peak_bytes)
        self.timeline.add(time.monotonic() - self.started_at, max(used_bytes, highest_bytes))

    def note_raise(self) -> None:
        self.raised_at, self.used_at_raise_bytes = time.monotonic(), self.used_bytes

    def is_around(self, other: Scope) -> bool:
        """Whether an error that leaves `other` would reach this scope's block."""
        return self.thread_id == other.thread_id and self.task in (None, other.task)

    def is_running_here(self) -> bool:
        if self.thread_id != threading.get_ident():
            return False
        return self.task is None or self.task.done() or self.task is current_task()


def current_task() -> Any:
    asyncio = sys.modules.get("asyncio")
    try:
        return asyncio.current_task() if asyncio else None
    except (RuntimeError, AttributeError):  # no loop, or asyncio is halfway through its import
        return None


# Outermost first. Changed only under the supervisor's lock.
open_scopes: list[Scope] = []


def scopes_here() -> list[Scope]:
    """The guards around the code that is running now."""
    return [scope for scope in open_scopes[:] if scope.is_live and scope.is_running_here()]
