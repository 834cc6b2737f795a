"""How many cores there are to work on."""

from __future__ import annotations

import math
import os

from memguard._host import procfs


def core_count() -> int:
    """Those that this process may run on, within a container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quota = procfs.read("/sys/fs/cgroup/cpu.max").split() or [
        procfs.read(f"/sys/fs/cgroup/cpu/cpu.cfs_{name}_us").strip() for name in ("quota", "period")
    ]
    is_limited = len(quota) == 2 and all(each.isdigit() for each in quota)
    return min(count or 1, math.ceil(int(quota[0]) / int(quota[1]))) if is_limited else count or 1
