"""Limits on what one process may map: `ulimit -v` and `ulimit -d`.

Mapped memory is not used memory. Threads, allocators and files map GiBs that they never touch, and
an allocation past such a limit fails by itself, so no budget is drawn from one. A forecast needs
them.
"""

from __future__ import annotations

import os
import sys
from typing import NamedTuple

from memguard._host import procfs


class MappingLimit(NamedTuple):
    limit_bytes: int
    mapped_bytes: int  # what counts against it: the most so far for -v, and the present for -d
    source: str


def mapping_limits(pid: int | None = None) -> list[MappingLimit]:
    """Those that are set for a process, by default this one. Only Linux enforces them."""
    if sys.platform != "linux":
        return []
    import resource

    pid, limits = pid or os.getpid(), []
    for kind, names, source in (
        (resource.RLIMIT_AS, ("VmPeak", "VmSize"), "the address-space limit, ulimit -v"),
        (resource.RLIMIT_DATA, ("VmData",), "the data limit, ulimit -d"),
    ):
        try:
            limit_bytes = resource.prlimit(pid, kind)[0]
        except OSError:  # it has ended, and most likely had ours
            limit_bytes = resource.getrlimit(kind)[0]
        if limit_bytes > 0 and limit_bytes != resource.RLIM_INFINITY:
            sizes = procfs.status_bytes(pid)
            limits.append(MappingLimit(limit_bytes, max(sizes.get(n, 0) for n in names), source))
    return limits
