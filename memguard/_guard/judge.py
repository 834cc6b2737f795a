"""Takes a reading, and trips or warns each guard that is over its threshold."""

from __future__ import annotations

import warnings

from memguard._errors import MemguardWarning
from memguard._guard import message, policy
from memguard._guard.gauge import Gauge
from memguard._guard.scope import Scope, Verdict
from memguard._host.release import release_memory
from memguard._profile import frames


def judge(scopes: list[Scope], gauge: Gauge) -> None:
    """`scopes` are outermost first, and include the guards around each of them."""
    gauge.read(scopes)
    for scope in scopes:
        count, refused_bytes, used_bytes = scope.slot.refusals()
        if count and not scope.stop:
            scope.trip(verdict(scope, gauge, used_bytes, refused_bytes), is_refused=True)
    if _overruns(scopes, gauge):
        release_memory(collect=False)  # what allocators keep for reuse is no reason to trip
        used_bytes = gauge.read(scopes).used_bytes
        for scope in _overruns(scopes, gauge):
            is_over_now = used_bytes >= gauge.threshold_bytes(scope)
            found = verdict(scope, gauge, used_bytes if is_over_now else scope.usage.peak_bytes)
            if scope.terms.is_stopping:
                scope.trip(found)
            else:
                _warn(scope, found)
    for scope in scopes:
        scope.usage.unjudged_peak_bytes = 0
        if not scope.stop:
            scope.slot.answer(False)
        elif scope.stop.is_delivered and gauge.tree.used_bytes < gauge.threshold_bytes(scope):
            scope.stop = None  # the block is still open, and its user has made room
        else:
            scope.stop.is_desperate = gauge.is_death_near


def verdict(scope: Scope, gauge: Gauge, used_bytes: int, requested_bytes: int = 0) -> Verdict:
    reason = policy.reason(
        used_bytes + requested_bytes, scope.terms.threshold_bytes, gauge.system_threshold_bytes
    )
    place = frames.place_in_stack(frames.frame_of(scope.owner.thread_id))
    return Verdict(used_bytes, requested_bytes, reason, gauge.limit.headroom_source, place)


def _overruns(scopes: list[Scope], gauge: Gauge) -> list[Scope]:
    heeded = [scope for scope in scopes if scope.stop or not scope.was_warned]
    standings = [
        policy.Standing(
            scope.owner.thread_id,
            scope.owner.task,
            gauge.threshold_bytes(scope),
            scope.terms.budget.bytes,
            scope.usage.unjudged_peak_bytes,
            scope.terms.is_stopping,
            scope.stop is not None,
        )
        for scope in heeded
    ]
    return [heeded[index] for index in policy.overruns(standings, gauge.tree.used_bytes)]


def _warn(scope: Scope, found: Verdict) -> None:
    scope.was_warned = True
    place = found.place or scope.owner.place or frames.Place("memguard", 0)
    try:
        warnings.warn_explicit(message.headline(scope, found), MemguardWarning, *place)
    except MemguardWarning:  # the user has made it an error
        scope.trip(found)
