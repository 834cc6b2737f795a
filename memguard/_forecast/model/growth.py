"""The whole build's forecast: the highest of its steps, in a range that a backtest has widened."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from memguard._forecast.model.evidence import Evidence
from memguard._forecast.model.excess import shared_key_bytes
from memguard._forecast.model.fitting import SUPERLINEAR, Interval
from memguard._forecast.model.steps import StepForecast, step_forecasts, summed
from memguard._sizes import MIB

_FITTED_SPAN = 9  # trials under a ninth of the largest show start-up more than growth
_MIN_TRIALS = 4
# The uncertainty that remains with any sample, as a share of the growth: a constant part, and a
# part for each power of ten between the largest sample and the input. Buffers, hash tables and
# allocators grow in jumps.
_SPREAD, _SPREAD_A_DECADE = 0.09, 0.04
_RECORD_SPREAD = 1.5  # the relative spread of one record's cost, as when a filter drops some
_MIN_SPREAD_BYTES = 2 * MIB
_OWN_BYTES = 5 * MIB  # what a trial's hooks and their modules may have added
_SIGNIFICANT_BYTES = 4 * MIB  # a smaller growth is mostly noise
# Memory that Arrow, polars and DuckDB keep after it is freed. On the tuning builds it grew with the
# cube root of the input, and was up to three times that prediction.
_LINGERING_POWER, _LINGERING_SPREAD = 1 / 3, 3
_MAX_REUSED_BYTES = 64 * MIB  # glibc's highest threshold for trimming
# Without a scan, one unseen emoji can triple the cost of reading, and lengths are uncertain.
_UNSCANNED = Interval(0.7, 1, 3)


@dataclass(frozen=True)
class Growth:
    """Sizes are those of a trial's process, including its start-up."""

    evidence: Evidence
    steps: Sequence[StepForecast]
    # The relative error of the largest trial, predicted from smaller ones.
    backtest_miss: float | None

    def at(self, share: float) -> Interval:
        largest = self.evidence.trials[-1]
        intervals = [self._with_allocators(step, share) for step in self.steps]
        low, middle, high = map(max, zip(*intervals or [Interval(0, 0, 0)], strict=True))
        decades = max(math.log10(share / largest.byte_share), 0)
        record_count = max(largest.record_share * self.evidence.record_count, 1)
        by_chance = _RECORD_SPREAD / math.sqrt(record_count)
        # About 1 MiB of a trial may reuse freed memory.
        by_reuse = MIB / max(largest.peak_bytes, MIB)
        spread = math.hypot(_SPREAD + _SPREAD_A_DECADE * decades, by_chance, by_reuse)
        # Growth that was underpredicted may go on accelerating. If it was overpredicted, it has
        # usually levelled off.
        miss = self.backtest_miss or 0
        below = math.hypot(spread, max(miss, 0))
        above = math.hypot(spread, max(-miss, 0) * (1 + decades))
        margin = Interval(middle / (1 + below) - middle, 0, middle * above)
        low, middle, high = summed([Interval(low, middle, high), margin])
        high += self._shared_key_bytes * share * (largest.record_share < 1)
        factors = _UNSCANNED if self.evidence.has_unseen_extremes else Interval(1, 1, 1)
        min_bytes = largest.peak_bytes if share >= largest.byte_share else 0
        low, middle, high = (
            largest.base_bytes + max(each * factor, min_bytes)
            for each, factor in zip((low, middle, high), factors, strict=True)
        )
        return Interval(low - _OWN_BYTES, middle, high + _MIN_SPREAD_BYTES)

    @property
    def probed_bytes(self) -> float:
        """What the allocators and the shared keys add to the high figure."""
        by_step = (step.lingering_bytes + step.sparse_bytes for step in self.steps)
        return self._shared_key_bytes + max(by_step, default=0)

    @functools.cached_property
    def _shared_key_bytes(self) -> float:
        return shared_key_bytes(self.evidence)

    def _with_allocators(self, step: StepForecast, share: float) -> Interval:
        """Trials return freed memory at once, and have no huge pages. Real runs differ in both."""
        interval = step.peak(share)
        if not (probe := self.evidence.probes.get("default_allocator")):
            return interval
        times = max(share / probe.byte_share, 1)
        lingering_bytes = step.lingering_bytes * times**_LINGERING_POWER
        # More than any allocator keeps for reuse means fragmentation, which grows linearly.
        holes_bytes = (step.lingering_bytes - _MAX_REUSED_BYTES) * times
        high_bytes = max(_LINGERING_SPREAD * lingering_bytes, holes_bytes)
        lingering = Interval(0, lingering_bytes, high_bytes)
        # Huge pages under sparsely written arrays grow in proportion to the step.
        peak_bytes = step.peak(probe.byte_share).middle
        grown = max(interval.middle / max(peak_bytes, _SIGNIFICANT_BYTES), 1)
        sparse_bytes = max(step.sparse_bytes - MIB / 2, 0) * grown
        if step.retained_kind in SUPERLINEAR and step.sparse_bytes > _SIGNIFICANT_BYTES:
            # A superlinear table is mostly zeros, and so are the arrays that it is made from.
            default_bytes = peak_bytes + step.sparse_bytes
            ratio = default_bytes / max(step.resident(probe.byte_share).middle, _SIGNIFICANT_BYTES)
            scaled = (each * ratio for each in step.resident(share))
            return summed([Interval(*map(max, interval, scaled)), lingering])
        return summed([interval, lingering, Interval(0, 0, sparse_bytes)])


def forecast_growth(evidence: Evidence) -> Growth:
    largest, fitted = evidence.trials[-1], _largest_trials(evidence)
    smaller = [each for each in evidence.trials if each.record_share < 0.55 * largest.record_share]
    miss = None
    if len(smaller) >= 3:
        earlier = step_forecasts(_largest_trials(Evidence(smaller, {}, evidence.record_count)))
        predicted_bytes = max((step.peak(largest.byte_share).middle for step in earlier), default=0)
        miss = (predicted_bytes - largest.peak_bytes) / max(largest.peak_bytes, _SIGNIFICANT_BYTES)
    return Growth(fitted, step_forecasts(fitted), miss)


def _largest_trials(evidence: Evidence) -> Evidence:
    trials = evidence.trials
    count = sum(each.record_share * _FITTED_SPAN > trials[-1].record_share for each in trials)
    trials = trials[-max(count, _MIN_TRIALS) :]
    # Also drop trials that filled no batch, if enough others did.
    batch_share = max((step.batch_share or 0 for step in trials[-1].steps), default=0)
    filled = [each for each in trials if each.record_share > 0.95 * batch_share]
    return evidence._replace(trials=filled if len(filled) >= 3 else trials)
