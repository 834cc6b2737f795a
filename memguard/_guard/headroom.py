"""What adapters and retry loops ask of the guards around them."""

from __future__ import annotations

import math
import sys

from memguard._guard import delivery
from memguard._guard.block import uninterrupted
from memguard._guard.core import core
from memguard._guard.scope import Scope, scopes_here
from memguard._guard.watch import enforce, trip, verdict, watch
from memguard._host.release import release_memory


@uninterrupted
def headroom_bytes(wanted_bytes: float = math.inf) -> int | None:
    """What this thread may still take, or None if no guard with a gate would stop it.

    It measures anew only if `wanted_bytes` is more than a small part of the last figure.
    """
    scopes = [scope for scope in scopes_here() if scope.settings.is_gated and not scope.is_spilling]
    if not scopes:
        return None
    gauge = watch().gauge
    last_bytes = min(map(gauge.threshold_bytes, scopes)) - gauge.tree.used_bytes
    if wanted_bytes < last_bytes / 8:
        return last_bytes
    with watch().lock:
        used_bytes = gauge.read(scopes).used_bytes
        return min(map(gauge.threshold_bytes, scopes)) - used_bytes


@uninterrupted
def require(size_bytes: int) -> None:
    """Stop the block here if a guard around it has tripped, or has no headroom for this much."""
    scopes, gauge = scopes_here(), watch().gauge
    if not scopes:
        return
    stopping = [s for s in reversed(scopes) if s.settings.is_stopping and not s.is_spilling]
    with watch().lock:
        enforce(scopes, gauge)
        if stopping and size_bytes and not pending_trip():
            lowest = min(stopping, key=gauge.threshold_bytes)
            if gauge.tree.used_bytes + size_bytes > gauge.threshold_bytes(lowest):
                release_memory(collect=False)
                used_bytes = gauge.read(scopes).used_bytes
                if used_bytes + size_bytes > gauge.threshold_bytes(lowest):
                    trip(lowest, verdict(lowest, gauge, used_bytes, size_bytes))
        delivery.update()
    if (scope := pending_trip()) and scope.stop:
        core.wake()  # the poller follows the interrupt up, in case it is swallowed
        scope.stop.delivery.interrupt(scope.owner.block_stack(sys._getframe()))


def pending_trip() -> Scope | None:
    """The outermost guard around this code that has tripped. No loop inside it may retry."""
    return next((scope for scope in scopes_here() if scope.stop), None)
