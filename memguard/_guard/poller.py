"""The Python thread that runs while any guard is open."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from memguard._guard.core import core
from memguard._guard.lock import Lock
from memguard._guard.os_threads import os_threads

_FIRST_PAUSE_S, _PAUSE_AFTER_FAULT_S = 0.002, 0.01
_LONGEST_WAIT_S = 1.0


class Poller:
    """Calls `tick` under `lock`, after the pause that it last returned or when there is news.

    It uses plain locks only: an interrupt can leave the classes of `threading` half changed.
    Nothing on this thread may import: that is slow beside a busy block, and a fork meanwhile would
    inherit the module's lock.
    """

    def __init__(self, tick: Callable[[], float], lock: Lock) -> None:
        self._tick, self._lock = tick, lock
        self._is_wanted = True
        self._running = os_threads.allocate_lock()
        self._waiters: list[os_threads.LockType] = []

    def start(self) -> None:
        os_threads.start_new_thread(self._run, (core.wait(0, 0),))

    def stop(self) -> None:
        """Call it under the lock, and `join` outside it."""
        self._is_wanted = False
        core.wake()

    def join(self) -> None:
        if self._running.acquire(timeout=_LONGEST_WAIT_S):
            self._running.release()

    def await_tick(self) -> None:
        """Return when a tick that starts after this call has ended."""
        waiter = os_threads.allocate_lock()
        waiter.acquire()
        self._waiters.append(waiter)
        core.wake()
        waiter.acquire(timeout=_LONGEST_WAIT_S)

    def _run(self, wakeup_count: int) -> None:
        pause_s = _FIRST_PAUSE_S
        with self._running:
            while self._is_wanted:
                wakeup_count = core.wait(wakeup_count, pause_s)
                waiters = [self._waiters.pop() for _ in self._waiters[:]]
                try:
                    with self._lock:
                        pause_s = self._tick() if self._is_wanted else 0
                except Exception:  # for instance, out of descriptors; the guard must go on
                    pause_s = _PAUSE_AFTER_FAULT_S
                    _log_fault()
                for waiter in waiters:
                    waiter.release()


def _log_fault() -> None:
    """At the debug level. `getLogger` and `debug` take a lock that the block may hold."""
    with suppress(AttributeError):  # logging is not imported, or not yet whole
        logging: Any = sys.modules.get("logging")
        logger = logging.root.manager.loggerDict.get("memguard", logging.root)
        if logger.getEffectiveLevel() <= logging.DEBUG:
            logger.debug("memguard: a reading failed", exc_info=True)
