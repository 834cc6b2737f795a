"""Reads the process tree's memory usage and the system's limit, and gives both to the C core."""

from __future__ import annotations

import array
import os
import time

from memguard._guard.children.forks import Forks
from memguard._guard.core import core
from memguard._guard.event_feed import EventFeed
from memguard._guard.scope import Scope, open_scopes
from memguard._guard.spilling import Spilling, is_working_for
from memguard._host.limits import Limit, detect_limit
from memguard._host.tree import TreeMeter, TreeUsage
from memguard._spill.budget import HEADROOM_WHILE_SPILLING_BYTES
from memguard._spill.library import UNLIMITED_BYTES

_LIMIT_KEPT_S = 0.005  # reading the limit is slow, and other programs' memory usage changes slowly


class Gauge:
    """For one thread at a time."""

    def __init__(self) -> None:
        self.meter = TreeMeter(os.getpid())
        self._forks = Forks(self.meter)
        self.events = EventFeed()
        self.spilling = Spilling()
        self.tree = TreeUsage(0, 0)
        self.limit = Limit(0, "", 0)
        self.system_threshold_bytes = 0  # where the machine or cgroup is about to run out
        self._fatal_bytes = 0  # where the kernel must kill
        self._limit_read_at = 0.0

    def read(self, scopes: list[Scope]) -> TreeUsage:
        """Measure, and add the reading to these guards. Without any, the limit is read anew."""
        thresholds = map(self.threshold_bytes, scopes)
        self._forks.before_reading()
        self.tree = tree = self.meter.read(min(thresholds, default=None))
        # What was free a moment ago is not trusted for a trip: a child may have ended since.
        is_near = tree.used_bytes >= self.system_threshold_bytes
        if not scopes or is_near or time.monotonic() - self._limit_read_at > _LIMIT_KEPT_S:
            self.limit = detect_limit(used_bytes=tree.used_bytes)
            headroom_bytes = self.limit.headroom_bytes - self.limit.deficit_bytes
            self.system_threshold_bytes = max(tree.used_bytes + headroom_bytes, 0)
            self._fatal_bytes = min(tree.used_bytes + self.limit.fatal_bytes, UNLIMITED_BYTES)
            self._limit_read_at = time.monotonic()
        pids = array.array("i", self.meter.states()).tobytes()
        core.publish(tree.others_bytes, self.system_threshold_bytes, self._fatal_bytes, pids)
        self.events.share(tree)
        spilled = self.spilling.read(self.meter, self.system_threshold_bytes)
        # Each figure is given once, so every guard gets it.
        for scope in list(open_scopes) if spilled.has_news else scopes:
            is_stopped = scope.stop is not None
            scope.usage.add_spilled(spilled, is_asked_for=scope.is_spilling, is_stopped=is_stopped)
        if self.spilling.is_asked_for:
            self.tree = tree = tree._replace(
                used_bytes=tree.used_bytes + spilled.cached_bytes,
                root_bytes=tree.root_bytes + spilled.cached_bytes,
            )
        for scope in scopes:
            scope.usage.add(tree, scope.native.take_peak())
            # Halfway from the system's threshold to where the kernel must kill.
            is_imminent = 2 * tree.used_bytes > self.system_threshold_bytes + self._fatal_bytes
            scope.usage.oom_is_imminent = is_imminent
        return tree

    def threshold_bytes(self, scope: Scope) -> int:
        return min(scope.settings.threshold_bytes, self.system_threshold_bytes)

    def planned_bytes(self, scope: Scope) -> int:
        """The memory usage by which the guard must have been read again."""
        return self.threshold_bytes(scope) + HEADROOM_WHILE_SPILLING_BYTES * is_working_for(scope)

    def allow_forks(self) -> None:
        gated = (s for s in open_scopes if s.settings.is_gated and not s.is_spilling)
        self._forks.allow({s: self.threshold_bytes(s) - self.tree.used_bytes for s in gated})

    def update_spilling(self) -> None:
        self.spilling.update(self.meter, self.system_threshold_bytes)
