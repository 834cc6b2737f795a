"""Gives memory that allocators keep for reuse back to the OS."""

from __future__ import annotations

import ctypes
import functools
import gc
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_JEMALLOC_PURGE_ALL_ARENAS = b"arena.4096.purge"


def release_memory(collect: bool = True) -> None:
    """Collect cycles, then ask each allocator in this process to return its free pages."""
    if collect:
        gc.collect()
    with suppress(AttributeError):  # not imported, or not yet whole
        pyarrow: Any = sys.modules.get("pyarrow")
        pyarrow.default_memory_pool().release_unused()
    allocator()[1]()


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
