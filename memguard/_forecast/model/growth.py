"""The whole build's forecast: the highest of its steps, in a range that a backtest has widened."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from memguard._forecast.model.evidence import Evidence, Probe, Sample, Step
from memguard._forecast.model.laws import FASTER, FITTED_SPAN, Kind, Span, interpolated
from memguard._forecast.model.steps import StepForecast, step_forecasts, summed
from memguard._sizes import MIB

Doubt = Literal["unfilled", "distinct", "repeated", "mirrored", "faster", "backtest", "faint"]

_FEWEST_TRIALS = 4
# What samples of any size leave open, as shares of the growth: in all, and for each power of ten
# between the largest sample and the input. Buffers, tables and allocators grow in steps.
_SPREAD, _SPREAD_A_DECADE = 0.05, 0.04
_LEAST_SPREAD_BYTES = 2 * MIB
_OWN_BYTES = 5 * MIB  # what a trial's hooks and their modules may have added
_CLEAR_BYTES = 4 * MIB  # a smaller growth is mostly noise
# What Arrow, polars and DuckDB keep after it is freed, as fitted on the tuning builds: it grew
# with the fourth root of the input, and was up to three times what that foretold.
_LINGERING_POWER, _LINGERING_SPREAD = 0.25, 3
_MOST_REUSED_BYTES = 64 * MIB  # glibc's highest threshold for trimming
_KEYED_FROM = 0.25  # of a trial's growth; less may be an allocator's noise
# Without a scan, one unseen emoji can triple the cost of reading, and lines may be unlike the rest.
_UNSCANNED = Span(0.7, 1, 3)


class Holder(NamedTuple):
    """A line, and what it takes of the whole input's peak."""

    file: str
    number: int
    size_bytes: float
    kind: Kind


