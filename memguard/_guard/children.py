"""Ends the processes that were started inside a block that tripped."""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from typing import Any

import psutil

from memguard._guard.scope import Scope
from memguard._host import procfs
from memguard._host.tree import TreeMeter, end_processes

# They serve the whole program, and outlive any block.
_HELPER_SIGNS = ("resource_tracker", "forkserver import main", "torch_shm_manager")
_DEATH_TIMEOUT_S = 2.0


def end_children(scope: Scope, meter: TreeMeter) -> None:
    processes = {process.pid: process for process in meter.descendants()}
    parents = {pid: state.parent_pid for pid, state in meter.states().items()}
    doomed = [
        process
        for pid, process in processes.items()
        if pid not in scope.pids_before and _is_alive(process)
    ]
    if not doomed:
        return
    helpers = {pid for pid, each in processes.items() if _is_helper(each, parents[pid])}
    spared = (scope.pids_before | _children_of_other_threads(scope)) - helpers
    doomed = [
        process
        for process in doomed
        if process.pid not in helpers and spared.isdisjoint(_lineage(process.pid, parents))
    ]
    pools = _abandon_pools({process.pid for process in doomed})
    end_processes(doomed)
    # Their memory must be back, and their SIGCHLD delivered, before the block ends.
    deadline = time.monotonic() + _DEATH_TIMEOUT_S
    while any(map(_is_alive, doomed)) and time.monotonic() < deadline:
        time.sleep(0.001)
    for inqueue, outqueue in pools:
        _unblock(inqueue, outqueue)


def _lineage(pid: int, parents: dict[int, int]) -> list[int]:
    lineage = [pid]
    while (parent := parents.get(lineage[-1])) in parents and parent not in lineage:
        lineage.append(parent)
    return lineage


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _is_helper(process: psutil.Process, parent_pid: int) -> bool:
    with suppress(psutil.Error):
        command = " ".join(process.cmdline())
        if parent_pid == os.getpid() and command != " ".join(psutil.Process().cmdline()):
            return any(sign in command for sign in _HELPER_SIGNS)
    return False


def _children_of_other_threads(scope: Scope) -> set[int]:
    """Empty on kernels that do not list a thread's children."""
    paths = [f"/proc/self/task/{thread_id}/children" for thread_id in scope.thread_ids_before]
    return {int(pid) for path in paths for pid in procfs.read(path).split()}


def _abandon_pools(pids: set[int]) -> list[tuple[Any, Any]]:
    """A Pool replaces killed workers, and its clean-up waits forever for locks that they held."""
    queues = []
    for package in ("multiprocessing", "multiprocess"):
        registry = getattr(sys.modules.get(f"{package}.util"), "_finalizer_registry", {})
        for finalizer in list(registry.values()):
            if getattr(finalizer._callback, "__name__", "") != "_terminate_pool":
                continue
            with suppress(AttributeError, TypeError, ValueError):
                _, inqueue, outqueue, workers, notifier, *threads, _ = finalizer._args
                if not pids.isdisjoint(getattr(worker, "pid", None) for worker in workers):
                    finalizer.cancel()
                    for thread in threads:
                        thread._state = "TERMINATE"
                    notifier.put(None)
                    queues.append((inqueue, outqueue))
    return queues


def _unblock(inqueue: Any, outqueue: Any) -> None:
    """Let the pool's threads see the end of their pipes, so that they finish."""
    inqueue._reader.close()
    outqueue._writer.close()
    with suppress(AttributeError, ValueError):  # no lock on Windows; or it was free
        outqueue._wlock.release()
