"""What one guard has measured."""

from __future__ import annotations

import time

from memguard._guard.account import Account
from memguard._host.tree import TreeUse
from memguard._profile.timeline import Timeline


class Usage:
    """The use of the process tree since a guard's entry."""

    def __init__(self, at_entry: TreeUse, threshold_bytes: int) -> None:
        self.at_entry = self.latest = at_entry
        self.peak_bytes = 0
        self.unjudged_peak_bytes = 0  # the peak since the guard was last judged
        self.oom_is_imminent = False  # the kernel is about to kill the process
        self.timeline = Timeline()
        self.account = Account(at_entry, threshold_bytes)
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

    def add(self, tree: TreeUse, own_peak_bytes: int) -> None:
        """`own_peak_bytes` is the most that this process alone has used since the last reading."""
        least_others_bytes = min(tree.others_bytes, self.latest.others_bytes)
        highest_bytes = max(tree.used_bytes, own_peak_bytes + least_others_bytes)
        self.unjudged_peak_bytes = max(self.unjudged_peak_bytes, highest_bytes)
        self.peak_bytes = max(self.peak_bytes, highest_bytes)
        self.latest = tree
        self.timeline.add(self.seconds, highest_bytes)

    def end(self) -> None:
        self._ended_at = self._ended_at or time.monotonic()
