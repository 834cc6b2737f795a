"""What one process uses: its resident pages that the OS cannot take back."""

from __future__ import annotations

import mmap
import os
from typing import NamedTuple

import psutil

from memguard._host import procfs

# False on macOS and Windows, and in sandboxes whose /proc does not tell kinds of page apart.
HAS_PAGE_KINDS = "RssAnon" in procfs.status_bytes()

_FLAG_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC


class ProcessUse(NamedTuple):
    used_bytes: int  # anonymous and shared pages
    shmem_bytes: int
    rss_bytes: int


class ProcessState(NamedTuple):
    parent_pid: int
    start_time: float  # tells a process from a later one with its pid
    is_fork: bool = False
    fault_count: int = 0
    rss_bytes: int = 0


def own_use_bytes() -> int:
    return process_use(os.getpid()).used_bytes


def process_use(pid: int) -> ProcessUse:
    """All zero for a process that has ended."""
    if HAS_PAGE_KINDS:
        sizes = procfs.status_bytes(pid)
        shmem_bytes = sizes.get("RssShmem", 0)
        return ProcessUse(sizes.get("RssAnon", 0) + shmem_bytes, shmem_bytes, sizes.get("VmRSS", 0))
    try:
        info = psutil.Process(pid).memory_info()
    except psutil.Error:
        return ProcessUse(0, 0, 0)
    return ProcessUse(info.rss - getattr(info, "shared", 0), 0, info.rss)


def process_state(pid: int) -> ProcessState | None:
    """None for a process that is gone, and for the id of a thread."""
    if HAS_PAGE_KINDS:
        # The name, in brackets, may hold anything. See proc_pid_stat(5) for the columns.
        columns = procfs.read(_path(pid, "stat")).rpartition(b") ")[2].split()
        if len(columns) < 36 or columns[35] == b"-1":  # a thread has no exit signal
            return None
        is_fork = bool(int(columns[6]) & _FLAG_FORKED_WITHOUT_EXEC)
        rss_bytes = int(columns[21]) * mmap.PAGESIZE
        return ProcessState(int(columns[1]), int(columns[19]), is_fork, int(columns[7]), rss_bytes)
    try:
        process = psutil.Process(pid)
        rss_bytes = process.memory_info().rss
        return ProcessState(process.ppid(), process.create_time(), rss_bytes=rss_bytes)
    except psutil.Error:
        return None


def bytes_owed_by_others(pid: int) -> int | None:
    """How much of a process's use is the share of others that map the same pages.

    The kernel walks every page for this, at about 10 ms a GiB.
    """
    rollup = procfs.read_slow(_path(pid, "smaps_rollup"))
    use = process_use(pid)
    anon_share_bytes = procfs.field(rollup, b"Pss_Anon:")
    if anon_share_bytes is None:  # before Linux 5.3
        share_bytes = procfs.field(rollup, b"Pss:")
        return None if share_bytes is None else max(0, use.used_bytes - share_bytes)
    anon_bytes = procfs.field(rollup, b"Anonymous:") or 0
    shmem_share_bytes = procfs.field(rollup, b"Pss_Shmem:") or 0
    return anon_bytes - anon_share_bytes + max(0, use.shmem_bytes - shmem_share_bytes)


def _path(pid: int, name: str) -> str:
    return f"/proc/{pid}/{name}"
