"""Reads the contents of an open database, which no attribute of its connection shows."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from memguard._resize.fingerprint import is_a

_TABLES = (
    "select database_name, schema_name, table_name, sql from duckdb_tables() "
    "join duckdb_databases() using (database_name) where path is null order by all"
)
_VIEWS = "select view_name, sql from duckdb_views() where not internal order by all"
_DATABASES = "select database_name, path from duckdb_databases()"
_FUNCTIONS = "select function_name from duckdb_functions() where not internal"
# The settings left out affect no result, and `memguard.spill` and Jupyter change some of them.
_SETTINGS = (
    "select name, value from duckdb_settings() "
    "where not regexp_matches(name, 'memory|thread|temp_dir|progress')"
)
_REGISTERED_ID = re.compile(r"__duckdb_source_\w+")  # differs from process to process


def files_of(value: Any) -> list[str]:
    """The files of an SQLite or DuckDB connection, or of an object in an HDF5 file."""
    with suppress(Exception):  # it is closed, or another thread's
        if is_a(value, "sqlite3.Connection"):
            return [path for *_, path in value.execute("pragma database_list")]
        if is_a(value, "h5py.HLObject"):
            return [value.file.filename]
        if is_duckdb(value):
            with _idle(value) as connection:
                paths = [path for _, path in connection.sql(_DATABASES).fetchall() if path]
            return [path + ending for path in paths for ending in ("", ".wal")]
    return []


def rows_in_memory(value: Any) -> Iterator[object]:
    """The rows of a connection's in-memory tables. For DuckDB, a checksum of each table."""
    if is_duckdb(value):
        yield from _duckdb_sums(value)
    value = value.connection if is_a(value, "sqlite3.Cursor") else value
    if not is_a(value, "sqlite3.Connection"):
        return
    with suppress(sys.modules["sqlite3"].Error):  # it is closed, or another thread's
        cursor = value.cursor()
        cursor.row_factory = None
        for _, schema, path in cursor.execute("pragma database_list").fetchall():
            listing = f"select name, sql, rootpage > 0 and type = 'table' from {_quoted(schema)}"
            entries = [] if path else cursor.execute(f"{listing}.sqlite_master").fetchall()
            for name, definition, has_rows in entries:
                yield definition
                if has_rows:
                    yield from cursor.execute(f"select * from {_quoted(schema)}.{_quoted(name)}")


def is_duckdb(value: object) -> bool:
    return type(value).__name__ == "DuckDBPyConnection"


def default_duckdb() -> Any:
    """The connection behind `duckdb.sql`, or None if that is not imported."""
    found = getattr(sys.modules.get("duckdb"), "default_connection", None)
    return found() if callable(found) else found  # a function from DuckDB 1.2


def is_set_up(duckdb: Any) -> bool:
    """Whether a connection has tables, views, functions, files or settings that a new one lacks."""
    with _idle(duckdb) as own, sys.modules["duckdb"].connect() as new:
        settings, usual = (dict(each.sql(_SETTINGS).fetchall()) for each in (own, new))
        if any(settings.get(name) != usual[name] for name in usual):  # an extension adds others
            return True
        queries = (_TABLES, _VIEWS, _DATABASES, _FUNCTIONS)
        return any({*own.sql(q).fetchall()} - {*new.sql(q).fetchall()} for q in queries)


def has_run_a_query(duckdb: Any) -> bool:
    with sys.modules["duckdb"].connect() as unused, _idle(unused) as new, _idle(duckdb) as own:
        query = "select txid_current()"
        return own is not duckdb or own.sql(query).fetchall() != new.sql(query).fetchall()


def _duckdb_sums(duckdb: Any) -> Iterator[object]:
    with suppress(sys.modules["duckdb"].Error), _idle(duckdb) as connection:  # it is closed
        for *names, definition in connection.sql(_TABLES).fetchall():
            table = ".".join(map(_quoted, names))
            query = f"select count(*), sum(hash(memguard_row)) from {table} memguard_row"
            yield definition, connection.sql(query).fetchall()
        # Not their rows: a view may read a server, or use up an Arrow stream.
        for name, definition in connection.sql(_VIEWS).fetchall():
            yield name, _REGISTERED_ID.sub("", definition or "")


@contextmanager
def _idle(connection: Any) -> Iterator[Any]:
    """The connection itself, which alone sees its temporary tables, or a cursor if it is busy."""
    duckdb = sys.modules["duckdb"]
    # A query would silently drop a pending result before DuckDB 2, and fails from then on.
    columns = [name for name, *_ in connection.description or ()]
    is_idle = int(duckdb.__version__.split(".")[0]) > 1 or columns in ([], ["Count"], ["Success"])
    try:
        is_idle = is_idle and connection.sql("select 1").fetchall()
    except duckdb.Error:
        is_idle = False
    if is_idle:
        yield connection
    else:
        with connection.cursor() as cursor:
            yield cursor


def _quoted(name: str | bytes) -> str:
    return '"' + os.fsdecode(name).replace('"', '""') + '"'
