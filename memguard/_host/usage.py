"""What one process uses: its resident pages that the OS cannot take back."""

import functools
import mmap
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from memguard._host import procfs
from memguard._sizes import KIB, MIB

# False on macOS and Windows, and in sandboxes whose /proc does not tell kinds of page apart.
HAS_PAGE_KINDS = "RssAnon" in procfs.status_bytes()

if TYPE_CHECKING or not HAS_PAGE_KINDS:  # loading it takes longer than a guard's whole start
    import psutil

_FLAG_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC
_UNKNOWN_FAULT_COUNT = 1 << 62  # a low one would mark a fork as a vfork
_RECOUNT_AFTER_BYTES = MIB
_MOST_COUNTS_KEPT = 1024
_counts: dict[int, tuple[int, int]] = {}  # by pid: the RSS, and the anonymous bytes at that RSS


class ProcessUsage(NamedTuple):
    used_bytes: int  # anonymous and shared pages
    shmem_bytes: int
    rss_bytes: int


class ProcessState(NamedTuple):
    parent_pid: int
    start_time: float  # tells a process from a later one with its pid
    is_fork: bool = False
    fault_count: int = 0
    rss_bytes: int = 0
    is_zombie: bool = False


def own_usage_bytes() -> int:
    return process_usage(os.getpid()).used_bytes


def process_usage(pid: int) -> ProcessUsage:
    """All zero for a process that has ended."""
    if HAS_PAGE_KINDS:
        sizes = procfs.status_bytes(pid)
        shmem_bytes = sizes.get("RssShmem", 0)
        return ProcessUsage(
            sizes.get("RssAnon", 0) + shmem_bytes, shmem_bytes, sizes.get("VmRSS", 0)
        )
    try:
        info = psutil.Process(pid).memory_info()
    except psutil.Error:
        return ProcessUsage(0, 0, 0)
    file_bytes = getattr(info, "shared", 0)
    used_bytes = info.rss - file_bytes if file_bytes else _anonymous_bytes(pid, info.rss)
    # On Windows `vms` is what the process has committed, which leaves out mapped files.
    return ProcessUsage(min(used_bytes, info.vms), 0, info.rss)


def _anonymous_bytes(pid: int, rss_bytes: int) -> int:
    """gVisor tells files apart only mapping by mapping, which takes milliseconds to read."""
    counted_at_bytes, anonymous_bytes = _counts.get(pid, (0, 0))
    if not counted_at_bytes or abs(rss_bytes - counted_at_bytes) >= _RECOUNT_AFTER_BYTES:
        sizes_kib = re.findall(rb"\nAnonymous: +(\d+) kB", procfs.read(_path(pid, "smaps")))
        if not sizes_kib:
            return rss_bytes
        if len(_counts) >= _MOST_COUNTS_KEPT:
            _counts.clear()
        anonymous_bytes = sum(map(int, sizes_kib)) * KIB
        _counts[pid] = rss_bytes, anonymous_bytes
    return anonymous_bytes


def process_state(pid: int) -> ProcessState | None:
    """None for a process that is gone, and for the id of a thread."""
    if HAS_PAGE_KINDS:
        # The name, in brackets, may hold anything. See proc_pid_stat(5) for the columns.
        columns = procfs.read(_path(pid, "stat")).rpartition(b") ")[2].split()
        if len(columns) < 36 or columns[35] == b"-1":  # a thread has no exit signal
            return None
        is_fork = bool(int(columns[6]) & _FLAG_FORKED_WITHOUT_EXEC)
        rss_bytes = int(columns[21]) * mmap.PAGESIZE
        parent_pid, fault_count, start_time = int(columns[1]), int(columns[7]), int(columns[19])
        is_zombie = columns[0] == b"Z" and int(columns[17]) <= 1  # its other threads end later
        return ProcessState(parent_pid, start_time, is_fork, fault_count, rss_bytes, is_zombie)
    try:
        process = _first_seen(psutil.Process(pid))
        parent_pid, rss_bytes = process.ppid(), process.memory_info().rss
        is_fork = _has_same_start(pid, parent_pid)
        is_zombie = psutil.POSIX and process.status() == psutil.STATUS_ZOMBIE
        return ProcessState(
            parent_pid, process.create_time(), is_fork, _UNKNOWN_FAULT_COUNT, rss_bytes, is_zombie
        )
    except psutil.Error:
        return None


@functools.lru_cache(maxsize=_MOST_COUNTS_KEPT)
def _first_seen(process: "psutil.Process") -> "psutil.Process":
    """On Windows, finding a parent lists every process, so psutil remembers it in the object."""
    return process


def pids_to_search(root_pids: Iterable[int]) -> list[int]:
    """All the descendants of these processes, and perhaps others."""
    if HAS_PAGE_KINDS:
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]
    pids: list[int] = []
    for pid in root_pids:
        with suppress(psutil.Error):
            pids += [child.pid for child in psutil.Process(pid).children(recursive=True)]
    return pids


def _has_same_start(pid: int, other_pid: int) -> bool:
    """Each exec gets new random addresses in auxv, and a fork keeps its parent's."""
    return all(
        (content := procfs.read(_path(pid, name)))
        and content == procfs.read(_path(other_pid, name))
        for name in ("auxv", "cmdline")
    )


def others_share_bytes(pid: int) -> int | None:
    """How much of a process's memory usage is the share of others that map the same pages.

    The kernel walks every page for this, at about 10 ms a GiB.
    """
    rollup = procfs.read_slow(_path(pid, "smaps_rollup"))
    usage = process_usage(pid)
    anon_share_bytes = procfs.field(rollup, b"Pss_Anon:")
    if anon_share_bytes is None:  # before Linux 5.3
        share_bytes = procfs.field(rollup, b"Pss:")
        return None if share_bytes is None else max(0, usage.used_bytes - share_bytes)
    anon_bytes = procfs.field(rollup, b"Anonymous:") or 0
    shmem_share_bytes = procfs.field(rollup, b"Pss_Shmem:") or 0
    return anon_bytes - anon_share_bytes + max(0, usage.shmem_bytes - shmem_share_bytes)


def private_bytes(pid: int) -> int:
    """The pages that no other process maps. It is as slow as `others_share_bytes`."""
    if HAS_PAGE_KINDS:
        text = procfs.read_slow(_path(pid, "smaps_rollup")) or procfs.read_slow(_path(pid, "smaps"))
        return KIB * sum(map(int, re.findall(rb"\nPrivate_\w+: +(\d+) kB", text)))
    try:
        return psutil.Process(pid).memory_full_info().uss
    except psutil.Error:
        return 0


def _path(pid: int, name: str) -> str:
    return f"/proc/{pid}/{name}"
