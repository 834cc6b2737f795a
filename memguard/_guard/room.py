"""What adapters and retry loops ask of the guards around them."""

from __future__ import annotations

import math

from memguard._guard.delivery import raise_trip
from memguard._guard.scope import Scope, scopes_here
from memguard._guard.supervisor import supervisor
from memguard._host.release import release_memory


def room_bytes(wanted_bytes: float = math.inf) -> int | None:
    """What this thread may still take, or None if no guard with a gate is around it.

    It measures anew only if `wanted_bytes` is more than a small part of the last figure.
    """
    scopes = [scope for scope in scopes_here() if scope.is_gated]
    if not scopes:
        return None
    watch = supervisor()
    last_bytes = min(map(watch.line_bytes, scopes)) - watch.tree.used_bytes
    if wanted_bytes < last_bytes / 8:
        return last_bytes
    with watch.lock:
        used_bytes = watch.measure().used_bytes
        return min(map(watch.line_bytes, scopes)) - used_bytes


def require(size_bytes: int) -> None:
    """Stop the block here if a guard around it has tripped, or has no room for this much."""
    scopes = [scope for scope in scopes_here() if scope.is_stopping or scope.verdict]
    watch = supervisor()
    with watch.lock:
        watch.judge()
        if scopes and size_bytes and not pending_trip():
            lowest = min(reversed(scopes), key=watch.line_bytes)
            if watch.tree.used_bytes + size_bytes > watch.line_bytes(lowest):
                release_memory(collect=False)
                used_bytes = watch.measure().used_bytes
                if used_bytes + size_bytes > watch.line_bytes(lowest):
                    watch.trip(lowest, used_bytes, size_bytes)
    if scope := pending_trip():
        raise_trip(scope)


def pending_trip() -> Scope | None:
    """The outermost guard around this code that has tripped. No loop inside it may retry."""
    return next((scope for scope in scopes_here() if scope.verdict), None)
