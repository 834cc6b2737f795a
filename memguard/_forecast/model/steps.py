"""Forecasts each step of a build: what it holds, and what it needs for a moment on top of that.

What is held is fitted as one sum, in which the noise of single steps cancels. A step's own part is
taken out of that sum only where it has a law of its own, which the sum would hide.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from memguard._forecast.model.evidence import Evidence, Sample, Step
from memguard._forecast.model.figures import Figure
from memguard._forecast.model.laws import (
    EXACT_NOISE_BYTES,
    FASTER,
    RESIDENT_NOISE_BYTES,
    Kind,
    Span,
)
from memguard._sizes import KIB, MIB

Outlook = Callable[[float], Span]  # of a share of the input
Row = Sequence[float]  # one figure in each trial, and then in each probe

_LARGEST_BUFFER_BYTES = 48 * MIB  # NumPy writes through 16 MiB, and Parquet by pages and groups
_FEW_LAPS = 2  # a loop with no more than these has not shown what a full batch costs
_BENT_POWER = 0.75
_LEAST_BATCH = 8  # records a lap; a loop with fewer takes them one by one


class StepForecast(NamedTuple):
    step: Step  # in the largest trial
    peak: Outlook
    held: Outlook  # at its end
    kept_kind: Kind  # the law of what it adds to that
    passing_kind: Kind  # and of what it needs for a moment
    is_padded: bool
    follows_distinct: bool
    is_unfilled: bool
    # What the allocators, left alone, added to its peak: until after its end, and only during it.
    lingering_bytes: float
    sparse_bytes: float


def step_forecasts(evidence: Evidence) -> list[StepForecast]:
    return list(_Walk(evidence).forecasts())


def summed(spans: Sequence[Span]) -> Span:
    """Their errors are taken to be independent."""
    middle = sum(span.middle for span in spans)
    below = math.hypot(*(span.middle - span.low for span in spans))
    return Span(middle - below, middle, middle + math.hypot(*(s.high - s.middle for s in spans)))


class _Walk:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._top = evidence, len(evidence.trials) - 1
        self._top_share = evidence.trials[-1].record_share
        self._keys = set.intersection(*({s.key for s in each.steps} for each in evidence.trials))
        self._probes = [
            name
            for name, probe in evidence.probes.items()
            if self._keys <= {step.key for step in probe.steps}
        ]
        self._batch_count: float | None = None

    def forecasts(self) -> Iterator[StepForecast]:
        samples = [*self._evidence.trials, *map(self._evidence.probes.__getitem__, self._probes)]
        before = counted_before = live_before = apart = [0.0] * len(samples)
        parts: list[Outlook] = []
        top_bytes = max(step.peak_bytes for step in samples[self._top].steps)
        level = self._figure(before)
        held = _sum_of([level.at])
        for steps in zip(*map(self._common_steps, samples), strict=True):
            step, untouched = steps[self._top], self._untouched(steps)
            after = _added([each.held_bytes for each in steps], untouched)
            peaks = _added([each.peak_bytes for each in steps], untouched)
            counted: Row = [each.counted_bytes for each in steps]
            kept, counted_kept = _less(after, before), _less(counted, counted_before)
            is_rising = kept[self._top] >= 0
            passing = _less(peaks, after if is_rising else before)
            live: Row = [each.live_bytes for each in steps]
            live_kept = _less(live, live_before)
            counted_before, live_before = list(counted), list(live)
            if not (self._shows(kept) or self._shows(passing) or self._shows(counted_kept, True)):
                continue
            is_unfilled = self._note_laps(steps)
            is_streaming = self._is_streaming(steps, _less(peaks, before), live_kept)
            kept_figure, kept_outlook = self._signed(kept, is_exact=False)
            exact_figure, exact_outlook = self._signed(counted_kept, is_exact=True)
            own: tuple[Row, Outlook] | None = None
            if exact_figure.kind in FASTER:
                kept_figure, own = exact_figure, (counted_kept, exact_outlook)
            elif kept_figure.kind in FASTER:
                own = kept, kept_outlook
            elif is_rising and (is_unfilled or self._has_few_laps(step)):
                own = kept, self._kept_by_laps(kept_figure, step, is_unfilled)
            elif is_rising and is_streaming:
                own = kept, kept_figure.as_one_batch
            if own:
                apart, parts = _added(apart, own[0]), [*parts, own[1]]
            held_before, level = held, self._figure(_less(after, apart))
            held, passing_figure = _sum_of([level.at, *parts]), self._figure(passing)
            extra = self._unfilled(passing_figure, step) if is_unfilled else passing_figure.at
            extra = passing_figure.as_one_batch if is_streaming else extra
            peak = _sum_of([held if is_rising else held_before, _at_least_zero(extra)])
            if step.laps is None and 0 < kept[self._top] < passing[self._top]:
                peak = _with_room_for_a_copy(peak, held, kept_outlook)
            if step.has_written and step.laps is None:
                peak = self._through_a_buffer(peak, held_before, step)
            large = [f for f in (kept_figure, passing_figure) if f.top_bytes > top_bytes / 4]
            yield StepForecast(
                *(step, peak, held, kept_figure.kind, passing_figure.kind),
                is_padded=any(each.is_padded for each in large),
                follows_distinct=any(each.follows_distinct for each in large),
                is_unfilled=is_unfilled,
                lingering_bytes=min(self._as_is_bytes(peaks), self._as_is_bytes(after)),
                sparse_bytes=min(map(self._as_is_bytes, (passing, _less(peaks, after)))),
            )
            before = after

    def _common_steps(self, sample: Sample) -> Iterator[Step]:
        """A step that some trials lack, in a branch, counts as a part of the next."""
        peak_bytes = -math.inf
        for step in sample.steps:
            peak_bytes = max(peak_bytes, step.peak_bytes)
            if step.key in self._keys:
                yield step._replace(peak_bytes=int(peak_bytes))
                peak_bytes = -math.inf

    def _untouched(self, steps: Sequence[Step]) -> Row:
        """With huge pages, a large array that is written here and there is resident as a whole."""
        excess = [step.live_bytes - step.held_bytes for step in steps]
        grown_bytes = excess[self._top] - excess[0]
        held_bytes = steps[self._top].held_bytes - steps[0].held_bytes
        is_sparse = min(grown_bytes, excess[self._top]) > max(held_bytes, 0) / 4 + 300 * KIB
        is_resident = is_sparse and self._evidence.has_huge_pages
        return [max(each, 0) * is_resident for each in excess]

    def _shows(self, row: Row, is_counted: bool = False) -> bool:
        noise_bytes = EXACT_NOISE_BYTES if is_counted else RESIDENT_NOISE_BYTES / 2
        return max(map(abs, row[: self._top + 1])) > 3 * noise_bytes

    def _note_laps(self, steps: Sequence[Step]) -> bool:
        """Whether the step works in batches, and no sample held more than two."""
        step = steps[self._top]
        if step.laps and step.laps > _FEW_LAPS:
            count = self._evidence.record_count * self._top_share / step.laps
            self._batch_count = count if count >= _LEAST_BATCH else self._batch_count
            return False
        return step.laps != steps[0].laps or _FEW_LAPS * (step.batch_share or 0) > self._top_share

    def _is_streaming(self, steps: Sequence[Step], risen: Row, live_kept: Row) -> bool:
        """Whether it is a loop over full batches that keeps next to nothing of them."""
        laps, top = steps[self._top].laps or 0, self._top
        is_batched = _FEW_LAPS < laps < self._evidence.record_count * self._top_share / _LEAST_BATCH
        is_batched &= laps > 2 * (steps[0].laps or laps)  # and not over workers, files or columns
        # What piles up and is freed within the step would have grown as much as the samples did.
        times = self._top_share / self._evidence.trials[0].record_share
        is_bent = risen[top] < risen[0] * times**_BENT_POWER
        return (
            is_batched and is_bent and live_kept[top] - live_kept[0] < (risen[top] - risen[0]) / 10
        )

    def _has_few_laps(self, step: Step) -> bool:
        """The loop that opens the sample goes through files, of which the input has as many."""
        is_first = step.key == self._evidence.trials[-1].steps[0].key
        return 0 < (step.laps or 0) <= _FEW_LAPS and not is_first

    def _figure(self, row: Row, *, is_exact: bool = False) -> Figure:
        probed = dict(zip(self._probes, row[self._top + 1 :], strict=True))
        trials, count = row[: self._top + 1], self._batch_count
        return Figure(self._evidence, trials, probed, batch_count=count, is_exact=is_exact)

    def _signed(self, row: Row, *, is_exact: bool) -> tuple[Figure, Outlook]:
        """Laws only grow, so what a step frees is fitted with its sign turned."""
        if row[self._top] >= 0:
            return (figure := self._figure(row, is_exact=is_exact)), figure.at
        figure = self._figure([-each for each in row], is_exact=is_exact)
        return figure, lambda share: Span(*[-figure.at(share).middle] * 3)

    def _unfilled(self, figure: Figure, step: Step) -> Outlook:
        """It should level off when a batch is full, but no trial has shown that."""
        full_share = max(step.batch_share or 0, self._top_share / _FEW_LAPS)
        heavier = self._evidence.heavier_batches[-1][1] if self._evidence.heavier_batches else 1

        def at(share: float) -> Span:
            likely_share = min(share, full_share * heavier) if step.batch_share else share
            low, middle = figure.at(min(share, full_share)).low, figure.at(likely_share).middle
            return Span(low, middle, figure.at(share).high)

        return at

    def _kept_by_laps(self, figure: Figure, step: Step, is_unfilled: bool) -> Outlook:
        """A short loop may end with only its last batch, or each further lap may keep as much."""
        least = self._unfilled(figure, step) if is_unfilled else figure.at

        def at(share: float) -> Span:
            low, middle, high = least(share)
            if not step.laps:  # the batches are those of `datasets`, which keeps none
                return Span(low, middle, high)
            middle = math.sqrt(max(middle, 0) * max(figure.at(share).middle, 0))
            laps_bytes = figure.top_bytes * (1 + 1 / step.laps) * share / self._top_share
            is_by_laps = figure.at(2 * self._top_share).middle < 1.5 * figure.top_bytes
            return Span(low, middle, max(high, laps_bytes * is_by_laps))

        return at

    def _through_a_buffer(self, peak: Outlook, before: Outlook, step: Step) -> Outlook:
        """A call that writes a file may copy all of its data, or as much as fills a buffer. Until a
        trial has passed any usual buffer's size, the forecast lies half way."""
        top_share = self._evidence.trials[-1].byte_share
        top_bytes = peak(top_share).middle - before(top_share).middle
        doubt = max(1 - top_bytes / _LARGEST_BUFFER_BYTES, 0)
        is_whole_build = step.key == self._evidence.trials[-1].steps[0].key

        def at(share: float) -> Span:
            low, middle, high = peak(share)
            unsure_bytes = doubt * max(middle - before(share).middle - top_bytes, 0)
            low = middle - math.hypot(middle - low, unsure_bytes)
            return Span(low, middle - unsure_bytes / 2 * (not is_whole_build), high)

        return at

    def _as_is_bytes(self, row: Row) -> float:
        """What the allocators, left alone, added."""
        if "as_is" not in self._probes:
            return 0
        shares = [trial.record_share for trial in self._evidence.trials]
        own_share = self._evidence.probes["as_is"].record_share
        like = min(range(len(shares)), key=lambda at: abs(shares[at] - own_share))
        return max(row[self._top + 1 + self._probes.index("as_is")] - row[like], 0)


def _added(first: Row, second: Row) -> list[float]:
    return [*itertools.starmap(operator.add, zip(first, second, strict=True))]


def _less(first: Row, second: Row) -> list[float]:
    return [*itertools.starmap(operator.sub, zip(first, second, strict=True))]


def _sum_of(outlooks: Sequence[Outlook]) -> Outlook:
    return lambda share: summed([outlook(share) for outlook in outlooks])


def _at_least_zero(outlook: Outlook) -> Outlook:
    return lambda share: Span(*(max(each, 0) for each in outlook(share)))


def _with_room_for_a_copy(peak: Outlook, held: Outlook, kept: Outlook) -> Outlook:
    """A call often ends by joining its results. In trials, its fixed needs hide that copy."""

    def at(share: float) -> Span:
        span = peak(share)
        return span._replace(high=max(span.high, held(share).high + kept(share).middle))

    return at
