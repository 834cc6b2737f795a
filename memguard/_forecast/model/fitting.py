"""Extrapolates one measured quantity from the trials to any share of the input.

Each candidate model is a linear combination of features of the input. All are fitted by weighted
least squares, and then averaged with weights that depend on their fit and a prior penalty. The
forecast is the median of that mixture, and the range runs from its 5th to its 95th percentile.
"""

from __future__ import annotations

import bisect
import collections
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from memguard._forecast.model.evidence import Curve
from memguard._sizes import KIB

Feature = Callable[[float, float], float]  # of a sample's share of the bytes, and of the records
Kind = Literal["flat", "records", "bytes", "distinct", "rows by distinct", "square"]
SUPERLINEAR: tuple[Kind, ...] = ("rows by distinct", "square")
# When a model that grows faster than linearly is accepted.
Superlinear = Literal["never", "if_proven", "if_it_fits"]
_RESIDENT_NOISE_BYTES = 150 * KIB  # between repeated trials; the kernel counts pages in batches
_EXACT_NOISE_BYTES = KIB  # in the allocators' counts, which include the interpreter's own
# A plateau needs trials of clearly different sizes, or slow linear growth would look like one.
_MAX_PLATEAU_START = 0.7  # of the largest trial

# Penalties are added to chi-squared: 2 more make a model e times less likely.
_PENALTIES: dict[Kind, float] = {
    "flat": 0,
    "bytes": 0,
    "records": 1,
    "distinct": 0,  # a candidate only if repeated records lowered the cost
    "rows by distinct": 5,
    "square": 4,
}
_TERM_PENALTY = 3  # for a second feature
_SKIP_PENALTY = 2.5  # for each small trial left out, in which a cache or a batch was still filling
# A superlinear model must beat every other's chi-squared by this. A hash table that has just
# doubled gains less.
_SUPERLINEAR_MARGIN = 20
_ONSET_PENALTY = 7  # in that comparison, for each trial that the slower model leaves out
_NOISE_SHARE = 0.02  # between samples of one size
_RECORD_NOISE_SHARE = 0.25  # between records of one length
_TABLE_NOISE_SHARE = 0.08  # distinct items are kept in tables, which grow by doubling
_COUNTED_NOISE_SHARE = 0.01  # of a dense table's live bytes, given its dimensions
_TAIL = 0.05  # the probability beyond each end of the range
_SIGMAS = ((-1.73, 1 / 6), (0.0, 2 / 3), (1.73, 1 / 6))  # Gauss-Hermite points of a normal
_POWERS = (0.3, 0.45, 0.6, 0.75, 0.9)  # exponents for distinct items that were not counted
_BEND = 0.07  # as a sample grows tenfold, that exponent falls by about a seventh


class Interval(NamedTuple):
    low: float
    middle: float
    high: float


class Point(NamedTuple):
    byte_share: float
    record_share: float
    size_bytes: float


class _Model(NamedTuple):
    kind: Kind
    features: tuple[Feature, ...]
    penalty: float = 0
    skipped_count: int = 0
    is_counted: bool = False  # its features are the input's own distinct counts


class _Fit(NamedTuple):
    model: _Model
    chi_squared: float
    degrees_of_freedom: int
    coefficients: list[float]  # of the constant, and of each feature
    # Combinations of those whose errors are independent, with a sigma of 1.
    basis: list[list[float]]

    def at(self, *shares: float) -> tuple[float, float]:
        """The predicted value and its standard error."""
        values = [1.0, *(feature(*shares) for feature in self.model.features)]
        error = math.hypot(*(_dot(row, values) for row in self.basis))
        return _dot(self.coefficients, values), error


