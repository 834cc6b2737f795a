"""Forecasts each step of a build: what it holds, and what it needs for a moment on top of that.

What is held has two parts. *Live* bytes are what the allocators have handed out, which is exact
however small the sample. *Slack* is the rest of what is resident: freed memory that lingers, and
allocators that cannot be asked.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from memguard._forecast.model.evidence import Evidence, Sample, Step
from memguard._forecast.model.figures import Figure
from memguard._forecast.model.laws import FASTER, Faster, Kind, Span, interpolated, noise_bytes
from memguard._sizes import MIB

Outlook = Callable[[float], Span]  # of a share of the input
Row = Sequence[float]  # one figure in each trial, and then in each probe

_LARGEST_BUFFER_BYTES = 48 * MIB  # NumPy writes through 16 MiB, and Parquet by pages and groups
_SLACK_LEVELS = 0.8  # how often slack below that size levelled off in the tuning builds
_STRAIGHT_WITHIN = 0.06  # of a figure's growth; from twice that, it is crooked
# A worker starts, fills its queue and copies inherited pages. How far it gets in a trial is chance.
_SETTLING_BYTES = 8 * MIB
_FEW_LAPS = 2  # a loop with no more than these has not shown what a full batch costs
# A trial's heap has about this much free, so smaller temporary values add nothing resident. That
# matters where growth is steep, and these few bytes stand for much of the whole input's peak.
_REUSED_BYTES = 2 * MIB
_PADDED_FROM = 5  # times; the sample without the longest record lacks the widest character too
_LARGE_SHARE = 0.25  # of a trial's peak, for a figure to be worth a remark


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


class _Total:
    """Live bytes or slack, step by step. It is fitted as one sum, in which the noise of single
    steps cancels. A step's part is kept apart only if it has a law that the sum would hide."""

    def __init__(self, count: int, *, is_exact: bool) -> None:
        self.is_exact = is_exact
        self.row: Row = [0.0] * count
        self.rest: Row = self.row  # without the parts
        self.parts: list[Outlook] = []


