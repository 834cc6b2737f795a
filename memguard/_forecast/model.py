"""Chooses the growth that a few trials show, and carries it to the whole input with a range.

The range covers every candidate in fits.py that the trials cannot tell from the best.

A free power is unstable on small samples, and a curve that bends down has two causes with very
different ends: a cache that fills and leaves a straight line, or a count of distinct items. One
more trial, on repeated records, tells them apart. For the first, powers 1 and 2 are favoured. For
the second, the input's own curves of distinct words and word pairs say how the bend goes on.
"""

from __future__ import annotations

import bisect
import itertools
import math
import operator
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from memguard._forecast.fits import FREE_POWER_COST, NOISE_BYTES, Fit, Point, all_fits, shape_at
from memguard._sizes import KIB, MIB

Curve = Sequence[tuple[float, float]]  # (share of the input, figure), at rising shares

_NOISE_SHARE = 0.01  # of repeated trials
_TABLE_NOISE_SHARE = 0.1  # hash tables grow by doubling
# Costs are added to chi-squared values.
_SQUARE_COST, _PLAUSIBLE_WITHIN = 1.0, 2.5
_CLEAN_BELOW = 2.0  # misfit for each spare point
_CLEAR_BEND_BELOW = 0.6  # a power that no straight line could be taken for
# How far low and high lie from the forecast at the least, as factors on the growth.
_SPREADS = {
    "flat": (1.5, 1.5),
    "linear": (1.15, 1.15),
    "slowing": (1.5, 1.85),
    "faster": (1.35, 1.5),
    "tables": (1.5, 1.5),  # in a line too, but a hash table may have just doubled, or be about to
}
_LEAST_SPREAD_BYTES = MIB
_CLEAR_GROWTH_BYTES = 4 * MIB  # with less, a bend can pass for a clean line
_HELD_FROM = 0.3  # of the growth
_MARK_STEP_BYTES = 300 * KIB  # the kernel's high-water mark moves in steps that look like bends
_ARENA_BYTES = MIB
_DISTINCT_FROM, _DISTINCT_UP_TO = 0.2, 0.8  # a share outside these is noise around none or all


@dataclass(frozen=True)
class Growth:
    """Figures are a trial's own, for the whole input."""

    shape: str
    base_bytes: float
    top: Point
    low_bytes: float
    peak_bytes: float
    high_bytes: float
    level_share: float = 1.0  # where the growth ends

    def at(self, share: float, whole_bytes: float) -> float:
        """The way from the largest trial to one of the three figures, as a power of the share."""
        grown_bytes = max(self.top.peak_bytes - self.base_bytes, 1.0)
        whole_grown_bytes = max(whole_bytes - self.base_bytes, grown_bytes)
        top_share = min(self.top.byte_share / self.level_share, 0.99)
        power = math.log(grown_bytes / whole_grown_bytes) / math.log(top_share)
        share = min(share / self.level_share, 1)
        return self.base_bytes + whole_grown_bytes * math.pow(share, power)


class _Outlook(NamedTuple):
    power: float
    low_bytes: float
    peak_bytes: float
    high_bytes: float


