"""Lets a thread that is being traced or monitored look for its trip at its next few places.

A look is far slower than the code that it judges, so a thread that looked at every place would
never get through a long clean-up.
"""

from __future__ import annotations

from types import FrameType

from memguard._guard.core import core
from memguard._guard.delivery.delicate import STEPS_PER_GLIMPSE, Look
from memguard._guard.delivery.trip import raise_if_due
from memguard._guard.os_threads import os_threads

_left_by_thread: dict[int, int] = {}


def grant(thread_id: int) -> None:
    _left_by_thread[thread_id] = STEPS_PER_GLIMPSE


def revoke_all() -> None:
    _left_by_thread.clear()


def are_left() -> bool:
    return bool(_left_by_thread.get(os_threads.get_ident()))


def take(frame: FrameType) -> bool:
    """Raise this thread's trip in `frame` if it is due. Otherwise, return whether to look again."""
    thread_id = os_threads.get_ident()
    if not (left_count := _left_by_thread.get(thread_id)):
        return False
    _left_by_thread[thread_id] = left_count - 1
    if not (is_soon := core.unprodded(raise_if_due, frame, Look.STEP)):
        _left_by_thread.pop(thread_id, None)
    return is_soon
