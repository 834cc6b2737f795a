"""Makes the allocators treat a small sample like the whole input, and reads their statistics.

The whole input's blocks are so large that glibc maps each one separately, and unmaps it when it is
freed. A sample's would come from the heap, where they fill holes unseen and stay after a free.
"""

import contextlib
import functools
import importlib
import os
import sys
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # mallopt(3)
_MAPPED_FROM_BYTES = 128 << 10  # glibc's initial value, which it raises as blocks are freed
_UNCOUNTED_LIBRARIES = ("polars", "duckdb")  # their allocators report no statistics
_OBJECT_SIZES = range(16, 513, 16)  # of pymalloc's classes
_FILL_STEP_BYTES, _MAX_FILLED_BYTES = 4096, 8 << 20


@functools.cache
def libc() -> Any:
    return importlib.import_module("ctypes").CDLL(None)


def trim() -> None:
    with contextlib.suppress(Exception):
        libc().malloc_trim(0)


def map_blocks_apart() -> None:
    with contextlib.suppress(Exception):
        for option in (_M_MMAP_THRESHOLD, _M_TRIM_THRESHOLD):
            libc().mallopt(option, _MAPPED_FROM_BYTES)


def fill_object_holes() -> None:
    """Fill the 1 or 2 MiB that imports leave free in pymalloc, where a sample could hide."""
    with contextlib.suppress(Exception), open("/proc/self/statm", "rb", buffering=0) as statm:
        allocate, filled_bytes = importlib.import_module("ctypes").pythonapi.PyObject_Malloc, 0
        word = sys.modules["ctypes"].c_size_t
        for size in _OBJECT_SIZES:
            before = resident_pages(statm.fileno())
            while filled_bytes < _MAX_FILLED_BYTES and resident_pages(statm.fileno()) <= before:
                for _ in range(_FILL_STEP_BYTES // size):
                    allocate(word(size))
                filled_bytes += _FILL_STEP_BYTES


def resident_pages(statm_descriptor: int) -> int:
    """The resident pages that are not file-backed."""
    _, resident, shared, *_ = os.pread(statm_descriptor, 128, 0).split()
    return int(resident) - int(shared)


@functools.cache
def _mallinfo() -> Any:
    ctypes = importlib.import_module("ctypes")
    call = ctypes.CDLL(None).mallinfo2
    call.restype = type("Info", (ctypes.Structure,), {"_fields_": [("at", ctypes.c_size_t * 10)]})
    return call


def _malloc_bytes() -> int:
    figures = _mallinfo()().at
    return int(figures[4] + figures[7])  # hblkhd and uordblks


def _object_bytes() -> int:
    """pymalloc's live bytes, which it reports only in a table printed to descriptor 2."""
    with open(os.memfd_create("table"), "rb") as table, open(os.dup(2), "wb") as errors:
        os.dup2(table.fileno(), 2)
        try:
            sys._debugmallocstats()
        finally:
            os.dup2(errors.fileno(), 2)
        table.seek(0)
        row = table.read().partition(b"# bytes in allocated blocks")[2].splitlines()[0]
    return int(row.strip(b" =").replace(b",", b""))


def counts() -> dict[str, int]:
    """The live bytes. Unlike resident pages, they are exact and leave out what was freed."""
    found = {"live": 0, "is_partial": any(name in sys.modules for name in _UNCOUNTED_LIBRARIES)}
    for count_bytes in (_malloc_bytes, _object_bytes):
        try:
            found["live"] += count_bytes()
        except Exception:  # another libc, or another allocator for objects
            found["is_partial"] = True
    with contextlib.suppress(Exception):
        sampler = sys.modules["pyarrow"].default_memory_pool()
        found["live"] += sampler.bytes_allocated() * (sampler.backend_name != "system")
        found["has_used_arrow"] = sampler.max_memory() > 0
    return found