def fit_growth(
    points: Sequence[Point],
    measure_distinct_share: Callable[[], float | None],
    count_distinct: Callable[[], Sequence[Curve]],
) -> Growth:
    """`points` are at rising shares, at least three. The functions are called only if needed."""
    base_bytes, top_bytes = min(p.peak_bytes for p in points), max(p.peak_bytes for p in points)
    fits = list(all_fits(points, _NOISE_SHARE))
    whole_fits = [fit for fit in fits if fit.spare_count == len(points) - 2]
    line = next(fit for fit in whole_fits if fit.power == 1)
    outlook = _first_outlook(points, fits, line)
    is_clean = top_bytes - base_bytes > _CLEAR_GROWTH_BYTES and any(
        f.power in (1, 2) and not f.linear_part and f.misfit < _CLEAN_BELOW * f.spare_count
        for f in whole_fits
    )
    is_flat = outlook.peak_bytes - base_bytes < 2 * (top_bytes - base_bytes) + _LEAST_SPREAD_BYTES
    is_flat &= points[-1].byte_share < 0.2
    weight = 0.0
    if not (is_clean or is_flat):
        weight = ((measure_distinct_share() or 0) - _DISTINCT_FROM) / (
            _DISTINCT_UP_TO - _DISTINCT_FROM
        )
        if weight < 1 and outlook.power < 1:  # the bend may be a cache that has filled
            straight = _outlook([fit for fit in fits if fit.power == 1], _plain_cost)
            outlook = _late_outlook(points) or outlook
            outlook = outlook._replace(high_bytes=max(outlook.high_bytes, straight.peak_bytes))
        if weight > 0:
            outlook = _blend(_distinct_outlook(points, count_distinct()), outlook, min(weight, 1))
    if held := _held_square(points):
        outlooks, squares = [outlook, held], [fit for fit in whole_fits if fit.power == 2]
        if min(fit.misfit for fit in squares) < line.misfit:  # so the peak's bend is no noise
            outlooks.append(_outlook(squares, _plain_cost))
        outlook = max(outlooks, key=lambda each: each.peak_bytes)
    elif outlook.power > 1:
        outlook = _lagging_line(points, outlook) or outlook
    shape = "slowing" if outlook.power < 0.95 else "faster" if outlook.power > 1.05 else "linear"
    shape, peak_bytes = (
        "flat" if is_flat and outlook.power < 2 else shape,
        max(outlook.peak_bytes, top_bytes),
    )
    grown_bytes, spread = peak_bytes - base_bytes, _SPREADS[shape]
    if shape == "linear" and weight > 0.5:
        spread = _SPREADS["tables"]
    low_bytes = max(min(outlook.low_bytes, base_bytes + grown_bytes / spread[0]), top_bytes)
    high_bytes = max(outlook.high_bytes, base_bytes + grown_bytes * spread[1])
    if shape == "flat":
        high_bytes = max(high_bytes, _at_late_rate(points))
    unseen_bytes = _MARK_STEP_BYTES if shape == "linear" else NOISE_BYTES  # in the largest trial
    high_bytes = max(high_bytes, peak_bytes + unseen_bytes / points[-1].byte_share)
    figures = (low_bytes - _LEAST_SPREAD_BYTES, peak_bytes, high_bytes + _LEAST_SPREAD_BYTES)
    return Growth(shape, base_bytes, points[-1], *figures)


def interpolated(curve: Curve, x: float) -> float:
    """On the straight line through the two nearest points."""
    index = min(max(bisect.bisect(curve, (x, math.inf)), 1), len(curve) - 1)
    (x0, y0), (x1, y1) = curve[index - 1], curve[index]
    return y1 if x0 == x1 else y0 + (y1 - y0) * (x - x0) / (x1 - x0)


def _first_outlook(points: Sequence[Point], fits: Sequence[Fit], line: Fit) -> _Outlook:
    """By the peaks alone. Bends that are within the noise only widen the range."""
    outlook = _outlook(fits, _plain_cost)
    if _has_levelled_off(points):
        top_bytes = max(point.peak_bytes for point in points)
        return _Outlook(0, top_bytes, top_bytes, outlook.high_bytes)
    misses = (
        line.base_bytes + line.scale_bytes * p.byte_share / line.top_share - p.peak_bytes
        for p in points
    )
    if max(map(abs, misses)) >= _MARK_STEP_BYTES:
        return outlook
    rising = [fit for fit in fits if fit.power >= 1 and fit.spare_count >= len(points) - 5]
    plain = _outlook([fit for fit in rising if fit.linear_part < 0.5], _plain_cost)
    is_faint = line.scale_bytes < 4 * _MARK_STEP_BYTES
    return plain._replace(
        low_bytes=min(plain.low_bytes, outlook.low_bytes) if is_faint else plain.low_bytes,
        high_bytes=max(plain.high_bytes, _outlook(rising, _plain_cost).high_bytes),
    )


