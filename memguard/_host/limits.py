"""How much memory this process can really have, and who says so."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import psutil

from memguard._host import procfs
from memguard._host.cgroup import Group, find_groups
from memguard._host.tree import tree_use_bytes
from memguard._sizes import MIB

# The last few MiB are no use: near a limit, a process evicts its own code and freezes.
_RESERVE_BYTES, _RESERVE_SHARE, _LARGEST_RESERVE_BYTES = 32 * MIB, 0.01, 256 * MIB
# Colab is reported to kill at about 12 of its 12.7 GiB.
_COLAB_RESERVE_BYTES = 700 * MIB
_REDISCOVER_EVERY_S = 5


class Limit(NamedTuple):
    limit_bytes: int  # the lowest limit
    source: str  # where that limit comes from
    headroom_bytes: int  # what can still be had, under all limits
    headroom_source: str = ""  # the limit that leaves the least


def detect_limit(
    *, used_bytes: int | None = None, root: str = "", environ: Mapping[str, str] = os.environ
) -> Limit:
    """Read the limits now. `used_bytes` saves measuring the tree; `root` is put before paths."""
    place = _place(environ)
    limits = []
    for group, limit_bytes in _limited_groups(root, int(time.monotonic() / _REDISCOVER_EVERY_S)):
        source = f"the cgroup v{group.version} limit{place}"
        limits.append(_limit(limit_bytes, source, limit_bytes - group.used_bytes()))
    total_bytes, available_bytes = _machine_bytes(root)
    if place == " on Colab" and not any(limit.limit_bytes < total_bytes for limit in limits):
        available_bytes -= _COLAB_RESERVE_BYTES - _reserve_bytes(total_bytes)
    limits.append(_limit(total_bytes, f"the machine's RAM{place}", available_bytes))
    for limit_bytes, source in _declared_limits(environ):
        used_bytes = tree_use_bytes() if used_bytes is None else used_bytes
        limits.append(_limit(limit_bytes, source, limit_bytes - used_bytes))
    lowest = min(limits, key=lambda limit: limit.limit_bytes)
    tightest = min(limits, key=lambda limit: limit.headroom_bytes)
    return lowest._replace(headroom_bytes=tightest.headroom_bytes, headroom_source=tightest.source)


def oom_kill_count(root: str = "") -> int | None:
    """How many processes the kernel has killed here for lack of memory, if it tells."""
    counts = (group.oom_kill_count() for group in find_groups(root))
    count = next((count for count in counts if count is not None), None)
    return (
        procfs.field(procfs.read(f"{root}/proc/vmstat"), b"oom_kill ") if count is None else count
    )


def _limit(limit_bytes: int, source: str, free_bytes: int) -> Limit:
    return Limit(limit_bytes, source, max(0, free_bytes - _reserve_bytes(limit_bytes)))


def _reserve_bytes(limit_bytes: int) -> int:
    usual_bytes = _RESERVE_BYTES + int(limit_bytes * _RESERVE_SHARE)
    return min(usual_bytes, _LARGEST_RESERVE_BYTES, limit_bytes // 5)


@functools.lru_cache(maxsize=1)
def _limited_groups(root: str, _period: int) -> list[tuple[Group, int]]:
    # Of groups with one limit, the outermost has the most in use.
    by_limit = {group.limit_bytes(): group for group in find_groups(root)}
    return [(group, limit_bytes) for limit_bytes, group in by_limit.items() if limit_bytes]


def _machine_bytes(root: str) -> tuple[int, int]:
    meminfo = procfs.read(f"{root}/proc/meminfo")
    total_bytes = procfs.field(meminfo, b"MemTotal:")
    available_bytes = procfs.field(meminfo, b"MemAvailable:")
    if total_bytes is None or available_bytes is None:
        memory = psutil.virtual_memory()
        return memory.total, memory.available
    return total_bytes, available_bytes


def _place(environ: Mapping[str, str]) -> str:
    """Only a label: both services have machines of several sizes."""
    if "KAGGLE_KERNEL_RUN_TYPE" in environ:  # Kaggle sets Colab's variables too
        return " on Kaggle"
    if "COLAB_RELEASE_TAG" in environ or "COLAB_GPU" in environ:
        return " on Colab"
    return " of the Slurm job" if "SLURM_JOB_ID" in environ else ""


def _declared_limits(environ: Mapping[str, str]) -> Iterator[tuple[int, str]]:
    """Limits that a scheduler may enforce by polling, with no cgroup. 0 means none."""

    def number(name: str) -> int:
        text = environ.get(name, "").strip()
        return int(text) if text.isascii() and text.isdigit() and len(text) < 20 else 0

    if per_node_mib := number("SLURM_MEM_PER_NODE"):
        yield per_node_mib * MIB, "Slurm's SLURM_MEM_PER_NODE"
    elif per_cpu_mib := number("SLURM_MEM_PER_CPU") * number("SLURM_CPUS_ON_NODE"):
        yield per_cpu_mib * MIB, "Slurm's SLURM_MEM_PER_CPU"
    if hub_bytes := number("MEM_LIMIT"):
        yield hub_bytes, "JupyterHub's MEM_LIMIT"
