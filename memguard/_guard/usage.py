"""What one guard has measured."""

from __future__ import annotations

import time
from array import array

from memguard._host.tree import TreeUse

_MOST_READINGS = 512


class Timeline:
    """Readings over time. When full it merges neighbours and keeps the higher, so peaks stay."""

    def __init__(self) -> None:
        # Not objects: each would pin a megabyte of the block's freed memory in Python's allocator.
        self._times_s, self._uses_bytes = array("d"), array("q")
        self._step_s = 0.0
        self._step_ends_s = 0.0

    @property
    def readings(self) -> list[tuple[float, int]]:
        return list(zip(self._times_s, self._uses_bytes, strict=False))

    def add(self, elapsed_s: float, used_bytes: int) -> None:
        if len(self._times_s) > 1 and elapsed_s < self._step_ends_s:
            if used_bytes > self._uses_bytes[-1]:
                self._times_s[-1], self._uses_bytes[-1] = elapsed_s, used_bytes
            return
        if len(self._times_s) >= _MOST_READINGS:
            readings = self.readings
            pairs = zip(readings[1::2], readings[2::2], strict=False)
            merged = [max(pair, key=lambda reading: reading[1]) for pair in pairs]
            times_s, uses_bytes = zip(readings[0], *merged, readings[-1], strict=True)
            self._times_s, self._uses_bytes = array("d", times_s), array("q", uses_bytes)
            self._step_s = elapsed_s / len(times_s)
        self._times_s.append(elapsed_s)
        self._uses_bytes.append(used_bytes)
        self._step_ends_s = elapsed_s + self._step_s


class Usage:
    """The use of the process tree since a guard's entry."""

    def __init__(self, at_entry: TreeUse) -> None:
        self.at_entry = self.latest = at_entry
        self.peak_bytes = 0
        self.unjudged_peak_bytes = 0  # the peak since the guard was last judged
        self.timeline = Timeline()
        self._started_at = time.monotonic()
        self._ended_at: float | None = None
        self.add(at_entry, 0)

    @property
    def seconds(self) -> float:
        return (self._ended_at or time.monotonic()) - self._started_at

    def add(self, tree: TreeUse, own_peak_bytes: int) -> None:
        """`own_peak_bytes` is the most that this process alone has used since the last reading."""
        least_others_bytes = min(others_bytes(tree), others_bytes(self.latest))
        highest_bytes = max(tree.used_bytes, own_peak_bytes + least_others_bytes)
        self.unjudged_peak_bytes = max(self.unjudged_peak_bytes, highest_bytes)
        self.peak_bytes = max(self.peak_bytes, highest_bytes)
        self.latest = tree
        self.timeline.add(self.seconds, highest_bytes)

    def end(self) -> None:
        self._ended_at = self._ended_at or time.monotonic()


def others_bytes(tree: TreeUse) -> int:
    """What the descendants add to this process's own use."""
    return tree.used_bytes - tree.root_bytes