class _Walk:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._top = evidence, len(evidence.trials) - 1
        self._largest = evidence.trials[-1]
        self._keys = set.intersection(*({s.key for s in each.steps} for each in evidence.trials))
        self._probes = [
            name
            for name, probe in evidence.probes.items()
            if self._keys <= {step.key for step in probe.steps}
        ]
        self._samples = [*evidence.trials, *(evidence.probes[name] for name in self._probes)]
        self._live = _Total(len(self._samples), is_exact=True)
        self._slack = _Total(len(self._samples), is_exact=False)
        self._most_live_bytes = 0.0

    def forecasts(self) -> Iterator[StepForecast]:
        top, held, before = self._top, _sum_of([]), self._live.row
        large_bytes = _LARGE_SHARE * max(step.peak_bytes for step in self._largest.steps)
        for steps in zip(*map(self._common_steps, self._samples), strict=True):
            step, peaks = steps[top], [each.peak_bytes for each in steps]
            after, live = [each.held_bytes for each in steps], [each.live_bytes for each in steps]
            kept, live_kept = _less(after, before), _less(live, self._live.row)
            is_rising = kept[top] >= 0
            passing = _less(peaks, after if is_rising else before)
            if not (self._shows(kept) or self._shows(passing) or self._shows(live_kept, True)):
                continue
            is_unfilled = self._is_unfilled(steps)
            figures = [
                self._add(total, row, step, is_unfilled=is_unfilled)
                for total, row in ((self._live, live), (self._slack, _less(after, live)))
            ]
            held_before, held = held, self._held(step)
            # A result that outgrows a line is mostly made from temporary values that do too.
            is_steep = figures[0].kind in FASTER
            passing_figure = self._figure(passing, faster="if_it_fits" if is_steep else "if_proven")
            extra = self._unfilled(passing_figure, step) if is_unfilled else passing_figure.at
            settling_bytes = _SETTLING_BYTES * self._evidence.worker_count
            if not (is_steep or is_unfilled) and 0 < self._grown_bytes(passing) < settling_bytes:
                in_line, doubt = self._figure(passing, faster="never"), self._crookedness(passing)
                extra = _with_high_of(
                    self._may_level(in_line.at, passing, _SLACK_LEVELS, doubt), extra
                )
            if step.late_peak_bytes is not None and step.late_peak_bytes < step.peak_bytes:
                late = _less([each.late_peak_bytes or 0 for each in steps], after)
                extra = _highest(extra, self._figure(late).at)
            peak = _sum_of([held if is_rising else held_before, _at_least_zero(extra)])
            if step.laps is None and 0 < kept[top] < passing[top] + _REUSED_BYTES * is_steep:
                peak = _with_room_for_a_copy(peak, held, held_before)
            kept_kind = max(figures, key=lambda figure: figure.at(1).middle).kind
            large = [each for each in (*figures, passing_figure) if each.top_bytes > large_bytes]
            yield StepForecast(
                *(step, peak, held, kept_kind, passing_figure.kind),
                is_padded=any(each.follows_longest(_PADDED_FROM) for each in large),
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

    def _add(self, total: _Total, row: Row, step: Step, *, is_unfilled: bool) -> Figure:
        """Bring a total to the end of a step. The figure is what the step added, or freed."""
        kept, total.row = _less(row, total.row), row
        is_rising = kept[self._top] >= 0
        figure = self._figure(kept if is_rising else _negated(kept), is_exact=total.is_exact)
        if figure.kind in FASTER:
            total.parts.append(figure.at if is_rising else _taken_away(figure.at))
        elif is_rising and (is_unfilled or self._has_few_laps(step)):
            total.parts.append(self._kept_by_laps(figure, step, is_unfilled))
        else:
            total.rest = _less(total.rest, _negated(kept))
        return figure

    def _held(self, step: Step) -> Outlook:
        live, slack = self._live, self._slack
        self._most_live_bytes = max(self._most_live_bytes, step.live_bytes)
        slack_bytes = self._grown_bytes(slack.rest)
        if slack_bytes < 0:  # arrays that are not written all over
            is_sparse = -slack_bytes > self._grown_bytes(live.row) / 5
            is_resident = is_sparse and self._evidence.has_huge_pages
            unwritten = self._figure(_negated(slack.rest))
            outlook = _taken_away(self._may_level(unwritten.at, _negated(slack.rest), is_resident))
        else:
            outlook = self._figure(slack.rest).at
            # What live bytes have left behind is as real as they were.
            if step.is_counted and slack_bytes > self._most_live_bytes - step.live_bytes:
                doubt = self._crookedness(slack.rest)
                outlook = self._may_level(outlook, slack.rest, _SLACK_LEVELS, doubt)
        # Each step's own exact figure has shown that nothing in this sum outruns a line.
        live_outlook = self._figure(live.rest, is_exact=True, faster="never").at
        return _sum_of([live_outlook, outlook, *live.parts, *slack.parts])

    def _grown_bytes(self, row: Row) -> float:
        return row[self._top] - row[0]

    def _shows(self, row: Row, is_exact: bool = False) -> bool:
        sigmas = 3 if is_exact else 1.5
        return max(map(abs, row[: self._top + 1])) > sigmas * noise_bytes(is_exact)

    def _is_unfilled(self, steps: Sequence[Step]) -> bool:
        """Whether the step works in batches, and no sample held more than two."""
        step, top_share = steps[self._top], self._largest.record_share
        if step.laps and step.laps > _FEW_LAPS:
            return False
        return step.laps != steps[0].laps or _FEW_LAPS * (step.batch_share or 0) > top_share

    def _has_few_laps(self, step: Step) -> bool:
        """The loop that opens the sample goes through files, of which the input has as many."""
        return 0 < (step.laps or 0) <= _FEW_LAPS and step.key != self._largest.steps[0].key

    def _figure(self, row: Row, *, is_exact: bool = False, faster: Faster = "if_proven") -> Figure:
        probed = dict(zip(self._probes, row[self._top + 1 :], strict=True))
        in_trials = row[: self._top + 1]
        return Figure(self._evidence, in_trials, probed, is_exact=is_exact, faster=faster)

    def _unfilled(self, figure: Figure, step: Step) -> Outlook:
        """It should level off when a batch is full, but no trial has shown that."""
        full_share = max(step.batch_share or 0, self._largest.record_share / _FEW_LAPS)
        heavier = self._evidence.heavier_batches[-1][1] if self._evidence.heavier_batches else 1

        def at(share: float) -> Span:
            likely_share = min(share, full_share * heavier) if step.batch_share else share
            low, middle = figure.at(min(share, full_share)).low, figure.at(likely_share).middle
            return Span(low, middle, figure.at(share).high)

        return at

    def _kept_by_laps(self, figure: Figure, step: Step, is_unfilled: bool) -> Outlook:
        """A short loop may end with only its last batch, or each further lap may keep as much."""
        least = self._unfilled(figure, step) if is_unfilled else figure.at
        top_share = self._largest.record_share

        def at(share: float) -> Span:
            low, middle, high = least(share)
            if not step.laps:  # the batches are those of `datasets`, which keeps none
                return Span(low, middle, high)
            middle = math.sqrt(max(middle, 0) * max(figure.at(share).middle, 0))
            laps_bytes = figure.top_bytes * (1 + 1 / step.laps) * share / top_share
            is_by_laps = figure.at(2 * top_share).middle < 1.5 * figure.top_bytes
            return Span(low, middle, max(high, laps_bytes * is_by_laps))

        return at

    def _crookedness(self, row: Row) -> float:
        """From 1 down to 0, for growth that keeps so close to a line that each record adds it."""
        shares = [trial.byte_share for trial in self._evidence.trials]
        ends = [(shares[0], row[0]), (shares[-1], row[self._top])]
        misses = (abs(interpolated(ends, share) - row[at]) for at, share in enumerate(shares))
        miss = max(*misses, noise_bytes(is_exact=False)) / max(self._grown_bytes(row), 1)
        return min(max(miss / _STRAIGHT_WITHIN - 1, 0), 1)

    def _may_level(self, outlook: Outlook, row: Row, chance: float, doubt: float = 1) -> Outlook:
        """Growth that has not passed any usual buffer's size may be a buffer that is filling."""
        doubt *= min(max(1 - self._grown_bytes(row) / _LARGEST_BUFFER_BYTES, 0), 1)
        top_bytes = outlook(self._largest.byte_share).middle

        def at(share: float) -> Span:
            low, middle, high = outlook(share)
            unsure_bytes = doubt * max(middle - top_bytes, 0)
            return Span(min(low, middle - unsure_bytes), middle - chance * unsure_bytes, high)

        return at

    def _as_is_bytes(self, row: Row) -> float:
        """What the allocators, left alone, added."""
        if "as_is" not in self._probes:
            return 0
        shares = [trial.record_share for trial in self._evidence.trials]
        own_share = self._evidence.probes["as_is"].record_share
        like = min(range(len(shares)), key=lambda at: abs(shares[at] - own_share))
        return max(row[self._top + 1 + self._probes.index("as_is")] - row[like], 0)


def _less(first: Row, second: Row) -> list[float]:
    return [one - other for one, other in zip(first, second, strict=True)]


def _negated(row: Row) -> list[float]:
    """Laws only grow, so what falls is fitted with its sign turned."""
    return [-each for each in row]


def _taken_away(outlook: Outlook) -> Outlook:
    """With no range, since what is freed errs as its allocation did."""
    return lambda share: Span(*[-outlook(share).middle] * 3)


def _sum_of(outlooks: Sequence[Outlook]) -> Outlook:
    return lambda share: summed([outlook(share) for outlook in outlooks])


def _highest(first: Outlook, second: Outlook) -> Outlook:
    return lambda share: Span(*map(max, first(share), second(share)))


def _with_high_of(outlook: Outlook, other: Outlook) -> Outlook:
    return lambda share: (span := outlook(share))._replace(high=max(span.high, other(share).high))


def _at_least_zero(outlook: Outlook) -> Outlook:
    return lambda share: Span(*(max(each, 0) for each in outlook(share)))


def _with_room_for_a_copy(peak: Outlook, held: Outlook, held_before: Outlook) -> Outlook:
    """A call often ends by joining its results. In trials, that copy can be hidden."""

    def at(share: float) -> Span:
        span, kept_bytes = peak(share), held(share).middle - held_before(share).middle
        return span._replace(high=max(span.high, held(share).high + kept_bytes))

    return at