class Trend:
    """The weighted average of all models that fit one quantity.

    `distinct` is None if repeated records did not lower the quantity.
    """

    def __init__(
        self,
        points: Sequence[Point],
        distinct: Sequence[Curve] | None,
        record_count: float,  # of the largest trial
        *,
        is_exact: bool,
        superlinear: Superlinear,
    ) -> None:
        noise_share = _NOISE_SHARE if distinct is None else _TABLE_NOISE_SHARE
        min_bytes = min(point.size_bytes for point in points)
        grown = [point.size_bytes - min_bytes for point in points]
        weights, exact_weights = (
            [1 / math.hypot(noise_bytes(is_exact), share * each) for each in grown]
            for share in (noise_share, _COUNTED_NOISE_SHARE)
        )
        excluded = SUPERLINEAR if superlinear == "never" else ()
        models = [m for m in _candidate_models(points, distinct) if m.kind not in excluded]
        fits = [fit for model in models if (fit := _fit(model, points, weights))]
        # The counts of several columns may each fit roughly, so reward one that fits exactly.
        gain = 2 * (len(points) - 2) * math.log(noise_share / _COUNTED_NOISE_SHARE)
        models = [m._replace(penalty=m.penalty - gain) for m in models if m.is_counted and is_exact]
        fits += [fit for model in models if (fit := _fit(model, points, exact_weights))]
        # If even the best model misses by more than the usual noise, scale the noise up.
        judged = [fit for fit in fits if fit.degrees_of_freedom >= max(len(points) - 3, 1)]
        self._noise = max(min(fit.chi_squared / fit.degrees_of_freedom for fit in judged), 1)

        def score(fit: _Fit, skip_penalty: float) -> float:
            skipped = skip_penalty * fit.model.skipped_count
            return fit.chi_squared / self._noise + fit.model.penalty + skipped

        # Resident memory stays flat while freed memory is reused, which also looks quadratic.
        onset_penalty = 2 * _SUPERLINEAR_MARGIN if is_exact else _ONSET_PENALTY
        slower = [fit for fit in fits if fit.model.kind not in SUPERLINEAR]
        needed = min(score(fit, onset_penalty) for fit in slower)
        # With few records, linear growth can look curved by chance.
        by_chance = 1 + (_RECORD_NOISE_SHARE / noise_share) ** 2 / record_count
        needed -= _SUPERLINEAR_MARGIN * by_chance if superlinear == "if_proven" else 0
        steep = [
            f for f in fits if f.model.kind in SUPERLINEAR and f.chi_squared / self._noise < needed
        ]
        scores = [(score(f, onset_penalty if steep else _SKIP_PENALTY), f) for f in slower + steep]
        best = min(each for each, _ in scores)
        weighted = [(math.exp((best - each) / 2), fit) for each, fit in scores]
        self._weighted_fits = [pair for pair in weighted if pair[0] > _TAIL / 20]
        by_kind: dict[Kind, float] = collections.defaultdict(float)
        for weight, fit in self._weighted_fits:
            by_kind[fit.model.kind] += weight
        self.kind = max(sorted(by_kind), key=by_kind.__getitem__)

    def at(self, share: float, record_share: float | None = None) -> Interval:
        outcomes = []
        for weight, fit in self._weighted_fits:
            size_bytes, error_bytes = fit.at(share, record_share or share)
            error_bytes *= math.sqrt(self._noise)
            outcomes += [(size_bytes + z * error_bytes, weight * part) for z, part in _SIGMAS]
        outcomes.sort()
        totals = list(itertools.accumulate(weight for _, weight in outcomes))
        ranks = (bisect.bisect(totals, part * totals[-1]) for part in (_TAIL, 0.5, 1 - _TAIL))
        return Interval(*(outcomes[rank][0] for rank in ranks))


def noise_bytes(is_exact: bool) -> int:
    return _EXACT_NOISE_BYTES if is_exact else _RESIDENT_NOISE_BYTES


def interpolated(curve: Curve, x: float) -> float:
    """Interpolate or extrapolate linearly from the two nearest points."""
    index = min(max(bisect.bisect(curve, (x, math.inf)), 1), len(curve) - 1)
    (x0, y0), (x1, y1) = curve[index - 1], curve[index]
    return y1 if x0 == x1 else y0 + (y1 - y0) * (x - x0) / (x1 - x0)


