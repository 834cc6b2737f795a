"""Gives memory that allocators keep for reuse back to the OS."""

from __future__ import annotations

import ctypes
import functools
import gc
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from memguard._host.symbols import loaded_file, private_address

_JEMALLOC_PURGE_ALL_ARENAS = b"arena.4096.purge"
_MALLCTL = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_char_p, *[ctypes.c_void_p] * 3, ctypes.c_size_t)


def release_memory(collect: bool = True) -> None:
    """Collect cycles, then ask each allocator in this process to return its free pages."""
    if collect:
        gc.collect()
    with suppress(AttributeError):  # not imported, or not yet whole
        pyarrow: Any = sys.modules.get("pyarrow")
        pyarrow.default_memory_pool().release_unused()
    release_engines()
    allocator()[1]()


def release_engines() -> None:
    """polars and DuckDB each bring a jemalloc of their own, which may keep freed pages for good."""
    if (path := polars_file()) and (address := private_address(path, b"_rjem_mallctl\0")):
        _MALLCTL(address)(_JEMALLOC_PURGE_ALL_ARENAS, None, None, None, 0)
    if path := loaded_file("_duckdb", "duckdb.duckdb"):
        _duckdb_flush(path)()


def polars_file() -> str | None:
    """From 1.34, `polars._plr` stands for one of several compiled runtimes."""
    return loaded_file("polars._plr", "polars.polars")


@functools.cache
def _duckdb_flush(path: str) -> Callable[[], object]:
    try:
        return ctypes.PyDLL(path)["_ZN6duckdb9Allocator8FlushAllEv"]
    except (OSError, AttributeError):
        return lambda: None


@functools.cache
def allocator() -> tuple[str, Callable[[], object]]:
    """The name of the allocator behind malloc, and the call that trims it."""
    if sys.platform == "win32":
        return "system", lambda: None
    libc = ctypes.PyDLL(None)  # keeps the GIL, so that a runaway does not go on during a trim
    if hasattr(libc, "MallocExtension_ReleaseFreeMemory"):
        return "tcmalloc", libc.MallocExtension_ReleaseFreeMemory
    if hasattr(libc, "mallctl"):
        purge = (_JEMALLOC_PURGE_ALL_ARENAS, None, None, None, ctypes.c_size_t(0))
        return "jemalloc", functools.partial(libc.mallctl, *purge)
    if hasattr(libc, "malloc_trim"):
        return "glibc", functools.partial(libc.malloc_trim, ctypes.c_size_t(0))
    if hasattr(libc, "malloc_zone_pressure_relief"):
        return "macOS", functools.partial(libc.malloc_zone_pressure_relief, None, None)
    return "system", lambda: None
