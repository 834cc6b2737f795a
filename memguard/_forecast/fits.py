"""Fits every candidate curve to the trials' peaks, by least squares.

The candidates are `base + scale * share ** power`, each with and without the smallest trials, which
start-up distorts.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memguard._sizes import KIB

NOISE_BYTES = 50 * KIB  # of repeated trials
FREE_POWER_COST, _DROP_COST = 8.0, 1.5  # added to chi-squared values
_SHAPES = [(n / 40, 0.0) for n in range(2, 121)] + [(2.0, n / 20) for n in range(1, 19)]


class Point(NamedTuple):
    byte_share: float
    record_share: float
    peak_bytes: float
    held_bytes: float = 0  # what the build still had at its end, where that is known
    allocated_bytes: float = 0  # the part of that in large blocks


class Fit(NamedTuple):
    power: float
    misfit: float
    cost: float
    spare_count: int  # points beyond the parameters
    base_bytes: float
    scale_bytes: float  # the growth at the largest trial
    scale_error_bytes: float
    top_share: float
    linear_part: float  # of that growth; a square seldom comes without a straight line


def shape_at(x: float, power: float, linear_part: float) -> float:
    return linear_part * x + (1 - linear_part) * math.pow(x, power)


def all_fits(points: Sequence[Point], noise_share: float, measures: int = 2) -> Iterator[Fit]:
    base_bytes = min(point.peak_bytes for point in points)
    noises = [NOISE_BYTES + noise_share * (point.peak_bytes - base_bytes) for point in points]
    for measure in range(measures):  # the cost may follow the bytes or the number of records
        for dropped in range(len(points) - 2):
            kept = points[dropped:]
            if dropped and kept[0].record_share > 0.55 * kept[-1].record_share:
                break
            # Over a few large trials alone, any noise could pass for a rising curve.
            for power, linear_part in (s for s in _SHAPES if s[0] <= 1 or not dropped):
                top_share = kept[-1][measure]
                xs = [shape_at(point[measure] / top_share, power, linear_part) for point in kept]
                line = _line(xs, [point.peak_bytes for point in kept], noises[dropped:])
                if dropped and power < 1 and line[1] < base_bytes - noises[-1]:
                    continue  # it bends only by starting far below where the build does
                cost = dropped * _DROP_COST + measure + linear_part * FREE_POWER_COST
                yield Fit(power, line[0], cost, len(kept) - 2, *line[1:], top_share, linear_part)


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
