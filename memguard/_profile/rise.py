"""Detects steady growth in a timeline, and decides when to warn. These are pure functions."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from memguard._sizes import MIB

Readings = Sequence[tuple[float, int]]  # seconds, and bytes in use

_PART_COUNT = 5  # so a leak per epoch shows after five, and loading a few files does not
_SHORTER_BY = 0.85  # each time window that is tried, relative to the one before
_LEAST_BYTES = 8 * MIB
_LEAST_GAIN, _MOST_GAIN = 0.35, 2.0  # of the mean gain; epochs fall unevenly into the parts
_SLOWING_BELOW = 0.6  # later gain over earlier gain; below this it slows, as a cache does
_LEAST_S = 1.0
WARNED_FROM_S = 8.0  # both of growth and of time left: loads are quick, and users need time to act
# Of the way to the budget. A job that fits looks like a leak until it ends, so this is late.
_WARNED_FROM_SHARE = 0.4
_ENDING_FROM_SHARE = 0.8  # of the run time; after a later peak there is only the exit


class Rise(NamedTuple):
    since_s: float
    seconds: float
    grown_bytes: int
    top_bytes: int  # the highest recent usage

    @property
    def bytes_per_s(self) -> float:
        return self.grown_bytes / self.seconds

    def seconds_until(self, limit_bytes: int) -> float:
        return max(limit_bytes - self.top_bytes, 0) / self.bytes_per_s


def steady_rise(readings: Readings, least_s: float = _LEAST_S) -> Rise | None:
    """The longest time window, up to the last reading, in which the usage rose at an even rate."""
    times_s, usages_bytes = [each[0] for each in readings], [each[1] for each in readings]
    seconds = times_s[-1] - times_s[0] if readings else 0.0
    while seconds >= least_s:
        since_s = times_s[-1] - seconds
        starts = [
            bisect_left(times_s, since_s + seconds * n / _PART_COUNT) for n in range(_PART_COUNT)
        ]
        parts = [usages_bytes[start:end] for start, end in pairwise([*starts, len(readings)])]
        # The minima rule out a sawtooth, and the maxima a rise that has ended.
        if all(parts) and all(_gains_evenly([*map(pick, parts)]) for pick in (min, max)):
            gained_bytes = max(parts[-1]) - max(parts[0])
            grown_bytes = gained_bytes * _PART_COUNT // (_PART_COUNT - 1)
            return Rise(since_s, seconds, grown_bytes, max(parts[-1]))
        seconds *= _SHORTER_BY
    return None


def _gains_evenly(usages_bytes: list[int]) -> bool:
    gains = [later - earlier for earlier, later in pairwise(usages_bytes)]
    mean = sum(gains) / len(gains)
    is_even = all(_LEAST_GAIN * mean <= gain <= _MOST_GAIN * mean for gain in gains)
    is_slowing = sum(gains[-2:]) < _SLOWING_BELOW * sum(gains[:2])
    return sum(gains) >= _LEAST_BYTES and is_even and not is_slowing


def alarming_rise(readings: Readings, limit_bytes: int) -> Rise | None:
    rise = steady_rise(readings, WARNED_FROM_S)
    if rise is None or rise.top_bytes < max(used_bytes for _, used_bytes in readings):
        return None  # the job has been higher, and come down
    way_bytes = rise.grown_bytes + limit_bytes - rise.top_bytes
    is_due = rise.grown_bytes >= _WARNED_FROM_SHARE * way_bytes
    return rise if is_due and rise.seconds_until(limit_bytes) >= WARNED_FROM_S else None


def rise_at_end(readings: Readings) -> Rise | None:
    """The rise at the end of a finished run, if it lasted half of the run or more."""
    peak_bytes = max((used_bytes for _, used_bytes in readings), default=0)
    highs = [at for at, each in enumerate(readings) if each[1] >= 0.97 * peak_bytes]
    if not highs or readings[highs[-1]][0] < _ENDING_FROM_SHARE * readings[-1][0]:
        return None
    return steady_rise(readings[: highs[-1] + 1], max(readings[-1][0] / 2, _LEAST_S))
