"""One figure of one step, such as what it holds, in every trial and probe; and its forecast.

The trials give its trend. The probes show how much of it follows what a sample has too little
of: distinct items, heavy batches, and the longest record.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence

from memguard._forecast.model.evidence import Curve, Evidence, Probe
from memguard._forecast.model.laws import Faster, Point, Span, Trend, interpolated, noise_bytes

_CLEAR_BYTES = 3 * noise_bytes(is_exact=False)
_DISTINCT_FROM = 0.25  # of a figure's growth, saved when the records are copies of a few
_PADS_FROM = 2  # the other records' cost beside the longest, over their cost without it


class Figure:
    def __init__(
        self,
        evidence: Evidence,
        in_trials: Sequence[float],
        in_probes: Mapping[Probe, float],
        *,
        batch_count: float | None = None,  # the records in a batch, if a loop has shown it
        is_exact: bool = False,
        faster: Faster = "if_proven",
    ) -> None:
        self._evidence, self._probed = evidence, in_probes
        self._points = [
            Point(trial.byte_share, trial.record_share, size_bytes)
            for trial, size_bytes in zip(evidence.trials, in_trials, strict=True)
        ]
        self.top_bytes, top = in_trials[-1], evidence.trials[-1]
        self.follows_distinct = self._saved_bytes("repeated") > max(
            _DISTINCT_FROM * (self.top_bytes - in_trials[0]), _CLEAR_BYTES
        )
        distinct = evidence.distinct if self.follows_distinct else None
        self.trend = Trend(self._points, distinct, is_exact=is_exact, faster=faster)
        self.kind = self.trend.kind
        once, twice = (self.trend.at(n * top.byte_share, n * top.record_share) for n in (1, 2))
        self._level_bytes = min(max(2 * once.middle - twice.middle, 0), max(self.top_bytes, 0))
        self._heavier = _heavier_ratio(evidence.heavier_batches, batch_count)
        self._batch_extra = self._for_heaviest_batch()

    @property
    def is_padded(self) -> bool:
        """Whether the longest record sets the cost of all the others."""
        growing_bytes = self._usual_bytes("without_longest") - self._level_bytes
        without_bytes = max(self._probed.get("without_longest", math.inf), 0)
        return growing_bytes > _PADS_FROM * without_bytes + _CLEAR_BYTES

    def at(self, share: float) -> Span:
        spans = zip(self.trend.at(share), self._batch_extra, strict=True)
        low, middle, high = (own + extra for own, extra in spans)
        longer = self._evidence.longer_record
        if "without_longest" not in self._probed:
            return Span(low, middle, max(high * longer, high))
        own_share = self._saved_bytes("without_longest") / max(self.top_bytes, _CLEAR_BYTES)
        factor = 1 + min(max(own_share, 0), 1) * (longer - 1)
        if self.is_padded:
            return Span(low, middle * factor, high * factor)
        own_bytes = max(self.top_bytes, 0) * (factor - 1)
        return Span(low, middle + own_bytes, high + 2 * own_bytes)

    def as_one_batch(self, share: float) -> Span:
        """Larger samples hold heavier batches, which looks like a line but ends at the heaviest."""
        low, middle, high = self.at(share)
        middle = min(middle, max(self.top_bytes, 0) * self._heavier)
        return Span(min(low, middle, self.top_bytes), middle, high)

    def _usual_bytes(self, probe: Probe) -> float:
        """What an unchanged sample of as many records takes."""
        if probe not in self._probed:
            return 0
        curve = [(point.record_share, point.size_bytes) for point in self._points]
        return interpolated(curve, self._evidence.probes[probe].record_share)

    def _saved_bytes(self, probe: Probe) -> float:
        return self._usual_bytes(probe) - self._probed.get(probe, 0)

    def _for_heaviest_batch(self) -> Span:
        """A level may be one batch, whose cost follows its length, or a cost that none raises."""
        following_bytes = most_bytes = self._level_bytes
        if "shortened" in self._probed:
            probe = self._evidence.probes["shortened"]
            shares = [(point.record_share, point.byte_share) for point in self._points]
            cut = max(1 - probe.byte_share / interpolated(shares, probe.record_share), 0.1)
            growing_bytes = self._usual_bytes("shortened") - self._level_bytes
            following_bytes = self._saved_bytes("shortened") / cut - growing_bytes
            following_bytes = most_bytes = min(max(following_bytes, 0), self._level_bytes)
        else:
            following_bytes /= 2
        heaviest = max((ratio for _, ratio in self._evidence.heavier_batches), default=1)
        return Span(0, following_bytes * (self._heavier - 1), most_bytes * (heaviest - 1))


def _heavier_ratio(curve: Curve, batch_count: float | None) -> float:
    ratios = [ratio for _, ratio in curve] or [1]
    if not batch_count or len(curve) < 2:
        return statistics.median(ratios)
    logs = [(math.log(count), ratio) for count, ratio in curve]
    return min(max(interpolated(logs, math.log(batch_count)), min(ratios)), max(ratios))
