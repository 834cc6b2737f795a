"""Tells the user's code from libraries and from ours, in stacks and tracebacks."""

from __future__ import annotations

import linecache
import os
import re
import sys
import threading
import traceback
from collections.abc import Iterator
from types import FrameType, TracebackType
from typing import NamedTuple

from memguard._errors import error_chain

_STDLIB = os.path.dirname(os.__file__) + os.sep
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_INSTALL_FOLDERS = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")
_CELL_FILE = re.compile(r"ipykernel_\d+.\d+\.py$|ipython-input-")


class Place(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.number).strip()


def is_installed(file: str) -> bool:
    return any(folder in file for folder in _INSTALL_FOLDERS)


def is_standard(file: str) -> bool:
    return file.startswith((_STDLIB, "<frozen ")) and not is_installed(file)


def is_ours(file: str) -> bool:
    return file.startswith(_PACKAGE)


def is_cell(file: str) -> bool:
    return bool(_CELL_FILE.search(file))


def is_users(file: str) -> bool:
    is_compiled = file.endswith((".pyx", ".pxi", ".pxd"))  # Cython gives relative paths
    return not (is_compiled or is_installed(file) or is_standard(file) or is_ours(file))


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def frame_of(thread_id: int) -> FrameType | None:
    """None also without the GIL, where a running thread's frames cannot be read safely."""
    if thread_id == threading.get_ident():
        return sys._getframe(1)
    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    return sys._current_frames().get(thread_id) if has_gil else None


def place_in_stack(frame: FrameType | None) -> Place | None:
    """The innermost line of the user's."""
    for outer in stack(frame):
        if is_users(outer.f_code.co_filename) and outer.f_lineno:
            return Place(outer.f_code.co_filename, outer.f_lineno)
    return None


def place_in_traceback(trace: TracebackType | None) -> Place | None:
    places = [Place(frame.f_code.co_filename, number) for frame, number in traceback.walk_tb(trace)]
    return next((place for place in reversed(places) if is_users(place.file) and place[1]), None)


def without_our_tail(trace: TracebackType | None) -> TracebackType | None:
    """Cut off the frames of ours that raised."""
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
    spared = {id(old) for old in error_chain(spare)}
    for link in error_chain(error):
        if id(link) not in spared:
            traceback.clear_frames(link.__traceback__)
