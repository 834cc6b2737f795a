"""A re-entrant lock that Ctrl-C cannot leave held.

From Python 3.14 a signal's handler can run just after a native `__enter__` has returned, and before
the `with` protects its body. It cannot after one that is written in Python.
"""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING

from memguard._guard.os_threads import os_threads


class Lock:
    def __init__(self) -> None:
        self._lock = os_threads.RLock()

    def __enter__(self) -> None:
        taken: list[bool] = []
        try:
            taken.extend(map(self._lock.acquire, [True]))  # takes and notes it in one native step
        except BaseException:
            if taken:
                self._lock.release()
            raise

    if TYPE_CHECKING:

        def __exit__(self, *_error: object) -> None: ...

    else:  # the native one, since Ctrl-C can come before a Python function's first line
        __exit__ = property(operator.attrgetter("_lock.__exit__"))
