"""How much memory this process can really have, and who says so."""

import functools
import os
import re
import sys
import time
from collections.abc import Mapping
from typing import NamedTuple

from memguard._host import declared, procfs
from memguard._host.cgroup import Group, find_groups
from memguard._host.declared import DeclaredLimit
from memguard._host.tree import tree_rss_bytes, tree_usage_bytes
from memguard._sizes import MIB

# The last few MiB are no use: near a limit, a process evicts its own code and freezes.
_RESERVE_BYTES, _RESERVE_SHARE, _LARGEST_RESERVE_BYTES = 32 * MIB, 0.01, 256 * MIB
# Colab is reported to kill at about 12 of its 12.7 GiB.
_COLAB_RESERVE_BYTES = 700 * MIB
_REDISCOVER_EVERY_S = 5

# For each error that comes from a detected limit.
OVERRULE_HINT = f"If that limit is wrong, set ${declared.VARIABLE} to the real one, or to none."


class Limit(NamedTuple):
    limit_bytes: int  # the lowest limit
    source: str  # where that limit comes from
    headroom_bytes: int  # what can still be had, under all limits
    headroom_source: str = ""  # the limit that leaves the least
    fatal_bytes: int = sys.maxsize  # the kernel must kill a process that takes this much more
    ignored: tuple[DeclaredLimit, ...] = ()  # limits that were seen and are not believed
    deficit_bytes: int = 0  # how far the memory usage is past where the headroom ended


class _Machine(NamedTuple):
    total_bytes: int
    available_bytes: int
    most_available_bytes: int  # if every cache were dropped
    free_swap_bytes: int


def detect_limit(
    *, used_bytes: int | None = None, root: str = "", environ: Mapping[str, str] = os.environ
) -> Limit:
    """Read the limits now. `used_bytes` saves measuring the tree; `root` is put before paths."""
    place, machine = _service_label(environ), _machine(root)
    limits, fatal_bytes = [], machine.most_available_bytes
    for group, limit_bytes in _limited_groups(root, int(time.monotonic() / _REDISCOVER_EVERY_S)):
        free_bytes = limit_bytes - group.used_bytes()
        limits.append(_limit(limit_bytes, f"the cgroup v{group.version} limit{place}", free_bytes))
        fatal_bytes = min(fatal_bytes, max(free_bytes, 0))
    has_cgroup = any(limit.limit_bytes < machine.total_bytes for limit in limits)
    available_bytes = machine.available_bytes
    if place == " on Colab" and not has_cgroup:
        available_bytes -= _COLAB_RESERVE_BYTES - _reserve_bytes(machine.total_bytes)
    limits.append(_limit(machine.total_bytes, f"the machine's RAM{place}", available_bytes))

    declared_limits = list(declared.declared_limits(environ))
    users_bytes = declared.users_limit_bytes(environ, machine.total_bytes)
    if used_bytes is None:
        used_bytes = tree_usage_bytes() if declared_limits or users_bytes else 0
    if users_bytes:
        source = f"${declared.VARIABLE}"
        seen = [DeclaredLimit(each.limit_bytes, each.source) for each in limits] + declared_limits
        overruled = tuple(each._replace(why_ignored=f"{source} overrules it") for each in seen)
        return _limit(users_bytes, source, users_bytes - used_bytes)._replace(ignored=overruled)
    declared_limits = [_checked(stated, used_bytes, has_cgroup) for stated in declared_limits]
    for stated in (stated for stated in declared_limits if not stated.why_ignored):
        counted_bytes = max(used_bytes, tree_rss_bytes()) if stated.counts_rss else used_bytes
        limits.append(_limit(stated.limit_bytes, stated.source, stated.limit_bytes - counted_bytes))
    lowest = min(limits, key=lambda limit: limit.limit_bytes)
    tightest = min(limits, key=lambda limit: limit.headroom_bytes - limit.deficit_bytes)
    return Limit(
        lowest.limit_bytes,
        lowest.source,
        tightest.headroom_bytes,
        tightest.source,
        min(fatal_bytes + machine.free_swap_bytes, sys.maxsize),
        tuple(stated for stated in declared_limits if stated.why_ignored),
        tightest.deficit_bytes,
    )


