"""Ends the children of a block that has tripped: its own, and the workers that hold the excess."""

from __future__ import annotations

import time

from memguard._guard import policy
from memguard._guard.children import ownership, pools
from memguard._guard.gauge import Gauge
from memguard._guard.scope import Scope
from memguard._host.descendants import Process
from memguard._host.tree import end_processes
from memguard._host.usage import private_bytes, process_usage

_DEATH_TIMEOUT_S = 2.0
_TOLERATED_UNCERTAINTY_SHARE = 0.25


def end_children(scope: Scope, gauge: Gauge) -> None:
    """Call it again while the trip lasts. Children of the block's clean-up count as workers."""
    stop = scope.stop
    if stop is None:
        return
    is_first = stop.workers_at_trip_bytes is None
    at_trip_bytes = stop.workers_at_trip_bytes = stop.workers_at_trip_bytes or {}
    is_over = gauge.tree.used_bytes >= gauge.threshold_bytes(scope)
    if gauge.tree.process_count == 1 or not (is_first or is_over):
        return
    processes = {process.pid: process for process in gauge.meter.descendants()}
    to_kill: list[Process] = []
    groups: dict[int, list[Process]] = {}
    for pid, origin in ownership.known(gauge.meter.states()).items():
        if pid in processes and is_first and scope.serial in origin.owned_by:
            to_kill.append(processes[pid])
        elif pid in processes and scope.serial in origin.serves:
            groups.setdefault(origin.group, []).append(processes[pid])
    needed_bytes = max(
        stop.verdict.used_bytes + stop.verdict.requested_bytes, gauge.tree.used_bytes
    )
    growth_bytes = needed_bytes - scope.usage.at_entry.used_bytes
    for group, workers in groups.items():
        used_bytes = {pid: process_usage(pid).used_bytes for pid in processes}
        held_bytes = _held_bytes(workers, used_bytes, scope)
        now = held_bytes, sum(used_bytes[worker.pid] for worker in workers)
        before = at_trip_bytes.setdefault(group, now if is_first else (0, 0))
        # Both must rise: the first also does when a reading finds pages that were copied earlier.
        since_trip_bytes = min(now[0] - before[0], now[1] - before[1])
        if policy.caused_the_growth(held_bytes, growth_bytes, since_trip_bytes):
            stop.ended_workers_bytes += held_bytes
            to_kill += workers
    _end([process for process in to_kill if process.is_alive()])


def _held_bytes(workers: list[Process], used_bytes: dict[int, int], scope: Scope) -> int:
    """What these workers add to the usage. The exact figure is slow, so bounds come first."""
    added_bytes = scope.usage.others_growth_bytes
    theirs_bytes = sum(used_bytes[worker.pid] for worker in workers)
    most_bytes = max(0, min(added_bytes, theirs_bytes))
    least_bytes = added_bytes - (sum(used_bytes.values()) - theirs_bytes)
    if most_bytes - least_bytes <= _TOLERATED_UNCERTAINTY_SHARE * most_bytes:
        return min(most_bytes, max(0, least_bytes))
    return min(most_bytes, sum(private_bytes(worker.pid) for worker in workers))


def _end(processes: list[Process]) -> None:
    queues = pools.abandon_pools({process.pid for process in processes}) if processes else []
    end_processes(processes)
    # Their memory must be back, and their SIGCHLD delivered, before the block ends.
    deadline = time.monotonic() + _DEATH_TIMEOUT_S
    while any(map(Process.is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.001)
    for inqueue, outqueue in queues:
        pools.unblock(inqueue, outqueue)
