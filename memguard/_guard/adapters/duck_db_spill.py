"""`memguard.spill`: has DuckDB keep within a guard's budget, by spilling to disk."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from memguard._guard.room import room_bytes
from memguard._host.budget import resolve_budget
from memguard._host.release import release_memory
from memguard._host.tree import tree_use_bytes

# A sort's peak was up to a tenth over DuckDB's limit, and results come on top.
_SHARE_OF_ROOM = 0.75
_UNITS = ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB")


@contextmanager
def spill(connection: Any) -> Iterator[None]:
    """Have DuckDB spill to disk rather than pass the budget of the guard around this block.

    `connection` is a DuckDB connection, or the `duckdb` module for its default one. Until the block
    ends, the database's `memory_limit` is lowered to fit the room that is left now. Outside a
    guard, that is the room under the default budget.
    """
    duckdb = sys.modules.get("duckdb")
    if not duckdb or not (
        connection is duckdb or isinstance(connection, duckdb.DuckDBPyConnection)
    ):
        raise TypeError(f"spill takes a DuckDB connection, not {type(connection).__name__}")
    # A cursor leaves the connection's open result and transaction alone.
    with connection.cursor() as cursor:
        before = _limit(cursor)
        (held_bytes,) = cursor.execute(
            "select sum(memory_usage_bytes) from duckdb_memory()"
        ).fetchone()
        limit_bytes = held_bytes + int(_SHARE_OF_ROOM * max(_room_bytes(), 0))
        if limit_bytes >= _bytes_in(before):
            yield
            return
        try:
            cursor.execute(f"set memory_limit = '{limit_bytes}B'")
            yield
        finally:
            with suppress(duckdb.ConnectionException):  # the block has closed it
                _restore(cursor, before)


def _room_bytes() -> int:
    release_memory()
    if (room := room_bytes()) is not None:
        return room
    used_bytes = tree_use_bytes()
    return resolve_budget(None, used_bytes=used_bytes).bytes - used_bytes


def _limit(cursor: Any) -> str:
    return str(cursor.execute("select current_setting('memory_limit')").fetchone()[0])


def _bytes_in(limit: str) -> float:
    number, _, unit = limit.partition(" ")
    return float(number) * 1024.0 ** _UNITS.index(unit) if unit in _UNITS else float("inf")


def _restore(cursor: Any, limit: str) -> None:
    """DuckDB shows its limit cut to one decimal, so the middle of that range is set."""
    number, _, unit = limit.partition(" ")
    cursor.execute(f"set memory_limit = '{float(number) + 0.05:.2f} {unit}'")
