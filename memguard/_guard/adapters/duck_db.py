"""DuckDB: it spills while a guard does, and after a trip the block's query is cancelled.

The cancel is only for tested versions: 1.3 and 1.4 may hang if cancelled while they read JSON.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from memguard._guard import callers
from memguard._guard.adapters import Adapter, LibraryChanged, is_cancel_due
from memguard._guard.core import core
from memguard._guard.scope import Scope
from memguard._guard.spilling import lowest_threshold_bytes
from memguard._profile import frames, snapshots
from memguard._spill.duck_db import Limits
from memguard._spill.library import UNLIMITED_BYTES

_ADVICE = (
    "DuckDB can spill to disk and fit: inside the guard, run the query under "
    "`with memguard.spill(connection):`."
)


class DuckDb(Adapter):
    cancels_work = True

    def __init__(self) -> None:
        super().__init__()
        self._tripped: set[Scope] = set()

    def install(self, library: Any) -> None:
        self._library, self._limits = library, Limits(library)
        self._threshold_bytes = UNLIMITED_BYTES
        core.know_allocator("*/*duckdb.[ac]*.so", 0)
        self.follow_spilling()
        if not callers.support("duckdb", library.__version__).is_tested:
            return
        if not core.hook("duckdb", True):
            raise LibraryChanged("its query loop was not found")

    def follow_spilling(self) -> None:
        threshold_bytes, duckdb = lowest_threshold_bytes(), self._library
        if threshold_bytes == self._threshold_bytes:
            return
        self._threshold_bytes = threshold_bytes
        self._limits.restore()
        super().remove()
        if threshold_bytes == UNLIMITED_BYTES:
            return

        def connect(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
            return self._limits.fit(original(*arguments, **options), threshold_bytes)

        self.wrap(duckdb, "connect", connect)
        self._limits.fit(duckdb, threshold_bytes)
        for names in snapshots.namespaces(frames.stack(sys._getframe())):
            for value in list(names.values()):
                if type(value) is duckdb.DuckDBPyConnection:
                    self._limits.fit(value, threshold_bytes)

    def interrupt(self, scope: Scope) -> None:
        self._tripped.add(scope)
        _cancel(scope, is_wanted=is_cancel_due(scope))

    def resume(self) -> None:
        """A query may have been cancelled since the last round, and have ended its block."""
        while self._tripped:
            _cancel(self._tripped.pop(), is_wanted=False)

    def remove(self) -> None:
        core.hook("duckdb", False)
        super().remove()


def _cancel(scope: Scope, *, is_wanted: bool) -> None:
    has_cancelled = core.cancel_duckdb(scope.native, is_wanted)
    if has_cancelled and scope.stop:
        scope.stop.advice = _ADVICE
