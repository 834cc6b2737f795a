"""Keeps the record that tells, after a death, what the guards saw last."""

from __future__ import annotations

import time

from memguard._guard.core import core
from memguard._guard.scope import Scope
from memguard._profile import frames
from memguard._profile.record import USED_OFFSET, RecordFile

_EVERY_S = 0.1
_QUICK_DISK_S = 0.0005


class Recorder:
    def __init__(self) -> None:
        self._file: RecordFile | None = None
        self._written_at = 0.0
        self._opening_cost_s = 0.0

    @property
    def is_quick(self) -> bool:
        """On a slow disk, only guards that last get a record."""
        return self._opening_cost_s < _QUICK_DISK_S

    def update(self, scope: Scope, used_bytes: int) -> None:
        started_at, is_new = time.monotonic(), self._file is None
        if not is_new and started_at - self._written_at < _EVERY_S:
            return
        place = frames.place_in_stack(frames.frame_of(scope.owner.thread_id))
        if self._file is None:
            self._file = RecordFile()
            self._file.open()
        self._file.write(used_bytes, scope.terms.budget.bytes, place and str(place))
        self._written_at = time.monotonic()
        if is_new:
            core.record_to(self._file.descriptor, USED_OFFSET)
            # A running figure, so that one slow moment does not count as a slow disk.
            took_s = min(self._written_at - started_at, 2 * _QUICK_DISK_S)
            self._opening_cost_s += (took_s - self._opening_cost_s) / 4

    def close(self, *, remove: bool) -> None:
        """Stop the watchdog first, which writes to the file too."""
        if self._file:
            self._file.close(remove=remove)
            self._file = None
