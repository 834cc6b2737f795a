"""Explains a forecast: the lines that its peak is attributed to, and why its range is wide."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from memguard._forecast.model.evidence import Step
from memguard._forecast.model.excess import shared_key_bytes
from memguard._forecast.model.fitting import SUPERLINEAR, Kind
from memguard._forecast.model.growth import Growth
from memguard._forecast.model.steps import StepForecast
from memguard._sizes import MIB

Uncertainty = Literal["repeated", "unfilled", "distinct", "faster", "backtest", "noise"]

_BAD_MISS = 0.1
# Growth from a quarter of the input to all of it. Linear growth gives 4.
_FLAT_RATIO, _SUPERLINEAR_RATIO = 1.5, 4.3


class LineUsage(NamedTuple):
    """A line, and what it takes of the whole input's peak."""

    file: str
    number: int
    size_bytes: float
    kind: Kind | Literal["batch"]


def shape(growth: Growth) -> str:
    start_bytes = growth.evidence.trials[-1].base_bytes - MIB
    quarter, whole = (growth.at(share).middle - start_bytes for share in (0.25, 1))
    kinds = {line.kind for line in usage_by_line(growth)[:1]}
    if whole < _FLAT_RATIO * quarter or kinds == {"batch"}:
        return "flat"
    if whole > _SUPERLINEAR_RATIO * quarter:
        return "faster"
    return "slowing" if kinds == {"distinct"} else "linear"


def follows_distinct(growth: Growth) -> bool:
    return any(step.follows_distinct for step in _to_the_peak(growth))


def usage_by_line(growth: Growth) -> list[LineUsage]:
    """Attribute the whole input's peak to lines, the largest first."""
    parts: list[LineUsage] = []
    resident_bytes = 0.0
    for each in (steps := _to_the_peak(growth)):
        retained_bytes = each.resident(1).middle - resident_bytes
        if retained_bytes > 0:
            # What the heap happens to keep of a freed batch can resemble any growth curve.
            is_freed = each.step.is_counted and each.step.live_bytes < each.step.resident_bytes / 10
            is_batch = is_freed and each.is_unfilled and bool(each.step.batch_share)
            kind: Kind | Literal["batch"] = "batch" if is_batch else each.retained_kind
            parts.append(LineUsage(each.step.file, each.step.number, retained_bytes, kind))
        elif each is steps[-1]:  # its peak comes before it frees anything
            retained_bytes = 0
        else:
            parts = _freed(parts, -retained_bytes)
        resident_bytes += retained_bytes
    for last in steps[-1:]:
        is_batch = last.is_unfilled and bool(last.step.batch_share)
        transient_bytes = last.peak(1).middle - resident_bytes
        location = last.step.file, last.step.number
        parts.append(
            LineUsage(*location, transient_bytes, "batch" if is_batch else last.transient_kind)
        )
    by_line: dict[tuple[str, int], LineUsage] = {}
    for part in sorted(parts, key=lambda part: -part.size_bytes):
        known = by_line.get(part[:2], part._replace(size_bytes=0))
        by_line[part[:2]] = known._replace(size_bytes=known.size_bytes + part.size_bytes)
    return sorted(by_line.values(), key=lambda line: -line.size_bytes)


def uncertainties(growth: Growth) -> Iterator[tuple[Uncertainty, Step | LineUsage | None]]:
    """Why the range may be wide, the most important reason first."""
    widest = max(growth.steps, key=lambda each: each.peak(1).high, default=None)
    steps = growth.steps[: growth.steps.index(widest) + 1] if widest else []
    if shared_key_bytes(growth.evidence):
        yield "repeated", None
    yield from (("unfilled", each.step) for each in steps if each.is_unfilled)
    for each in (resident := usage_by_line(growth)):
        if each.size_bytes > resident[0].size_bytes / 4 and each.kind in (*SUPERLINEAR, "distinct"):
            yield "faster" if each.kind == "square" else "distinct", each
    if abs(growth.backtest_miss or 0) > _BAD_MISS:
        yield "backtest", None
    yield "noise", None


def _to_the_peak(growth: Growth) -> Sequence[StepForecast]:
    peaks = [each.peak(1).middle for each in growth.steps]
    # A later step that only keeps the same memory did not cause the peak.
    return next((growth.steps[: n + 1] for n, p in enumerate(peaks) if p > 0.99 * max(peaks)), ())


def _freed(parts: list[LineUsage], freed_bytes: float) -> list[LineUsage]:
    """Whose memory a step frees is not observed. Assume the line that is nearest in size."""
    left = []
    for part in sorted(parts, key=lambda part: abs(part.size_bytes - freed_bytes)):
        taken_bytes = min(part.size_bytes, freed_bytes)
        freed_bytes -= taken_bytes
        left.append(part._replace(size_bytes=part.size_bytes - taken_bytes))
    return left