def _has_levelled_off(points: Sequence[Point]) -> bool:
    """A build that frees its objects still touches the rest of one of Python's arenas, in a single
    step and at no fixed size. Among trials that are level otherwise, that is no sign of a line."""
    late = [p.peak_bytes for p in points if p.byte_share >= points[-1].byte_share / 5]
    step_bytes = max((after - before for before, after in itertools.pairwise(late)), default=0)
    span_bytes = max(late) - min(late)
    is_one_step = span_bytes < min(2.5 * step_bytes, _ARENA_BYTES + _MARK_STEP_BYTES)
    return len(late) > 4 and is_one_step and min(late) - points[0].peak_bytes > 2 * _ARENA_BYTES


def _plain_cost(power: float) -> float:
    if power < _CLEAR_BEND_BELOW:
        return _SQUARE_COST
    return {1.0: 0, 2.0: _SQUARE_COST}.get(power, FREE_POWER_COST)


def _plain_factor(fit: Fit) -> float:
    return shape_at(1 / fit.top_share, fit.power, fit.linear_part)


def _outlook(
    fits: Sequence[Fit],
    cost_of: Callable[[float], float],
    factor_of: Callable[[Fit], float] = _plain_factor,
) -> _Outlook:
    # Where even the best fit misses by more than the usual noise, so may all.
    most_spare = max(fit.spare_count for fit in fits)
    least_noise = 0.1 if most_spare >= 6 else 1.0  # many trials can show that there is less
    noise = max(
        least_noise, min(f.misfit / f.spare_count for f in fits if 2 * f.spare_count > most_spare)
    )
    scored = sorted((fit.misfit / noise + fit.cost + cost_of(fit.power), fit) for fit in fits)
    plausible = [fit for score, fit in scored if score < scored[0][0] + _PLAUSIBLE_WITHIN]

    def whole(fit: Fit, errors: float = 0) -> float:
        scale_bytes = max(0, fit.scale_bytes + errors * fit.scale_error_bytes * math.sqrt(noise))
        return fit.base_bytes + scale_bytes * factor_of(fit)

    lows, highs = ([whole(fit, errors) for fit in plausible] for errors in (-1, 1))
    return _Outlook(plausible[0].power, min(lows), whole(plausible[0]), max(highs))


def _held_square(points: Sequence[Point]) -> _Outlook | None:
    """A result that grows with the square is small in trials, and hides below an earlier peak."""
    offset_bytes = points[0].peak_bytes - points[0].allocated_bytes
    held = [point._replace(peak_bytes=point.allocated_bytes + offset_bytes) for point in points]
    grown_bytes = held[-1].peak_bytes - held[0].peak_bytes
    if len(held) < 6 or grown_bytes < 2 * NOISE_BYTES:
        return None
    fits = [fit for fit in all_fits(held, _NOISE_SHARE) if fit.spare_count == len(held) - 2]
    line = min(fit.misfit for fit in fits if fit.power == 1)
    if line < _CLEAN_BELOW * len(held):  # a slight bend may come from which records were drawn
        fits = [fit for fit in fits if fit.linear_part < 0.5]
    square = min(fit.misfit for fit in fits if fit.power == 2)
    if 4 * square >= line or square >= len(held):
        return None
    outlook = _outlook(fits, _plain_cost)
    # Making a result often takes a copy of it, which hides there too.
    copied_bytes = 2 * outlook.peak_bytes - points[0].peak_bytes
    return outlook._replace(high_bytes=max(outlook.high_bytes, copied_bytes))


