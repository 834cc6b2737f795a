"""Reaches the main thread inside a native call, by SIGURG.

That signal wakes blocked calls, is ignored by default, and is not the SIGINT that notebooks keep
resetting.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import ctypes
import errno
import functools
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import FrameType, FunctionType, MethodType
from typing import Any

from memguard._guard.block import uninterrupted
from memguard._guard.core import core

SIGNAL = getattr(signal, "SIGURG", None)

# Each signal writes a byte to an event loop's wake-up socket, which a long native call would fill.
_UNHANDLED_REPEATED_AFTER_S = 0.25
_SIGNAL_NUMBERS = _signal.valid_signals()

_listener: Callable[[FrameType, bool], bool]
_handler_before: Any = None
_unhandled_since: float | None = None
is_in_handler = False
_errno: ctypes.c_int | None = None  # the main thread's; other systems' locks do not set it


def listen(listener: Callable[[FrameType, bool], bool]) -> None:
    """On the main thread. `listener(frame, is_blocked)` returns whether the signal was ours."""
    global _listener, _handler_before, _unhandled_since, _errno
    if SIGNAL and (handler := signal.getsignal(SIGNAL)) not in (_on_signal, None):
        _listener, _handler_before, _unhandled_since = listener, handler, None
        _errno = ctypes.c_int.from_address(_errno_location()()) if sys.platform == "linux" else None
        signal.signal(SIGNAL, _on_signal)


def stop_listening() -> None:
    if SIGNAL and signal.getsignal(SIGNAL) is _on_signal:
        with suppress(ValueError):  # a generator that held the guard ended on another thread
            signal.signal(SIGNAL, _handler_before)


def send() -> None:
    global _unhandled_since
    thread_id, now = threading.main_thread().ident, time.monotonic()
    is_due = _unhandled_since is None or now - _unhandled_since > _UNHANDLED_REPEATED_AFTER_S
    if SIGNAL and thread_id and is_due and signal.getsignal(SIGNAL) is _on_signal:
        _unhandled_since = now
        signal.pthread_kill(thread_id, SIGNAL)


def handler_code_ids() -> set[int]:
    """A signal comes once, so an interrupt in its handler would lose a last checkpoint."""
    # Not `signal.getsignal`, which is slow, and on some versions calls the handler's `__repr__`.
    return set(map(_code_id, filter(callable, map(_signal.getsignal, _SIGNAL_NUMBERS))))


def _code_id(function: object) -> int:
    if isinstance(function, functools.partial):
        return _code_id(function.func)
    if not isinstance(function, (FunctionType, MethodType)):
        function = type(function).__call__
    return id(getattr(function, "__code__", None))


@functools.cache
def _errno_location() -> Any:
    return ctypes.CFUNCTYPE(ctypes.c_void_p)(("__errno_location", ctypes.CDLL(None)))


@uninterrupted
def _on_signal(number: int, frame: FrameType | None) -> None:
    """A frame looks the same when its call has just returned, perhaps with a lock. But only a wait
    that the signal has cut short leaves EINTR in errno."""
    global _unhandled_since, is_in_handler
    is_blocked, was_in_handler = _errno is None or _errno.value == errno.EINTR, is_in_handler
    try:
        is_in_handler = True
        is_ours = frame and core.shielded(_listener, frame, is_blocked)
        if not is_ours and callable(_handler_before):
            _handler_before(number, frame)
    finally:
        is_in_handler = was_in_handler
        _unhandled_since = None  # not sooner, or slow handlers would interrupt each other
        if _errno is not None:
            _errno.value = 0