def _checked(stated: DeclaredLimit, used_bytes: int, has_cgroup: bool) -> DeclaredLimit:
    """The declared limit, marked as ignored if it cannot be the real one.

    Ignoring one that has been passed frees no runaway: its budget was capped on entry.
    """
    if has_cgroup and not stated.why_ignored:
        return stated._replace(why_ignored="the cgroup's limit is the one that is enforced")
    if used_bytes > stated.limit_bytes and not stated.why_ignored:
        return stated._replace(why_ignored="this process is already past it")
    return stated


def oom_kill_count(root: str = "") -> int | None:
    """How many processes the kernel has killed here for lack of memory, if it tells."""
    counts = (group.oom_kill_count() for group in find_groups(root))
    count = next((count for count in counts if count is not None), None)
    return (
        procfs.field(procfs.read(f"{root}/proc/vmstat"), b"oom_kill ") if count is None else count
    )


def _limit(limit_bytes: int, source: str, free_bytes: int) -> Limit:
    spare_bytes = free_bytes - _reserve_bytes(limit_bytes)
    deficit_bytes = max(-spare_bytes, 0)
    return Limit(limit_bytes, source, max(spare_bytes, 0), source, deficit_bytes=deficit_bytes)


def _reserve_bytes(limit_bytes: int) -> int:
    usual_bytes = _RESERVE_BYTES + int(limit_bytes * _RESERVE_SHARE)
    return min(usual_bytes, _LARGEST_RESERVE_BYTES, limit_bytes // 5)


@functools.lru_cache(maxsize=1)
def _limited_groups(root: str, _period: int) -> list[tuple[Group, int]]:
    # Of groups with one limit, the outermost has the most in use.
    by_limit = {group.limit_bytes(): group for group in find_groups(root)}
    return [(group, limit_bytes) for limit_bytes, group in by_limit.items() if limit_bytes]


def _machine(root: str) -> _Machine:
    meminfo = procfs.read(f"{root}/proc/meminfo")
    total_bytes = procfs.field(meminfo, b"MemTotal:")
    available_bytes = procfs.field(meminfo, b"MemAvailable:")
    if total_bytes is None or available_bytes is None:
        import psutil  # slow to load, and needed only where there is no /proc

        memory = psutil.virtual_memory()
        return _Machine(memory.total, memory.available, sys.maxsize, sys.maxsize)
    zfs_bytes = _zfs_cache_bytes(root)
    kinds = (b"MemFree:", b"Active(file):", b"Inactive(file):", b"SReclaimable:")
    most_bytes = max(available_bytes, sum(procfs.field(meminfo, kind) or 0 for kind in kinds))
    swap_bytes = procfs.field(meminfo, b"SwapFree:") or 0
    available_bytes = min(available_bytes + zfs_bytes, total_bytes)
    return _Machine(total_bytes, available_bytes, most_bytes + zfs_bytes, swap_bytes)


def _zfs_cache_bytes(root: str) -> int:
    """ZFS gives its cache back on demand, down to a minimum, yet MemAvailable leaves it out."""
    if not (text := procfs.read(f"{root}/proc/spl/kstat/zfs/arcstats")):
        return 0
    figures = dict(re.findall(rb"\n(size|c_min) +\d+ +(\d+)", text))
    return max(0, int(figures.get(b"size", 0)) - int(figures.get(b"c_min", 0)))


def _service_label(environ: Mapping[str, str]) -> str:
    """Only a label: both services have machines of several sizes."""
    if "KAGGLE_KERNEL_RUN_TYPE" in environ:  # Kaggle sets Colab's variables too
        return " on Kaggle"
    if "COLAB_RELEASE_TAG" in environ or "COLAB_GPU" in environ:
        return " on Colab"
    return " of the Slurm job" if "SLURM_JOB_ID" in environ else ""
