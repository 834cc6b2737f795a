"""DuckDB: after a trip, the query that the block is running is cancelled.

Only in tested versions: a query of 1.3 that is cancelled while it reads JSON may never end.
"""

from __future__ import annotations

from typing import Any

from memguard._guard import callers
from memguard._guard.adapters import Adapter, LibraryChanged, is_cancel_due
from memguard._guard.core import core
from memguard._guard.scope import Scope

_ADVICE = (
    "DuckDB can spill to disk and fit: inside the guard, run the query under "
    "`with memguard.spill(connection):`."
)


class DuckDb(Adapter):
    def __init__(self) -> None:
        super().__init__()
        self._tripped: set[Scope] = set()

    def install(self, library: Any) -> None:
        if not callers.trust("duckdb", library.__version__).is_tested:
            return
        if not core.hook("duckdb", True):
            raise LibraryChanged("its query loop was not found")

    def interrupt(self, scope: Scope) -> None:
        self._tripped.add(scope)
        _cancel(scope, is_wanted=is_cancel_due(scope))

    def resume(self) -> None:
        """A query may have been cancelled since the last round, and have ended its block."""
        while self._tripped:
            _cancel(self._tripped.pop(), is_wanted=False)

    def remove(self) -> None:
        core.hook("duckdb", False)


def _cancel(scope: Scope, *, is_wanted: bool) -> None:
    has_cancelled = core.cancel_duckdb(scope.slot, is_wanted)
    if has_cancelled and scope.stop:
        scope.stop.advice = _ADVICE
