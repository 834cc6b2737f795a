"""Tells, in a signal's handler, whether the main thread is inside a call that waits.

Its frame looks the same when the call has just returned, perhaps with a lock, and when a loop keeps
making that call. But only a wait that the signal has cut short leaves EINTR in errno, and only work
uses the processor between two signals.
"""

from __future__ import annotations

import ctypes
import errno
import functools
import sys
import time
from types import FrameType
from typing import Any

from memguard._guard.core import WHY_NO_CORE
from memguard._guard.delivery.delicate import Look

_WAKING_CPU_S = 0.0005  # far more than it takes to leave a wait for a signal and to go back
_BUSY_GAP_COUNT = 3  # in a row, since a virtual machine may charge a thread for one pause


@functools.cache
def _errno_location() -> Any:
    return ctypes.CFUNCTYPE(ctypes.c_void_p)(("__errno_location", ctypes.CDLL(None)))


class WaitDetector:
    """Make it on the main thread, since each thread has its own errno."""

    def __init__(self) -> None:
        self._last_place: tuple[int, int] | None = None
        self._cpu_at_reset_s, self._busy_gap_count = 0.0, 0
        # Other systems' locks do not set errno, so there the other two signs have to do.
        is_linux = sys.platform == "linux"
        self._errno = ctypes.c_int.from_address(_errno_location()()) if is_linux else None

    def look_at(self, frame: FrameType) -> Look:
        """Ask first in the handler. It takes two signals, as the first may find an old EINTR."""
        was_cut_short = self._errno is None or self._errno.value == errno.EINTR
        # The C core's prods show work directly, and their own time would pass for it.
        gap_cpu_s = time.thread_time() - self._cpu_at_reset_s if WHY_NO_CORE else 0
        has_worked = gap_cpu_s > _WAKING_CPU_S
        place = (id(frame), frame.f_lasti)
        has_stayed, self._last_place = self._last_place == place, place
        self._busy_gap_count = self._busy_gap_count + 1 if has_stayed and has_worked else 0
        if self._busy_gap_count >= _BUSY_GAP_COUNT:
            return Look.BUSY
        return Look.BLOCKED if has_stayed and was_cut_short and not has_worked else Look.GLIMPSE

    def reset(self) -> None:
        """Call it last in the handler."""
        self._cpu_at_reset_s = time.thread_time()
        if self._errno is not None:
            self._errno.value = 0
