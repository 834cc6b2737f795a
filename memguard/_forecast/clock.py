"""The time that a forecast has, and what happens when it runs out."""

from __future__ import annotations

import math
import time

_LEAST_GRACE_S = 5  # shorter times say more about the machine than about the build


class Clock:
    """Trials that only refine a forecast end at the limit. Those that it needs may go on beyond,
    for as long as the first trial took: before that one, nothing was known of their cost."""

    def __init__(self, limit_s: float) -> None:
        self.limit_s = self.given_s = limit_s
        self._whole, self._part_count = self, 1
        self._started_at = time.monotonic()
        self._grace_s: float = _LEAST_GRACE_S

    def allow_for(self, first_trial_s: float) -> None:
        for clock in (self, self._whole):
            clock._grace_s = max(clock._grace_s, first_trial_s)

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._started_at

    @property
    def left_s(self) -> float:
        return self.limit_s - self.elapsed_s

    @property
    def left_if_needed_s(self) -> float:
        return self.left_s + self._grace_s

    def part(self, left_count: int, *, of: int) -> Clock:
        """For the next of so many series that are left, of so many in all."""
        part = Clock(max(self.left_s, 0) / left_count)
        part.given_s, part._whole, part._part_count = self.given_s, self, of
        part._grace_s = max(self.left_if_needed_s / left_count - part.limit_s, _LEAST_GRACE_S)
        return part

    def advice(self, needed_s: float) -> str:
        """Rounded up, so that it holds."""
        needed_s = max(needed_s * self._part_count, 1.5 * self.given_s)
        step_s = 10 if needed_s < 300 else 60
        return f"Raise time_limit (--time-limit) to {math.ceil(needed_s / step_s) * step_s}."