@dataclass(frozen=True)
class Growth:
    """Bytes are a trial's own, with its start-up."""

    evidence: Evidence
    steps: Sequence[StepForecast]
    backtest_miss: float | None  # of the largest trial's growth, foretold from half its size

    def at(self, share: float) -> Span:
        top = self.evidence.trials[-1]
        spans = [self._with_allocators(step, share) for step in self.steps] or [Span(0, 0, 0)]
        low, middle, high = map(max, zip(*spans, strict=True))
        decades = max(math.log10(share / top.byte_share), 0)
        spread, miss = _SPREAD + _SPREAD_A_DECADE * decades, self.backtest_miss or 0
        below, above = (math.hypot(spread, max(sign * miss, 0) * (1 + decades)) for sign in (1, -1))
        margin = Span(middle / (1 + below) - middle, 0, middle * above)
        low, middle, high = summed([Span(low, middle, high), margin])
        high += sum(self._keyed_bytes(probe) * share for probe in ("repeated", "mirrored"))
        factors = Span(1, 1, 1) if self.evidence.is_scanned else _UNSCANNED
        least_bytes = _peak_bytes(top) if share >= top.byte_share else 0
        low, middle, high = (
            top.base_bytes + max(each * factor, least_bytes)
            for each, factor in zip((low, middle, high), factors, strict=True)
        )
        return Span(low - _OWN_BYTES, middle, high + _LEAST_SPREAD_BYTES)

    @property
    def shape(self) -> str:
        start = self.evidence.trials[-1].base_bytes - MIB
        quarter, whole = (self.at(share).middle - start for share in (0.25, 1))
        power = math.log(max(whole / quarter, 1), 4)
        kinds = {holder.kind for holder in self.holders()[:1]}
        if power < 0.3:
            return "flat"
        return "faster" if power > 1.05 else "slowing" if kinds == {"distinct"} else "linear"

    @property
    def follows_distinct(self) -> bool:
        return any(step.follows_distinct for step in self._to_the_peak())

    @property
    def passes_in_line(self) -> bool:
        """Whether most of the peak grows with the input and is then freed, as a batch would be."""
        steps = self._to_the_peak()
        is_passing = bool(steps) and steps[-1].held(1).middle < steps[-1].peak(1).middle / 2
        return is_passing and steps[-1].passing_kind in ("bytes", "records")

    @property
    def probed_bytes(self) -> float:
        """What the allocators and the shared keys add to the high figure."""
        keyed_bytes = self._keyed_bytes("repeated") + self._keyed_bytes("mirrored")
        return keyed_bytes + max(
            (s.lingering_bytes + s.sparse_bytes for s in self.steps), default=0
        )

    @property
    def is_padded(self) -> bool:
        return any(step.is_padded for step in self.steps)

    @property
    def idle_loop(self) -> Step | None:
        """One that no sample set going, so that its cost is not known."""
        loops = (step for step in self.evidence.trials[-1].steps if step.laps == 0)
        return next(loops, None)

    def holders(self) -> list[Holder]:
        """Largest first."""
        parts: list[Holder] = []
        held_bytes = 0.0
        for each in (steps := self._to_the_peak()):
            place, kept_bytes = each.step[1:3], each.held(1).middle - held_bytes
            if kept_bytes > 0:
                parts.append(Holder(*place, kept_bytes, each.kept_kind))
            elif each is steps[-1]:  # its peak comes before it frees anything
                kept_bytes = 0
            else:
                parts = _freed(parts, -kept_bytes)
            held_bytes += kept_bytes
        if steps:
            passing_bytes = steps[-1].peak(1).middle - held_bytes
            parts.append(Holder(*steps[-1].step[1:3], passing_bytes, steps[-1].passing_kind))
        by_line: dict[tuple[str, int], Holder] = {}
        for part in sorted(parts, key=lambda part: -part.size_bytes):
            known = by_line.get(part[:2], part._replace(size_bytes=0))
            by_line[part[:2]] = known._replace(size_bytes=known.size_bytes + part.size_bytes)
        return sorted(by_line.values(), key=lambda holder: -holder.size_bytes)

    def doubts(self) -> Iterator[tuple[Doubt, Step | Holder | None]]:
        """Why the range may be wide, the weightiest first."""
        widest = max(self.steps, key=lambda each: each.peak(1).high, default=None)
        steps = self.steps[: self.steps.index(widest) + 1] if widest else []
        for probe in ("repeated", "mirrored"):
            if self._keyed_bytes(probe):
                yield probe, None
        yield from (("unfilled", each.step) for each in steps if each.is_unfilled)
        holders = self.holders()
        for each in holders:
            if each.size_bytes > holders[0].size_bytes / 4 and each.kind in (*FASTER, "distinct"):
                yield "faster" if each.kind == "square" else "distinct", each
        if abs(self.backtest_miss or 0) > 2 * _SPREAD:
            yield "backtest", None
        yield "faint", None

    def _to_the_peak(self) -> Sequence[StepForecast]:
        peaks = [each.peak(1).middle for each in self.steps]
        # A later step that only holds on to the same memory is not its cause.
        return next((self.steps[: n + 1] for n, p in enumerate(peaks) if p > 0.99 * max(peaks)), ())

    def _with_allocators(self, step: StepForecast, share: float) -> Span:
        """Trials return freed memory at once, and have no huge pages. Real runs differ in both."""
        span = step.peak(share)
        if self.evidence.is_lingering_unseen:  # so all that the step frees may be there twice
            span = span._replace(high=span.high + max(span.middle - step.held(share).middle, 0))
        if not (probe := self.evidence.probes.get("as_is")):
            return span
        times = max(share / probe.byte_share, 1)
        lingering_bytes = step.lingering_bytes * times**_LINGERING_POWER
        # More than any allocator keeps for reuse is a heap full of holes, which go on piling up.
        holes_bytes = (step.lingering_bytes - _MOST_REUSED_BYTES) * times
        lingering = Span(0, lingering_bytes, max(_LINGERING_SPREAD * lingering_bytes, holes_bytes))
        # Arrays that are written here and there grow as the step does.
        grown = max(span.middle / max(step.peak(probe.byte_share).middle, _CLEAR_BYTES), 1)
        sparse = (max(step.sparse_bytes - noise, 0) * grown for noise in (2 * MIB, MIB / 2))
        return summed([span, lingering, Span(0, *sparse)])

    def _keyed_bytes(self, name: Probe) -> float:
        """A sample tears apart the rows that share a key. A probe has put some back, by copying."""
        if not (probe := self.evidence.probes.get(name)):
            return 0
        trials = self.evidence.trials
        usual_bytes = max(  # copies of a few records have another mean length
            interpolated([(t.byte_share, _peak_bytes(t)) for t in trials], probe.byte_share),
            interpolated([(t.record_share, _peak_bytes(t)) for t in trials], probe.record_share),
        )
        excess_bytes = _peak_bytes(probe) - usual_bytes
        is_clear = excess_bytes > max(_LEAST_SPREAD_BYTES, _KEYED_FROM * usual_bytes)
        return excess_bytes / probe.record_share * is_clear


def forecast_growth(evidence: Evidence) -> Growth:
    top, fitted = evidence.trials[-1], _late(evidence)
    smaller = [each for each in evidence.trials if each.record_share < 0.55 * top.record_share]
    miss = None
    if len(smaller) >= 3:
        earlier = step_forecasts(_late(Evidence(smaller, {}, evidence.record_count)))
        foretold_bytes = max((step.peak(top.byte_share).middle for step in earlier), default=0)
        miss = (foretold_bytes - _peak_bytes(top)) / max(_peak_bytes(top), _CLEAR_BYTES)
    return Growth(fitted, step_forecasts(fitted), miss)


def _late(evidence: Evidence) -> Evidence:
    trials = evidence.trials
    count = sum(each.record_share * FITTED_SPAN > trials[-1].record_share for each in trials)
    trials = trials[-max(count, _FEWEST_TRIALS) :]
    # Those that filled no batch are left out too, if enough others did.
    batch_share = max((step.batch_share or 0 for step in trials[-1].steps), default=0)
    filled = [each for each in trials if each.record_share > 0.95 * batch_share]
    return evidence._replace(trials=filled if len(filled) >= 3 else trials)


def _peak_bytes(sample: Sample) -> float:
    return max(step.peak_bytes for step in sample.steps)


def _freed(parts: list[Holder], freed_bytes: float) -> list[Holder]:
    """Which line's memory a step frees is not seen. It is taken to be the one nearest in size."""
    left = []
    for part in sorted(parts, key=lambda part: abs(part.size_bytes - freed_bytes)):
        taken_bytes = min(part.size_bytes, freed_bytes)
        freed_bytes -= taken_bytes
        left.append(part._replace(size_bytes=part.size_bytes - taken_bytes))
    return left
