"""Has DuckDB use its own spilling, which knows what it will need next, by lowering its limit.

It loads into users' programs, as `agent` does, so it imports only what is built in.
"""

from __future__ import annotations

import _weakref
import os
from _frozen_importlib_external import PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

VARIABLE = "MEMGUARD_SPILL_THRESHOLD"
_UNITS = ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB")
_LEAST_BYTES_PER_THREAD = 250 * 10**6  # with less, a sort or a join can fail though it spills
SHARE_OF_HEADROOM = 0.75  # a sort's peak was up to a tenth over its limit; results come on top


class Limits:
    """The limits that have been lowered. It keeps no database open."""

    def __init__(self, duckdb: Any) -> None:
        self._duckdb, self._pid = duckdb, os.getpid()
        self._before: list[tuple[Callable[[], Any], str]] = []

    def lower(self, connection: Any, limit_bytes: int) -> None:
        # A cursor leaves the connection's open result and transaction alone.
        with connection.cursor() as cursor:
            before = _setting(cursor, "memory_limit")
            number, _, unit = before.partition(" ")
            if unit in _UNITS and limit_bytes < float(number) * 1024.0 ** _UNITS.index(unit):
                # It shows its limit cut to one decimal, so the middle of that range is put back.
                self._before.append((_weakref.ref(connection), f"{float(number) + 0.05} {unit}"))
                cursor.execute(f"set memory_limit = '{limit_bytes}B'")

    def fit(self, connection: Any, threshold_bytes: int) -> Any:
        """A closed or locked connection is left to the spill library."""
        try:
            with connection.cursor() as cursor:
                least_bytes = _LEAST_BYTES_PER_THREAD * int(_setting(cursor, "threads"))
            self.lower(connection, max(int(SHARE_OF_HEADROOM * threshold_bytes), least_bytes))
        except self._duckdb.Error:
            pass
        return connection

    def restore(self) -> None:
        while self._before and os.getpid() == self._pid:  # a fork has none of DuckDB's threads
            reference, limit = self._before.pop()
            try:
                if connection := reference():
                    with connection.cursor() as cursor:
                        cursor.execute(f"set memory_limit = '{limit}'")
            except self._duckdb.Error:  # it has been closed or locked
                pass


def _setting(cursor: Any, name: str) -> str:
    return str(cursor.execute(f"select current_setting('{name}')").fetchone()[0])


def spec_that_spills() -> Any:
    """For a finder: that of `duckdb`, if this program was started to spill."""
    spec: Any = PathFinder.find_spec("duckdb") if VARIABLE in os.environ else None
    if spec and spec.loader:
        execute, threshold_bytes = spec.loader.exec_module, int(os.environ[VARIABLE])

        def exec_module(duckdb: Any) -> None:
            execute(duckdb)
            limits, connect = Limits(duckdb), duckdb.connect
            limits.fit(duckdb, threshold_bytes)
            duckdb.connect = lambda *a, **k: limits.fit(connect(*a, **k), threshold_bytes)

        spec.loader.exec_module = exec_module
    return spec
