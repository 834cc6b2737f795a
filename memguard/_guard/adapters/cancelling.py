"""When an engine's query is to be cancelled."""

from __future__ import annotations

from memguard._guard import policy
from memguard._guard.delivery import tasks
from memguard._guard.scope import Scope


def is_cancel_due(scope: Scope) -> bool:
    """Once a block knows of its trip, its queries are clean-up. They finish, unless they grow."""
    stop = scope.stop
    if not stop or not scope.is_open or tasks.is_suspended(scope):
        return False
    was_told = stop.told_at is not None or scope.slot.refusals()[0] > 0
    growth_bytes = scope.usage.latest.root_bytes - stop.own_bytes
    return not was_told or policy.Situation(None, growth_bytes=growth_bytes).is_growing
