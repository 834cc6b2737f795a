"""Attributes a whole run's peak to lines, by sampling. Tracing would slow that run too much."""

import _thread
import contextlib
import importlib
import os
import sys
import time
from typing import Any

events: Any = importlib.import_module("_memguard_events")
heap: Any = importlib.import_module("_memguard_heap")
steps: Any = importlib.import_module("_memguard_steps")

_PAUSE_S = 0.02
_LOGGED_RISE = 1.02


def start() -> None:
    _thread.start_new_thread(_sample, (_thread.get_ident(),))


def _sample(main_thread: int) -> None:
    """Attribute each level of memory usage to the line that last raised the usage to it."""
    with contextlib.suppress(OSError, ValueError), open("/proc/self/statm", "rb") as statm:
        levels = [(logged_pages := heap.resident_pages(statm.fileno()), ("", 0))]
        while True:
            time.sleep(_PAUSE_S)
            pages, location = heap.resident_pages(statm.fileno()), _users_line(main_thread)
            while len(levels) > 1 and levels[-2][0] >= pages:
                levels.pop()
            if pages > levels[-1][0] and location != levels[-1][1]:
                levels.append((pages, location))
            levels[-1] = (pages, levels[-1][1])
            if pages > _LOGGED_RISE * logged_pages:
                logged_pages, size = pages, os.sysconf("SC_PAGE_SIZE")
                events.log("levels", levels=[(each * size, *location) for each, location in levels])


def _users_line(thread: int) -> tuple[str, int]:
    frame: Any = sys._current_frames().get(thread)
    while frame and not steps.is_users(frame):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno or 0) if frame else ("", 0)
