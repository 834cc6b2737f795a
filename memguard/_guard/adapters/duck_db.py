"""DuckDB: after a trip, the query that the block is running is cancelled.

Only in swept versions: a query of 1.3 that is cancelled while it reads JSON may never end.
"""

from __future__ import annotations

from typing import Any

from memguard._guard import callers
from memguard._guard.adapters import Adapter, LibraryChanged
from memguard._guard.adapters.cancelling import is_cancel_due
from memguard._guard.core import core
from memguard._guard.scope import Scope

_ADVICE = (
    "DuckDB can spill to disk and fit: inside the guard, run the query under "
    "`with memguard.spill(connection):`."
)


class DuckDb(Adapter):
    def install(self, library: Any) -> None:
        if not callers.trust("duckdb", library.__version__).is_swept:
            return
        if not core.hook("duckdb", True):
            raise LibraryChanged("its query loop was not found")

    def interrupt(self, scope: Scope) -> None:
        if core.cancel_duckdb(scope.slot, is_cancel_due(scope)) and scope.stop:
            scope.stop.advice = _ADVICE
            scope.stop.own_bytes = scope.usage.latest.root_bytes  # this growth is not a handler's

    def remove(self) -> None:
        core.hook("duckdb", False)
