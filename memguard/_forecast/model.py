"""Fits the growth of a few trials, and carries it to the whole input with a range.

The candidates are `base + scale * share ** power`, each fitted with and without the smallest
trials, which start-up costs distort. Powers 1 and 2 are favoured, since most builds follow them and
a free power is unstable on small samples. A power below 1 is not carried on as it is: the count of
distinct items bends further as a text grows, so the curves of words and word pairs in this very
input say how much. The range covers every candidate that the trials cannot tell from the best.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from memguard._sizes import KIB, MIB

Curve = Sequence[tuple[float, float]]  # (share of the input, figure), at rising shares

_POWERS = [step / 40 for step in range(2, 121)]
_NOISE_BYTES, _NOISE_SHARE = 300 * KIB, 0.015  # of repeated trials; allocators grow in steps
# Scores are chi-squared values.
_FREE_POWER_COST, _SQUARE_COST, _DROP_COST, _PLAUSIBLE_WITHIN = 5.0, 1.0, 3.0, 3.0
# How far low and high lie from the forecast at the least, as factors on the growth.
_SPREADS = {"flat": 1.5, "linear": 1.12, "slowing": 1.4, "faster": 1.25}
_LEAST_SPREAD_BYTES = MIB


class Point(NamedTuple):
    byte_share: float
    record_share: float
    peak_bytes: float


@dataclass(frozen=True)
class Growth:
    """Figures are a trial's own, for the whole input."""

    shape: str
    base_bytes: float
    top: Point
    low_bytes: float
    peak_bytes: float
    high_bytes: float

    def at(self, share: float, whole_bytes: float) -> float:
        """The way from the largest trial to one of the three figures, as a power of the share."""
        grown_bytes = max(self.top.peak_bytes - self.base_bytes, 1.0)
        whole_grown_bytes = max(whole_bytes - self.base_bytes, grown_bytes)
        power = math.log(grown_bytes / whole_grown_bytes) / math.log(min(self.top.byte_share, 0.99))
        return self.base_bytes + whole_grown_bytes * math.pow(share, power)


class _Fit(NamedTuple):
    power: float
    misfit: float
    cost: float
    spare_count: int  # points beyond the parameters
    base_bytes: float
    scale_bytes: float  # the growth at the largest trial
    scale_error_bytes: float
    top_share: float


def fit_growth(points: Sequence[Point], distinct_curves: Callable[[], Sequence[Curve]]) -> Growth:
    """`points` are at rising shares, at least three of them."""
    fits = list(_fits(points))
    # Where even the best fit misses by more than noise, as with tables that double, so may all.
    noise = max(
        1.0,
        min(f.misfit / f.spare_count for f in fits if f.spare_count >= len(points) - 3)
        if len(points) > 3
        else 1.0,
    )
    scored = sorted((fit.misfit / noise + fit.cost, fit) for fit in fits)
    best = scored[0][1]
    plausible = [fit for score, fit in scored if score < scored[0][0] + _PLAUSIBLE_WITHIN]
    curves = distinct_curves() if any(0.3 < fit.power < 0.95 for fit in plausible) else ()

    def whole(fit: _Fit, errors: float = 0) -> float:
        scale_bytes = max(0, fit.scale_bytes + errors * fit.scale_error_bytes * math.sqrt(noise))
        return fit.base_bytes + scale_bytes * _factor(fit.power, fit.top_share, curves)

    base_bytes, top_bytes = min(p.peak_bytes for p in points), max(p.peak_bytes for p in points)
    peak_bytes = max(whole(best), top_bytes)
    is_flat = peak_bytes - base_bytes < 1.5 * (top_bytes - base_bytes) + _LEAST_SPREAD_BYTES
    shape = "slowing" if best.power < 0.95 else "faster" if best.power > 1.05 else "linear"
    shape = "flat" if is_flat and points[-1].byte_share < 0.5 else shape
    grown_bytes, spread = peak_bytes - base_bytes, _SPREADS[shape]
    lows = [base_bytes + grown_bytes / spread, *(whole(fit, -1.5) for fit in plausible)]
    highs = [base_bytes + grown_bytes * spread, *(whole(fit, 1.5) for fit in plausible)]
    low_bytes = max(min(lows), top_bytes) - _LEAST_SPREAD_BYTES
    return Growth(
        shape, base_bytes, points[-1], low_bytes, peak_bytes, max(highs) + _LEAST_SPREAD_BYTES
    )


def _fits(points: Sequence[Point]) -> Iterator[_Fit]:
    base_bytes = min(point.peak_bytes for point in points)
    noises = [_NOISE_BYTES + _NOISE_SHARE * (point.peak_bytes - base_bytes) for point in points]
    for measure in range(2):  # the cost may follow the bytes or the number of records
        for dropped in range(len(points) - 2):
            kept = points[dropped:]
            if dropped and kept[0][measure] > 0.55 * kept[-1][measure]:
                break
            for power in _POWERS:
                is_free = power not in (1, 2)
                cost = _FREE_POWER_COST if is_free else _SQUARE_COST * (power - 1)
                top_share = kept[-1][measure]
                xs = [(point[measure] / top_share) ** power for point in kept]
                line = _line(xs, [point.peak_bytes for point in kept], noises[dropped:])
                cost += dropped * _DROP_COST + measure
                yield _Fit(power, line[0], cost, len(kept) - 2, *line[1:], top_share)


def _line(
    xs: list[float], ys: list[float], noises: list[float]
) -> tuple[float, float, float, float]:
    """By weighted least squares: the misfit, the intercept, the slope and the slope's error."""
    rows = [(x, y, noise**-2) for x, y, noise in zip(xs, ys, noises, strict=True)]
    total = sum(weight for _, _, weight in rows)
    mean_x = sum(x * weight for x, _, weight in rows) / total
    mean_y = sum(y * weight for _, y, weight in rows) / total
    spread = sum(weight * (x - mean_x) ** 2 for x, _, weight in rows) or 1e-30
    slope = max(0.0, sum(weight * (x - mean_x) * (y - mean_y) for x, y, weight in rows) / spread)
    intercept = mean_y - slope * mean_x
    misfit = sum(weight * (y - intercept - slope * x) ** 2 for x, y, weight in rows)
    return misfit, intercept, slope, spread**-0.5


def _factor(power: float, share: float, curves: Sequence[Curve]) -> float:
    """How many times the largest trial's growth the whole input's is."""
    span = -math.log(share)
    known = [(0.0, 0.0), (1.0, span)]  # a power among the trials, and the log of its factor
    for curve in curves:
        logs = [(math.log(x), math.log(y)) for x, y in curve if x > 0 and y > 0]
        if len(logs) < 2 or logs[0][0] == logs[1][0]:
            continue
        local, last = (_slope(*pair) for pair in (logs[:2], logs[-2:]))
        whole = logs[-1][1] - last * logs[-1][0]
        if 0.05 < local < 0.98:
            known.append((local, (whole - logs[1][1]) * span / max(-logs[1][0], 1e-9)))
    if power >= 1:
        return math.exp(power * span)
    known.sort()
    index = bisect.bisect(known, (power, math.inf))
    return math.exp(
        known[index][1] + _slope(*known[index - 1 : index + 1]) * (power - known[index][0])
    )


def _slope(first: tuple[float, float], second: tuple[float, float]) -> float:
    return (second[1] - first[1]) / (second[0] - first[0])
