"""Reaches the main thread by SIGURG.

That signal wakes blocked calls, is ignored by default, and is not the SIGINT that notebooks keep
resetting.
"""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

from memguard._guard.core import core
from memguard._guard.delivery.blocked import WaitDetector
from memguard._guard.delivery.delicate import STEPS_PER_GLIMPSE, Look
from memguard._guard.delivery.trip import raise_if_due
from memguard._guard.scope import open_scopes

SIGNAL = getattr(signal, "SIGURG", None)

# Each signal writes a byte to an event loop's wake-up socket, which a long native call would fill.
_UNHEARD_REPEATED_AFTER_S = 0.25

_handler_before: Any = None
_unheard_since: float | None = None
_waits: WaitDetector  # from the first time that it listens


def listen(on_alert: Callable[[FrameType], bool]) -> None:
    """Call it on the main thread, when that enters a guard."""
    global _handler_before, _unheard_since, _waits
    core.listen(on_alert)
    if SIGNAL and (handler := signal.getsignal(SIGNAL)) not in (_on_signal, None):
        _handler_before, _unheard_since, _waits = handler, None, WaitDetector()
        signal.signal(SIGNAL, _on_signal)


def is_listening() -> bool:
    return SIGNAL is not None and signal.getsignal(SIGNAL) is _on_signal


def stop_listening() -> None:
    if SIGNAL and is_listening():
        with suppress(ValueError):  # a generator that held the guard ended on another thread
            signal.signal(SIGNAL, _handler_before)


def offer() -> None:
    global _unheard_since
    thread_id, now = threading.main_thread().ident, time.monotonic()
    is_due = _unheard_since is None or now - _unheard_since > _UNHEARD_REPEATED_AFTER_S
    if SIGNAL and thread_id and is_due:
        _unheard_since = now
        signal.pthread_kill(thread_id, SIGNAL)


def _on_signal(number: int, frame: FrameType | None) -> None:
    """Native code may run a signal's handler in the middle of its work, where raising is unsafe.

    So a trip that cannot be raised here is left to a prod, which comes only between bytecodes.
    """
    global _unheard_since
    try:
        look = _waits.look_at(frame) if frame else Look.GLIMPSE
        if not any(scope.stop for scope in list(open_scopes)):
            if callable(_handler_before):
                _handler_before(number, frame)
        elif frame and core.unprodded(raise_if_due, frame, look):
            core.prod(STEPS_PER_GLIMPSE)
    finally:
        _unheard_since = None  # not sooner, or slow handlers would interrupt each other
        _waits.reset()
