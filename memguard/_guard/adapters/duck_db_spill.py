"""`memguard.spill`: has DuckDB keep within a guard's budget, by spilling to disk."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from memguard._guard.headroom import headroom_bytes
from memguard._host.budget import resolve_budget
from memguard._host.release import release_memory
from memguard._host.tree import tree_usage_bytes
from memguard._spill.duck_db import SHARE_OF_HEADROOM, Limits


@contextmanager
def spill(connection: Any) -> Iterator[None]:
    """Have DuckDB spill to disk rather than pass the budget of the guard around this block.

    `connection` is a DuckDB connection, or the `duckdb` module for its default one. Until the block
    ends, the database's `memory_limit` is lowered to fit the headroom that is left now. Outside a
    guard, that is the headroom under the default budget.
    """
    duckdb = sys.modules.get("duckdb")
    if not duckdb or not (
        connection is duckdb or isinstance(connection, duckdb.DuckDBPyConnection)
    ):
        raise TypeError(f"spill takes a DuckDB connection, not {type(connection).__name__}")
    with connection.cursor() as cursor:
        (held_bytes,) = cursor.execute(
            "select sum(memory_usage_bytes) from duckdb_memory()"
        ).fetchone()
    limits = Limits(duckdb)
    try:
        limits.lower(connection, held_bytes + int(SHARE_OF_HEADROOM * max(_headroom_bytes(), 0)))
        yield
    finally:
        limits.restore()


def _headroom_bytes() -> int:
    release_memory()
    if (headroom := headroom_bytes()) is not None:
        return headroom
    used_bytes = tree_usage_bytes()
    return resolve_budget(None, used_bytes=used_bytes).bytes - used_bytes
