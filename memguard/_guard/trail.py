"""Hands the trail's notes to the open guards: see _native/trail.c.

Python adds those that the core cannot make: of the children's use, and of lines where the core
cannot read stacks.
"""

from __future__ import annotations

import sys
from itertools import islice

from memguard._guard.core import core
from memguard._guard.edges import uninterrupted
from memguard._guard.scope import Scope, open_scopes
from memguard._host.tree import TreeUse
from memguard._profile import agent, frames, origins, snapshots
from memguard._sizes import MIB

_MOST_ACCOUNTS = 32  # each costs time at every reading; further guards report no lines
_NOTED_CHANGE_BYTES = MIB // 2

uninterrupted(snapshots.quick_snapshot)


class Trail:
    """For one thread at a time."""

    def __init__(self) -> None:
        self._path: list[str] = []
        self._own_bytes = self._others_bytes = 0  # as they were last noted from here

    def begin(self, scope: Scope) -> None:
        """Call it on the guard's own thread, before it opens."""
        if scope.owner.is_main:
            core.survey_with(snapshots.quick_snapshot)

    def share(self, tree: TreeUse) -> None:
        if sys.path and self._path != sys.path:
            self._path = list(sys.path)
            core.set_origins(origins.rules())
        text, scopes = core.take_notes(), list(islice(open_scopes.copy(), _MOST_ACCOUNTS))
        if not core.READS_STACKS:
            text = self._own_note(tree, scopes)
        if abs(tree.others_bytes - self._others_bytes) >= _NOTED_CHANGE_BYTES:
            self._others_bytes = tree.others_bytes
            own_bytes = tree.root_bytes + core.spilled_bytes()
            text += agent.encode_event("o", own_bytes, b"%d" % self._others_bytes)
        for scope in scopes if text else ():
            scope.usage.account.add(text)

    def _own_note(self, tree: TreeUse, scopes: list[Scope]) -> bytes:
        if not scopes or abs(tree.root_bytes - self._own_bytes) < _NOTED_CHANGE_BYTES:
            return b""
        self._own_bytes = tree.root_bytes
        details = agent.location_fields(frames.frame_of(scopes[-1].owner.thread_id))
        return agent.encode_event("w", tree.root_bytes, details)
