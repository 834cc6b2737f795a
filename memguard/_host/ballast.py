"""Takes up freed memory that the allocators cannot give back, so that later work must take new.

One small object that lives on keeps a whole 1 MiB arena of Python's resident. What is free around
it already counts as in use, so work that reuses it would seem to need nothing.
"""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable

from memguard._host.usage import own_usage_bytes
from memguard._sizes import KIB

_BATCH_BYTES, _NEW_FROM_BYTES = 64 * KIB, 128 * KIB
_LARGEST_POOLED_BYTES, _SIZE_STEP_BYTES = 512, 16  # of Python's allocator; malloc serves the rest


def fill_freed_memory() -> list[object]:
    """Keep the result for as long as the work runs."""
    empty_bytes = sys.getsizeof(b"")
    sizes = range(_LARGEST_POOLED_BYTES + _SIZE_STEP_BYTES, empty_bytes, -_SIZE_STEP_BYTES)
    makers: dict[int, Callable[[], object]] = {
        size: functools.partial(bytes, size - empty_bytes) for size in sizes
    }
    makers |= {32: itertools.count(1000).__next__, 16: object}
    ballast: list[object] = []
    left_bytes = own_usage_bytes()  # no more can be free; it ends the loop where pages are swapped
    for size_bytes, make in makers.items():
        most_bytes = own_usage_bytes() + _NEW_FROM_BYTES
        while left_bytes > 0 and own_usage_bytes() < most_bytes:
            ballast.append(batch := [make() for _ in range(_BATCH_BYTES // size_bytes)])
            most_bytes, left_bytes = most_bytes + sys.getsizeof(batch), left_bytes - _BATCH_BYTES
    return ballast
