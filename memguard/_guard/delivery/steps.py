"""At how many more places a thread that is being traced or monitored may look for its trip.

A look is far slower than the code that it judges, so a thread that looked at every place would
never get through a long clean-up.
"""

from __future__ import annotations

from memguard._guard.delivery.delicate import STEPS_PER_GLIMPSE
from memguard._guard.os_threads import os_threads

_left_by_thread: dict[int, int] = {}


def grant(thread_id: int) -> None:
    _left_by_thread[thread_id] = STEPS_PER_GLIMPSE


def revoke() -> None:
    _left_by_thread.pop(os_threads.get_ident(), None)


def revoke_all() -> None:
    _left_by_thread.clear()


def are_left() -> bool:
    return bool(_left_by_thread.get(os_threads.get_ident()))


def take() -> bool:
    """False if this thread has none left."""
    thread_id = os_threads.get_ident()
    if left_count := _left_by_thread.get(thread_id):
        _left_by_thread[thread_id] = left_count - 1
    return bool(left_count)
