"""Reaches an asyncio task that is suspended inside its block, by cancelling it."""

from __future__ import annotations

import sys
import time
from contextlib import suppress

from memguard._guard import policy
from memguard._guard.scope import Scope, Stop


def is_suspended(scope: Scope) -> bool:
    task = scope.owner.task
    if task is None or task.done():
        return False
    return sys.modules["asyncio"].current_task(task.get_loop()) is not task


def offer(scope: Scope) -> None:
    """To a running task too: one that awaits in a tight loop may never be seen suspended."""
    task, stop = scope.owner.task, scope.stop
    if task and stop and not (task.done() or stop.is_cancel_queued) and _is_due(scope, stop):
        stop.is_cancel_queued = True
        with suppress(RuntimeError):  # the loop has closed
            task.get_loop().call_soon_threadsafe(_cancel, scope, stop)


def _is_due(scope: Scope, stop: Stop) -> bool:
    """A task that has had a trip, a refusal or a cancel may be awaiting its clean-up."""
    situation = policy.Situation(
        seconds_since_told=stop.told_at and time.monotonic() - stop.told_at,
        growth_bytes=scope.usage.latest.root_bytes - stop.own_bytes,
        is_cleaning_up=stop.told_at is not None,
    )
    return policy.moment(situation) is policy.Moment.NOW


def _cancel(scope: Scope, stop: Stop) -> None:
    """Runs in the task's loop."""
    stop.is_cancel_queued = False
    if scope.is_open and _is_due(scope, stop):
        stop.cancel_count += 1
        scope.note_trip_raised()
        scope.owner.task.cancel()
