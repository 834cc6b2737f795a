"""Tells, in a signal's handler, whether the main thread is inside a call that waits.

Its frame looks the same when the call has just returned, perhaps with a lock. But only a wait that
the signal has cut short leaves EINTR in errno.
"""

from __future__ import annotations

import ctypes
import errno
import functools
import sys
from types import FrameType
from typing import Any


@functools.cache
def _errno_location() -> Any:
    return ctypes.CFUNCTYPE(ctypes.c_void_p)(("__errno_location", ctypes.CDLL(None)))


class WaitDetector:
    """Make it on the main thread, since each thread has its own errno."""

    def __init__(self) -> None:
        self._last_place: tuple[int, int] | None = None
        # Other systems' locks do not set errno, so there a repeated place has to do.
        is_linux = sys.platform == "linux"
        self._errno = ctypes.c_int.from_address(_errno_location()()) if is_linux else None

    def is_blocked(self, frame: FrameType) -> bool:
        """Ask first in the handler. It takes two signals, as the first may find an old EINTR."""
        was_cut_short = self._errno is None or self._errno.value == errno.EINTR
        place = (id(frame), frame.f_lasti)
        has_stayed, self._last_place = self._last_place == place, place
        return has_stayed and was_cut_short

    def reset(self) -> None:
        """Call it last in the handler."""
        if self._errno is not None:
            self._errno.value = 0
