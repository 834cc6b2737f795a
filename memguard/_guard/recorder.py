"""Keeps the record that tells, after a death, what the guards saw last."""

from __future__ import annotations

import json
import time

from memguard._guard import reporting
from memguard._guard.core import core
from memguard._guard.scope import Scope
from memguard._profile import frames
from memguard._profile.record import LOCATION_OFFSET, LOCATION_WIDTH, USED_OFFSET, RecordFile
from memguard._profile.report import Report
from memguard._sizes import MIB

_EVERY_S = 0.1
_QUICK_DISK_S = 0.0005
_NEW_REPORT_FROM_BYTES = 8 * MIB
# Making a report holds the GIL. Time that is not spent on one is saved up, to a limit.
_PAUSE_OVER_REPORT_COST, _MOST_SAVED_S = 400, 2.0
# A process that grows fast is the one that dies, so such growth is reported whatever it costs.
_URGENT_GROWTH_SHARE, _LEAST_URGENT_GROWTH_BYTES = 0.5, 32 * MIB


class Recorder:
    """One for the process, used under the watch's lock."""

    def __init__(self) -> None:
        self._file: RecordFile | None = None
        self._written_at = 0.0
        self._opening_cost_s = 0.0
        self._report = ""  # as JSON
        self._reported = (0, 0)  # the usage and the count of snapshots when it was made
        self._next_report_at = 0.0
        self.urgent_from_bytes = 0  # the memory usage at which `update` should be called at once

    @property
    def is_quick(self) -> bool:
        """On a slow disk, only guards that last get a record."""
        return self._opening_cost_s < _QUICK_DISK_S

    def update(self, scope: Scope, used_bytes: int) -> None:
        started_at, is_new = time.monotonic(), self._file is None
        is_urgent = used_bytes >= self.urgent_from_bytes
        if not (is_new or is_urgent) and started_at - self._written_at < _EVERY_S:
            return
        location = frames.location_in_stack(frames.frame_of(scope.owner.thread_id))
        if self._file is None:
            self._file = RecordFile()
            self._file.open()
            empty = Report(used_bytes, baseline=used_bytes, budget=scope.settings.budget.bytes)
            self._report, self._reported = json.dumps(empty.to_dict()), (used_bytes, 0)
        elif started_at >= self._next_report_at or is_urgent:
            self._renew_report(scope, used_bytes)
        if is_new or is_urgent:
            growth_bytes = max(int(_URGENT_GROWTH_SHARE * used_bytes), _LEAST_URGENT_GROWTH_BYTES)
            self.urgent_from_bytes = used_bytes + growth_bytes
        self._file.write(
            used_bytes, scope.settings.budget.bytes, location and str(location), self._report
        )
        self._written_at = time.monotonic()
        if is_new:
            core.record_to(self._file.descriptor, USED_OFFSET, LOCATION_OFFSET, LOCATION_WIDTH)
            # A running figure, so that one slow moment does not count as a slow disk.
            took_s = min(self._written_at - started_at, 2 * _QUICK_DISK_S)
            self._opening_cost_s += (took_s - self._opening_cost_s) / 4

    def _renew_report(self, scope: Scope, used_bytes: int) -> None:
        snapshot_count, started_s = scope.usage.event_log.snapshot_count, time.thread_time()
        has_moved = abs(used_bytes - self._reported[0]) >= _NEW_REPORT_FROM_BYTES
        if has_moved or snapshot_count != self._reported[1]:
            self._report = json.dumps(reporting.at_present(scope.settings, scope.usage).to_dict())
            self._reported = (used_bytes, snapshot_count)
            pause_s = _PAUSE_OVER_REPORT_COST * (time.thread_time() - started_s)
            now = time.monotonic()
            saved_s = min(max(now - self._next_report_at, 0), _MOST_SAVED_S)
            self._next_report_at = now - saved_s + pause_s

    def close(self, *, remove: bool) -> None:
        """The watchdog writes to the file too, so stop that first."""
        if self._file:
            self._file.close(remove=remove)
            self._file = None
