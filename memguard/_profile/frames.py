"""Finds the user's lines in stacks and tracebacks."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType, TracebackType

from memguard._errors import error_chain
from memguard._locations import Location as Location
from memguard._profile.origins import is_installed as is_installed
from memguard._profile.origins import is_ours as is_ours
from memguard._profile.origins import is_standard as is_standard
from memguard._profile.origins import is_users as is_users
from memguard._profile.origins import users_among
from memguard._profile.snapshots import stack as stack


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def frame_of(thread_id: int) -> FrameType | None:
    """None also without the GIL, where a running thread's frames cannot be read safely."""
    if thread_id == threading.get_ident():
        return sys._getframe(1)
    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    return sys._current_frames().get(thread_id) if has_gil else None


def location_in_stack(frame: FrameType | None) -> Location | None:
    """The user's innermost line."""
    return users_location(
        [Location(each.f_code.co_filename, each.f_lineno) for each in stack(frame)]
    )


def location_in_traceback(trace: TracebackType | None) -> Location | None:
    return users_location(
        [Location(each.f_code.co_filename, at) for each, at in _walk(trace)][::-1]
    )


def users_location(locations: list[Location]) -> Location | None:
    """The user's innermost line in a stack that is ordered innermost first."""
    users = (locations[at] for at in users_among([location.file for location in locations]))
    return next((location for location in users if location.number), None)


def frames_of(error: BaseException | None, spare: BaseException | None = None) -> list[FrameType]:
    """The frames of an error's tracebacks, except for those of `spare`, innermost first."""
    spared = {id(old) for old in error_chain(spare)}
    links = [link for link in error_chain(error) if id(link) not in spared]
    found = [frame for link in links for frame, _ in _walk(link.__traceback__)]
    return list(dict.fromkeys(found))[::-1]


def without_our_tail(trace: TracebackType | None) -> TracebackType | None:
    """Cuts memguard's own frames off the end of a traceback."""
    last_kept, entry = None, trace
    while entry is not None:
        last_kept = last_kept if is_ours(entry.tb_frame.f_code.co_filename) else entry
        entry = entry.tb_next
    if last_kept is None:
        return None
    last_kept.tb_next = None
    return trace


def clear_frames(error: BaseException | None, spare: BaseException | None = None) -> None:
    """Drop the variables that an error's tracebacks keep alive, except those of `spare`."""
    for frame in frames_of(error, spare):
        with suppress(RuntimeError):  # it is still running
            frame.clear()


def _walk(trace: TracebackType | None) -> Iterator[tuple[FrameType, int]]:
    """As `traceback.walk_tb`, which a guard should not have to import."""
    while trace is not None:
        yield trace.tb_frame, trace.tb_lineno
        trace = trace.tb_next