def _candidate_models(
    points: Sequence[Point], distinct: Sequence[Curve] | None
) -> Iterator[_Model]:
    largest = points[-1]
    line_penalty = _TERM_PENALTY * bool(distinct)  # prefer the input's own distinct counts
    lines: dict[Kind, Feature] = {"bytes": lambda b, _: b, "records": lambda _, r: r}
    for skipped_count in range(len(points) - 1):
        start_share = points[skipped_count].record_share
        if not skipped_count or start_share < _MAX_PLATEAU_START * largest.record_share:
            yield _Model("flat", (), _PENALTIES["flat"], skipped_count)
        for kind, line in lines.items():
            yield _Model(kind, (line,), _PENALTIES[kind] + line_penalty, skipped_count)
    for line in lines.values():  # repeated records would not lower a truly quadratic cost
        yield from _family("square", [_times(line, line)], line, 2 * line_penalty)
    powers = [_heaps_law(power, largest.byte_share) for power in _POWERS]
    items = [*map(_counted, distinct or ())]
    tables = [_times(rows, each) for each in items for rows in (lines["records"], each)]
    yield from (m._replace(is_counted=True) for m in _family("rows by distinct", tables, None))
    tables = [_times(lines["records"], each) for each in powers]
    yield from _family("rows by distinct", tables, None, line_penalty)
    if distinct is not None:
        yield from _family("distinct", items, lines["bytes"])
        yield from _family("distinct", powers, lines["bytes"], line_penalty)


def _family(
    kind: Kind, features: Sequence[Feature], line: Feature | None, penalty: float = 0
) -> Iterator[_Model]:
    """One model for each feature, alone and with a linear term. They share one prior."""
    for feature in features:
        own_penalty = penalty + _PENALTIES[kind] + math.log(len(features))
        yield _Model(kind, (feature,), own_penalty)
        if line:
            yield _Model(kind, (feature, line), own_penalty + _TERM_PENALTY)


def _times(first: Feature, second: Feature) -> Feature:
    return lambda *shares: first(*shares) * second(*shares)


def _heaps_law(power: float, largest_share: float) -> Feature:
    def feature(byte_share: float, _record_share: float) -> float:
        span = math.log(byte_share / largest_share)
        return math.exp(power * (-math.expm1(-_BEND * span) / _BEND if span > 0 else span))

    return feature


def _counted(curve: Curve) -> Feature:
    logs = [(math.log(share), math.log(max(count, 1))) for share, count in curve]
    return lambda byte_share, _: math.exp(interpolated(logs, math.log(byte_share)))


def _fit(model: _Model, points: Sequence[Point], weights: Sequence[float]) -> _Fit | None:
    """Weighted least squares by Gram-Schmidt. None with too few points or a negative slope."""
    points, weights = points[model.skipped_count :], weights[model.skipped_count :]
    count = len(model.features) + 1
    if len(points) <= count:
        return None
    rest = [point.size_bytes * weight for point, weight in zip(points, weights, strict=True)]
    columns: list[list[float]] = []
    basis: list[list[float]] = []
    coefficients = [0.0] * count
    for index, feature in enumerate((lambda *_: 1.0, *model.features)):
        column = [feature(*point[:2]) * w for point, w in zip(points, weights, strict=True)]
        mix, length = [float(at == index) for at in range(count)], math.hypot(*column)
        for earlier, earlier_mix in zip(columns, basis, strict=True):
            overlap = _dot(column, earlier)
            column, mix = _plus(column, earlier, -overlap), _plus(mix, earlier_mix, -overlap)
        if (own_length := math.hypot(*column)) <= 1e-6 * length:  # the features are collinear
            return None
        columns.append([value / own_length for value in column])
        basis.append([value / own_length for value in mix])
        part = _dot(rest, columns[-1])
        rest, coefficients = _plus(rest, columns[-1], -part), _plus(coefficients, basis[-1], part)
    if min(coefficients[1:], default=0) < 0:
        return None
    return _Fit(model, _dot(rest, rest), len(points) - count, coefficients, basis)


def _dot(first: Sequence[float], second: Sequence[float]) -> float:
    return sum(a * b for a, b in zip(first, second, strict=True))


def _plus(first: Sequence[float], second: Sequence[float], factor: float) -> list[float]:
    return [a + factor * b for a, b in zip(first, second, strict=True)]
