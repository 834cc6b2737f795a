"""What one guard has measured."""

from __future__ import annotations

import time

from memguard._guard.event_log import EventLog
from memguard._host.tree import TreeUsage
from memguard._profile.timeline import Timeline
from memguard._spill.budget import Spilled


class Usage:
    """The memory usage of the process tree since a guard's entry."""

    def __init__(self, at_entry: TreeUsage, threshold_bytes: int, earlier: Spilled) -> None:
        self.at_entry = self.latest = self.at_peak = at_entry
        self.peak_bytes = self.peak_rss_bytes = 0
        self.unchecked_peak_bytes = 0  # the peak since the guard was last checked
        self.oom_is_imminent = False  # the kernel is about to kill the process
        self.timeline = Timeline()
        self.event_log = EventLog(at_entry, threshold_bytes)
        self.spilled = Spilled(earlier.folder)  # since the entry
        self._entry_disk_bytes = self._uncounted_disk_bytes = earlier.disk_only_bytes
        self._has_spilled_unasked = False
        self._started_at = time.monotonic()
        self._ended_at: float | None = None
        self.add(at_entry, 0)

    @property
    def seconds(self) -> float:
        return (self._ended_at or time.monotonic()) - self._started_at

    @property
    def others_growth_bytes(self) -> int:
        """How much more the descendants use than at entry."""
        return self.latest.others_bytes - self.at_entry.others_bytes

    @property
    def needed_bytes(self) -> int:
        """The peak that it would have had without spilling."""
        return max(self.peak_bytes, self.spilled.peak_need_bytes)

    def add(self, tree: TreeUsage, own_peak_bytes: int) -> None:
        """`own_peak_bytes` is the most that this process alone has used since the last reading."""
        least_others_bytes = min(tree.others_bytes, self.latest.others_bytes)
        highest_bytes = max(tree.used_bytes, own_peak_bytes + least_others_bytes)
        self.unchecked_peak_bytes = max(self.unchecked_peak_bytes, highest_bytes)
        self.peak_bytes = max(self.peak_bytes, highest_bytes)
        self.peak_rss_bytes = max(self.peak_rss_bytes, tree.rss_bytes)
        self.at_peak = tree if tree.used_bytes >= self.at_peak.used_bytes else self.at_peak
        self.latest = tree
        self.timeline.add(self.seconds, highest_bytes)

    def add_spilled(self, now: Spilled, *, is_asked_for: bool, is_stopped: bool) -> None:
        """What is spilled though this guard has not asked for it counts as used."""
        self._has_spilled_unasked |= bool(now.written_bytes) and not is_asked_for
        if self._has_spilled_unasked and not is_asked_for:
            need_bytes = now.peak_need_bytes - self._uncounted_disk_bytes
            self.unchecked_peak_bytes = max(self.unchecked_peak_bytes, need_bytes)
        if now.disk_only_bytes < self._uncounted_disk_bytes or is_asked_for:
            self._uncounted_disk_bytes = now.disk_only_bytes
        if is_stopped:  # the stop frees memory, which ends the failure that has caused it
            now = now._replace(failure=self.spilled.failure, error=self.spilled.error)
        if not (now.written_bytes or self.spilled.written_bytes):
            now = Spilled(now.folder, failure=now.failure, error=now.error)
        need_bytes = max(now.peak_need_bytes - self._entry_disk_bytes, 0)
        self.spilled = self.spilled.followed_by(now._replace(peak_need_bytes=need_bytes))

    def end(self) -> None:
        self._ended_at = self._ended_at or time.monotonic()
