"""Forecasts each step of a build: what is resident at its end, and its transient peak on top.

Resident memory has two parts. *Live* bytes are allocated and not yet freed, and are exact however
small the sample. *Overhead* is the rest: freed memory that allocators keep, and the memory of
allocators that report no counts.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from memguard._forecast.model.evidence import Evidence, Measurement, Step
from memguard._forecast.model.fitting import (
    SUPERLINEAR,
    Interval,
    Kind,
    Superlinear,
    interpolated,
    noise_bytes,
)
from memguard._forecast.model.metric import Metric
from memguard._sizes import MIB

Predictor = Callable[[float], Interval]  # of a share of the input
Row = Sequence[float]  # one quantity in each trial, and then in each probe

_LARGEST_BUFFER_BYTES = 48 * MIB  # NumPy writes through 16 MiB, and Parquet buffers row groups
_PLATEAU_CHANCE = 0.8  # how often less overhead than that levelled off in the tuning builds
_STRAIGHT_WITHIN = 0.06  # a deviation below this share is linear; from twice that, it is not
# A worker starts, fills its queue and copies inherited pages. How far it gets in a short trial is a
# matter of chance.
_SETTLING_BYTES = 8 * MIB
_FEW_ITERATIONS = 2  # a loop with no more than these has not shown what a full batch costs
# A trial's heap has about this much free, so smaller temporary values add nothing resident. With
# superlinear growth, those few bytes can be much of the whole input's peak.
_REUSED_BYTES = 2 * MIB
# This is high because the sample without the longest record also lacks the widest character.
_CERTAIN_PADDING_RATIO = 5
_LARGE_SHARE = 0.25  # a quantity below this share of a trial's peak gets no finding


class StepForecast(NamedTuple):
    step: Step  # in the largest trial
    peak: Predictor
    resident: Predictor  # at its end
    retained_kind: Kind  # how the memory that it retains grows
    transient_kind: Kind  # how its transient memory grows
    is_padded: bool
    follows_distinct: bool
    is_unfilled: bool
    # What the default allocator settings added to its peak: memory that outlasts the step, and
    # memory that is resident only during it.
    lingering_bytes: float
    sparse_bytes: float


def step_forecasts(evidence: Evidence) -> list[StepForecast]:
    return list(_StepWalker(evidence).forecasts())


def summed(intervals: Sequence[Interval]) -> Interval:
    """Add intervals, assuming that their errors are independent."""
    middle = sum(interval.middle for interval in intervals)
    below = math.hypot(*(interval.middle - interval.low for interval in intervals))
    above = math.hypot(*(interval.high - interval.middle for interval in intervals))
    return Interval(middle - below, middle, middle + above)


class _Total:
    """A running total of live bytes or of overhead.

    It is fitted as one sum, so that the noise of single steps cancels. A step is fitted separately
    only if the sum would hide its kind of growth.
    """

    def __init__(self, count: int, *, is_exact: bool) -> None:
        self.is_exact = is_exact
        self.row: Row = [0.0] * count
        self.rest: Row = self.row  # the total without the separately fitted parts
        self.parts: list[Predictor] = []


class _StepWalker:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._last = evidence, len(evidence.trials) - 1
        self._largest = evidence.trials[-1]
        self._keys = set.intersection(*({s.key for s in each.steps} for each in evidence.trials))
        self._probes = [
            name
            for name, probe in evidence.probes.items()
            if self._keys <= {step.key for step in probe.steps}
        ]
        self._measurements = [*evidence.trials, *(evidence.probes[name] for name in self._probes)]
        self._live = _Total(len(self._measurements), is_exact=True)
        self._overhead = _Total(len(self._measurements), is_exact=False)
        self._max_live_bytes = 0.0

    def forecasts(self) -> Iterator[StepForecast]:
        last, before = self._last, self._live.row
        resident = overhead = _sum_of([])
        large_bytes = _LARGE_SHARE * max(step.peak_bytes for step in self._largest.steps)
        for steps in zip(*map(self._common_steps, self._measurements), strict=True):
            step, peaks = steps[last], [each.peak_bytes for each in steps]
            after = [each.resident_bytes for each in steps]
            live = [each.live_bytes for each in steps]
            retained, live_retained = _minus(after, before), _minus(live, self._live.row)
            is_rising = retained[last] >= 0
            transient = _minus(peaks, after if is_rising else before)
            is_visible = self._is_significant(retained) or self._is_significant(transient)
            if not is_visible and not self._is_significant(live_retained, is_exact=True):
                continue
            is_unfilled = self._is_unfilled(steps)
            metrics = [
                self._add(total, row, step, is_unfilled=is_unfilled)
                for total, row in ((self._live, live), (self._overhead, _minus(after, live)))
            ]
            resident_before, overhead_before = resident, overhead
            live_total, overhead = self._live_at_end(), self._overhead_at_end(step)
            resident = _sum_of([live_total, overhead])
            # The transient memory lies on top of this, in the forecast and in the trials.
            floor, floors = resident if is_rising else resident_before, after
            # How much of a freed value the heap keeps is chance. Fitted apart from the rest of that
            # value, both parts would take the noise for growth, though it cancels in their sum.
            leftover = _minus(retained, live_retained)
            if is_rising and step.is_counted and 0 < leftover[last] < transient[last]:
                floor, floors = _sum_of([live_total, overhead_before]), _minus(after, leftover)
                transient = _minus(peaks, floors)
            # A superlinear result is usually made from superlinear temporary values.
            is_steep = metrics[0].kind in SUPERLINEAR
            transient_metric, extra = self._transient(transient, step, is_steep, is_unfilled)
            if step.late_peak_bytes is not None and step.late_peak_bytes < step.peak_bytes:
                late = _minus([each.late_peak_bytes or 0 for each in steps], floors)
                extra = _highest(extra, self._metric(late).at)
            peak = _highest(_sum_of([floor, _at_least_zero(extra)]), resident)
            may_hide_a_copy = 0 < retained[last] < transient[last] + _REUSED_BYTES * is_steep
            if may_hide_a_copy and step.iterations is None:
                peak = _allowing_for_a_copy(peak, resident, resident_before)
            retained_kind = max(metrics, key=lambda metric: metric.at(1).middle).kind
            large = [m for m in (*metrics, transient_metric) if m.largest_bytes > large_bytes]
            yield StepForecast(
                *(step, peak, resident, retained_kind, transient_metric.kind),
                is_padded=any(each.follows_longest(_CERTAIN_PADDING_RATIO) for each in large),
                follows_distinct=any(each.follows_distinct for each in large),
                is_unfilled=is_unfilled,
                lingering_bytes=self._allocator_excess(peaks, after),
                sparse_bytes=self._allocator_excess(transient, _minus(peaks, after)),
            )
            before = after

    def _transient(
        self, row: Row, step: Step, is_steep: bool, is_unfilled: bool
    ) -> tuple[Metric, Predictor]:
        metric = self._metric(row, superlinear="if_it_fits" if is_steep else "if_proven")
        if is_unfilled:
            return metric, self._unfilled(metric, step)
        settling_bytes = _SETTLING_BYTES * self._evidence.worker_count
        if is_steep or not 0 < self._grown_bytes(row) < settling_bytes:
            return metric, metric.at
        linear = self._metric(row, superlinear="never").at
        likely = self._may_plateau(linear, row, _PLATEAU_CHANCE, self._nonlinearity(row))

        def at(share: float) -> Interval:
            low, middle, high = likely(share)
            return Interval(low, middle, max(high, metric.at(share).high))

        return metric, at

    def _common_steps(self, measurement: Measurement) -> Iterator[Step]:
        """The steps that all trials have. Any other, as in a branch, is merged into the next."""
        peak_bytes = -math.inf
        for step in measurement.steps:
            peak_bytes = max(peak_bytes, step.peak_bytes)
            if step.key in self._keys:
                yield step._replace(peak_bytes=int(peak_bytes))
                peak_bytes = -math.inf

    def _add(self, total: _Total, row: Row, step: Step, *, is_unfilled: bool) -> Metric:
        """Advance a total to the end of a step, and return what the step added or freed."""
        retained, total.row = _minus(row, total.row), row
        is_rising = retained[self._last] >= 0
        change = retained if is_rising else _negated(retained)
        metric = self._metric(change, is_exact=total.is_exact)
        if metric.kind in SUPERLINEAR:
            total.parts.append(metric.at if is_rising else _taken_away(metric.at))
        elif is_rising and (is_unfilled or self._has_few_iterations(step)):
            total.parts.append(self._retained_by_short_loop(metric, step, is_unfilled))
        else:
            total.rest = _minus(total.rest, _negated(retained))
        return metric

    def _live_at_end(self) -> Predictor:
        """Superlinear steps were split off by their exact counts, so the rest is at most linear."""
        rest = self._metric(self._live.rest, is_exact=True, superlinear="never")
        return _sum_of([rest.at, *self._live.parts])

    def _overhead_at_end(self, step: Step) -> Predictor:
        live, overhead = self._live, self._overhead
        self._max_live_bytes = max(self._max_live_bytes, step.live_bytes)
        overhead_bytes = self._grown_bytes(overhead.rest)
        if overhead_bytes < 0:  # allocated pages that were never written
            is_sparse = -overhead_bytes > self._grown_bytes(live.row) / 5
            is_resident = is_sparse and self._evidence.has_huge_pages
            row = _negated(overhead.rest)
            predictor = _taken_away(self._may_plateau(self._metric(row).at, row, is_resident))
        else:
            predictor = self._metric(overhead.rest).at
            # Overhead that earlier live bytes explain grows as they did. Only more may plateau.
            if step.is_counted and overhead_bytes > self._max_live_bytes - step.live_bytes:
                uncertainty = self._nonlinearity(overhead.rest)
                predictor = self._may_plateau(
                    predictor, overhead.rest, _PLATEAU_CHANCE, uncertainty
                )
        return _sum_of([predictor, *overhead.parts])

    def _grown_bytes(self, row: Row) -> float:
        return row[self._last] - row[0]

    def _is_significant(self, row: Row, is_exact: bool = False) -> bool:
        sigmas = 3 if is_exact else 1.5
        return max(map(abs, row[: self._last + 1])) > sigmas * noise_bytes(is_exact)

    def _is_unfilled(self, steps: Sequence[Step]) -> bool:
        """Whether the step works in batches, and no sample held more than two."""
        step = steps[self._last]
        if step.iterations and step.iterations > _FEW_ITERATIONS:
            return False
        has_large_batches = _FEW_ITERATIONS * (step.batch_share or 0) > self._largest.record_share
        return has_large_batches or step.iterations != steps[0].iterations

    def _has_few_iterations(self, step: Step) -> bool:
        """The loop that opens the sample is excluded: it goes over files, whose number is fixed."""
        is_first = step.key == self._largest.steps[0].key
        return 0 < (step.iterations or 0) <= _FEW_ITERATIONS and not is_first

    def _metric(
        self, row: Row, *, is_exact: bool = False, superlinear: Superlinear = "if_proven"
    ) -> Metric:
        probed = dict(zip(self._probes, row[self._last + 1 :], strict=True))
        in_trials = row[: self._last + 1]
        return Metric(self._evidence, in_trials, probed, is_exact=is_exact, superlinear=superlinear)

    def _unfilled(self, metric: Metric, step: Step) -> Predictor:
        """The step should level off once a batch is full, but no trial has shown that."""
        full_share = max(step.batch_share or 0, self._largest.record_share / _FEW_ITERATIONS)
        heavier = self._evidence.heavier_batches[-1][1] if self._evidence.heavier_batches else 1

        def at(share: float) -> Interval:
            likely_share = min(share, full_share * heavier) if step.batch_share else share
            low, middle = metric.at(min(share, full_share)).low, metric.at(likely_share).middle
            return Interval(low, middle, metric.at(share).high)

        return at

    def _retained_by_short_loop(self, metric: Metric, step: Step, is_unfilled: bool) -> Predictor:
        """A short loop may retain only its last batch, or as much again in every iteration."""
        least = self._unfilled(metric, step) if is_unfilled else metric.at
        largest_share = self._largest.record_share

        def at(share: float) -> Interval:
            low, middle, high = least(share)
            if not step.iterations:  # `datasets` makes the batches, and retains none
                return Interval(low, middle, high)
            middle = math.sqrt(max(middle, 0) * max(metric.at(share).middle, 0))
            all_kept_bytes = (
                metric.largest_bytes * (1 + 1 / step.iterations) * share / largest_share
            )
            is_per_iteration = metric.at(2 * largest_share).middle < 1.5 * metric.largest_bytes
            return Interval(low, middle, max(high, all_kept_bytes * is_per_iteration))

        return at

    def _nonlinearity(self, row: Row) -> float:
        """0 for growth that is so nearly linear that it must be per record, and up to 1."""
        shares = [trial.byte_share for trial in self._evidence.trials]
        ends = [(shares[0], row[0]), (shares[-1], row[self._last])]
        misses = (abs(interpolated(ends, share) - row[at]) for at, share in enumerate(shares))
        miss = max(*misses, noise_bytes(is_exact=False)) / max(self._grown_bytes(row), 1)
        return min(max(miss / _STRAIGHT_WITHIN - 1, 0), 1)

    def _may_plateau(
        self, predictor: Predictor, row: Row, chance: float, uncertainty: float = 1
    ) -> Predictor:
        """Growth below the size of a typical buffer may be a buffer that is still filling."""
        uncertainty *= min(max(1 - self._grown_bytes(row) / _LARGEST_BUFFER_BYTES, 0), 1)
        largest_bytes = predictor(self._largest.byte_share).middle

        def at(share: float) -> Interval:
            low, middle, high = predictor(share)
            unsure_bytes = uncertainty * max(middle - largest_bytes, 0)
            return Interval(min(low, middle - unsure_bytes), middle - chance * unsure_bytes, high)

        return at

    def _allocator_excess(self, *rows: Row) -> float:
        """What the default allocator settings added to a trial, in the row where that is least."""
        if "default_allocator" not in self._probes:
            return 0
        shares = [trial.record_share for trial in self._evidence.trials]
        own_share = self._evidence.probes["default_allocator"].record_share
        like = min(range(len(shares)), key=lambda at: abs(shares[at] - own_share))
        probe = self._last + 1 + self._probes.index("default_allocator")
        return max(min(row[probe] - row[like] for row in rows), 0)


def _minus(first: Row, second: Row) -> list[float]:
    return [one - other for one, other in zip(first, second, strict=True)]


def _negated(row: Row) -> list[float]:
    """The models only grow, so a falling quantity is fitted with its sign reversed."""
    return [-each for each in row]


def _taken_away(predictor: Predictor) -> Predictor:
    """Subtract freed memory. It adds no uncertainty, since its allocation had the same error."""
    return lambda share: Interval(*[-predictor(share).middle] * 3)


def _sum_of(predictors: Sequence[Predictor]) -> Predictor:
    return lambda share: summed([predictor(share) for predictor in predictors])


def _highest(first: Predictor, second: Predictor) -> Predictor:
    return lambda share: Interval(*map(max, first(share), second(share)))


def _at_least_zero(predictor: Predictor) -> Predictor:
    return lambda share: Interval(*(max(each, 0) for each in predictor(share)))


def _allowing_for_a_copy(
    peak: Predictor, resident: Predictor, resident_before: Predictor
) -> Predictor:
    """A call often ends by concatenating its results. A small trial can hide that copy."""

    def at(share: float) -> Interval:
        interval = peak(share)
        retained_bytes = resident(share).middle - resident_before(share).middle
        return interval._replace(high=max(interval.high, resident(share).high + retained_bytes))

    return at
