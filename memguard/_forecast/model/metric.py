"""One quantity of one step, such as its live bytes, in every trial and probe, and its forecast.

The trials give its trend. The probes show how much of it depends on what a sample has too little
of: distinct items, heavy batches and the longest record.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from memguard._forecast.model.evidence import Evidence, Probe
from memguard._forecast.model.fitting import (
    Interval,
    Point,
    Superlinear,
    Trend,
    interpolated,
    noise_bytes,
)

_SIGNIFICANT_BYTES = 3 * noise_bytes(is_exact=False)
_MIN_DISTINCT_SHARE = 0.25  # the share of the growth that repeated records must save
_PADDING_RATIO = 2  # how much the longest record must raise the others' cost to count as padding


class Metric:
    def __init__(
        self,
        evidence: Evidence,
        in_trials: Sequence[float],
        in_probes: Mapping[Probe, float],
        *,
        is_exact: bool = False,
        superlinear: Superlinear = "if_proven",
    ) -> None:
        self._evidence, self._probed = evidence, in_probes
        self._points = [
            Point(trial.byte_share, trial.record_share, size_bytes)
            for trial, size_bytes in zip(evidence.trials, in_trials, strict=True)
        ]
        self.largest_bytes, largest = in_trials[-1], evidence.trials[-1]
        saved_bytes = self._usual_bytes("repeated") - in_probes.get("repeated", 0)
        grown_bytes = self.largest_bytes - in_trials[0]
        threshold_bytes = max(_MIN_DISTINCT_SHARE * grown_bytes, _SIGNIFICANT_BYTES)
        self.follows_distinct = saved_bytes > threshold_bytes
        distinct = evidence.distinct if self.follows_distinct else None
        count = max(largest.record_share * evidence.record_count, 1)
        self.trend = Trend(
            self._points, distinct, count, is_exact=is_exact, superlinear=superlinear
        )
        self.kind = self.trend.kind
        once = self.trend.at(largest.byte_share, largest.record_share).middle
        twice = self.trend.at(2 * largest.byte_share, 2 * largest.record_share).middle
        self._constant_bytes = min(max(2 * once - twice, 0), max(self.largest_bytes, 0))

    def follows_longest(self, times: float) -> bool:
        """Whether the longest record raises the cost of all the others by this factor."""
        growing_bytes = self._usual_bytes("without_longest") - self._constant_bytes
        without_bytes = max(self._probed.get("without_longest", math.inf), 0)
        return growing_bytes > times * without_bytes + _SIGNIFICANT_BYTES

    def at(self, share: float) -> Interval:
        """The constant part may be one record or one batch, so scale it to the heaviest."""
        (low, middle, high), evidence = self.trend.at(share), self._evidence
        if self.follows_longest(_PADDING_RATIO):
            return Interval(low, middle * evidence.longer_record, high * evidence.longer_record)
        heaviest = max([evidence.longer_record, *(ratio for _, ratio in evidence.heavier_batches)])
        return Interval(low, middle, high + self._constant_bytes * (heaviest - 1))

    def _usual_bytes(self, probe: Probe) -> float:
        """What a normal sample of the probe's size takes."""
        if probe not in self._probed:
            return 0
        measurement = self._evidence.probes[probe]
        return min(
            interpolated([(point[axis], point.size_bytes) for point in self._points], share)
            for axis, share in enumerate(measurement[:2])
        )