def _lagging_line(points: Sequence[Point], bent: _Outlook) -> _Outlook | None:
    """Peaks bend up while they rise out of start-up's. What the build keeps shows the true line."""
    first, middle, top = points[0], _middle(points), points[-1]
    for kept in (operator.attrgetter("held_bytes"), operator.attrgetter("allocated_bytes")):
        grown_bytes, late_bytes = kept(top) - kept(first), kept(top) - kept(middle)
        is_straight = late_bytes < 1.2 * grown_bytes * (1 - middle.byte_share / top.byte_share)
        if is_straight and grown_bytes > top.peak_bytes - first.peak_bytes:
            whole_bytes = _at_late_rate(points)
            is_explained = top.peak_bytes - middle.peak_bytes < 1.2 * late_bytes
            high_bytes = whole_bytes if is_explained else bent.high_bytes
            return _Outlook(1, whole_bytes, whole_bytes, high_bytes)
    return None


def _middle(points: Sequence[Point]) -> Point:
    return min(points[1:-1], key=lambda point: abs(point.byte_share - points[-1].byte_share / 2))


def _at_late_rate(points: Sequence[Point]) -> float:
    """The whole input's peak, if it goes on as it does among the largest trials."""
    return interpolated([(p.byte_share, p.peak_bytes) for p in (_middle(points), points[-1])], 1)


def _late_outlook(points: Sequence[Point]) -> _Outlook | None:
    """Results that are kept go on piling up, whatever bent the curve before."""
    middle, top = _middle(points), points[-1]
    if top.held_bytes - middle.held_bytes < _HELD_FROM * (top.peak_bytes - middle.peak_bytes):
        return None
    whole_bytes = _at_late_rate(points)
    return _Outlook(1, (top.peak_bytes + 3 * whole_bytes) / 4, whole_bytes, whole_bytes)


def _distinct_outlook(points: Sequence[Point], curves: Sequence[Curve]) -> _Outlook:
    span = -math.log(points[-1].byte_share)
    known = [(0.0, 0.0), (1.0, span)]  # a power among the trials, and the log of its factor
    for curve in curves:
        logs = [(math.log(x), math.log(y)) for x, y in curve if x > 0 and y > 0]
        if len(logs) > 1 and logs[0][0] < logs[1][0]:
            power = (logs[1][1] - logs[0][1]) / (logs[1][0] - logs[0][0])
            if 0.05 < power < 0.98:
                known.append((power, interpolated(logs, 0) - interpolated(logs, -span)))
    known.sort()
    usual = [power for power, _ in known[1:]]
    small_count = sum(point.byte_share < points[-1].byte_share / 10 for point in points[1:-2])
    points = [points[0], *points[1 + small_count :]]  # the curves are measured over the same sizes
    smooth = _without_table_steps(points)
    noise_share = _NOISE_SHARE if smooth else _TABLE_NOISE_SHARE
    fits = [fit for fit in all_fits(smooth or points, noise_share, measures=1) if fit.power <= 1]
    return _outlook(
        [fit for fit in fits if fit.spare_count == len(points) - 2],
        lambda power: 20 * min(abs(power - each) for each in usual) + (power == 1),
        lambda fit: math.exp(interpolated(known, fit.power)),
    )


def _without_table_steps(points: Sequence[Point]) -> list[Point] | None:
    """Python's small objects grow smoothly, and stand in for a peak that they are much of."""
    first, top = points[0], points[-1]
    smalls = [
        p.held_bytes - p.allocated_bytes - (first.held_bytes - first.allocated_bytes)
        for p in points
    ]
    if smalls[-1] < max(_HELD_FROM * (top.peak_bytes - first.peak_bytes), _MARK_STEP_BYTES):
        return None
    ratio = statistics.mean(  # over one doubling, so over every state of a table
        (point.peak_bytes - first.peak_bytes) / max(small_bytes, smalls[-1] / 4)
        for point, small_bytes in zip(points, smalls, strict=True)
        if point.byte_share > 0.45 * top.byte_share
    )
    return [
        point._replace(peak_bytes=first.peak_bytes + ratio * small_bytes)
        for point, small_bytes in zip(points, smalls, strict=True)
    ]


def _blend(first: _Outlook, second: _Outlook, weight: float) -> _Outlook:
    return _Outlook(*(weight * a + (1 - weight) * b for a, b in zip(first, second, strict=True)))
