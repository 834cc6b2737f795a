"""Hands the profiler's events to the open guards: see _native/events.c.

Python adds those that the core cannot make: of the children's memory usage, and of lines where the
core cannot read stacks.
"""

from __future__ import annotations

import sys
from itertools import islice

from memguard._guard.block import uninterrupted
from memguard._guard.core import core
from memguard._guard.scope import Scope, open_scopes
from memguard._host.tree import TreeUsage
from memguard._profile import frames, origins, snapshots
from memguard._profile.event_text import encode_event, location_fields
from memguard._sizes import MIB

_MOST_EVENT_LOGS = 32  # each costs time at every reading; further guards report no lines
_LOGGED_CHANGE_BYTES = MIB // 2

uninterrupted(snapshots.quick_snapshot)


class EventFeed:
    """For one thread at a time."""

    def __init__(self) -> None:
        self._path: list[str] = []
        self._own_bytes = self._others_bytes = 0  # as they were last logged from here

    def begin(self, scope: Scope) -> None:
        """Call it on the guard's own thread, before it opens."""
        if scope.owner.is_main:
            core.snapshot_with(snapshots.quick_snapshot)

    def share(self, tree: TreeUsage) -> None:
        if sys.path and self._path != sys.path:
            self._path = list(sys.path)
            core.set_origins(origins.rules())
        text, scopes = core.take_events(), list(islice(open_scopes.copy(), _MOST_EVENT_LOGS))
        if not core.READS_STACKS:
            text = self._own_event(tree, scopes)
        if abs(tree.others_bytes - self._others_bytes) >= _LOGGED_CHANGE_BYTES:
            self._others_bytes = tree.others_bytes
            own_bytes = tree.root_bytes + core.spilled_bytes()
            text += encode_event("o", own_bytes, b"%d" % self._others_bytes)
        for scope in scopes if text else ():
            scope.usage.event_log.add(text)

    def _own_event(self, tree: TreeUsage, scopes: list[Scope]) -> bytes:
        if not scopes or abs(tree.root_bytes - self._own_bytes) < _LOGGED_CHANGE_BYTES:
            return b""
        self._own_bytes = tree.root_bytes
        details = location_fields(frames.frame_of(scopes[-1].owner.thread_id))
        return encode_event("w", tree.root_bytes, details)
