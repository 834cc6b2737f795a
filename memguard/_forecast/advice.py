"""What would fit: a share of the data, or a lower setting."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable

from memguard._forecast.model import causes
from memguard._forecast.model.fitting import Interval, interpolated
from memguard._forecast.model.growth import Growth, forecast_growth
from memguard._forecast.result import Forecast, SettingAdvice
from memguard._forecast.samples import Samples
from memguard._forecast.series import Series
from memguard._forecast.trials.measure import Run
from memguard._sizes import MIB, format_bytes

_LOWER_BY = 4
_MAX_VALUES = 6
_HELPFUL_RATIO = 0.85  # a lower value helps if it cuts a step's peak to this share
_NOISE_BYTES = MIB
# Shares of the headroom: the search aims at the first, and stops above the second.
_AIMED_SHARE, _ENOUGH_SHARE = 0.93, 0.75
_NEAR_RATIO = 1.3  # the search stops when a value that fits is this close to one that does not


def fitting_share(at: Callable[[float], Interval], samples: Samples, budget_bytes: int) -> float:
    """The largest share of the input that fits, whichever range of records it is. It may be 0."""

    def is_fitting(share: float) -> bool:
        return at(samples.worst_case_share(share)).high <= budget_bytes

    fits, exceeds = 1e-6, 1.0
    if not is_fitting(fits):
        return 0
    while exceeds > 1.005 * fits:
        middle = math.sqrt(fits * exceeds)
        fits, exceeds = (middle, exceeds) if is_fitting(middle) else (fits, middle)
    return fits


def without_claims_of_fit(result: Forecast) -> Forecast:
    """For trials that missed some of the build's work, and so cannot show that anything fits."""
    why = "the trials may have missed some of the build's work"
    settings = tuple(
        _undecided(each.name, each.value, why) if each.helps else each for each in result.settings
    )
    return dataclasses.replace(
        result, fitting_share=None, shards=None, suggested_limit=None, settings=settings
    )


class _NoTrial(Exception):
    """A trial with a lower value did not finish."""


def advise_on(name: str, series: Series, growth: Growth, headroom_bytes: float) -> SettingAdvice:
    """Search for the largest value of a setting that fits. Each value gets its own forecast.

    `headroom_bytes` is the budget as it would apply to a trial's process.
    """
    value, largest = series.settings[name], series.finished[-1]
    search, why = _Search(name, series, growth, headroom_bytes), "it is at its lowest"
    # A batch shows its cost only if it is smaller than the sample.
    lower = max(min(value, largest.sample.record_count) // _LOWER_BY, 1)
    try:
        if lower < value and not _saves(run := search.trial(lower, largest), largest):
            before, after = (
                format_bytes(each.peak_bytes - each.base_bytes) for each in (largest, run)
            )
            text = f"a trial took {after} at {lower}, and {before} at {value}"
            return SettingAdvice(
                name, value, False, None, f"Lowering {name} will not help: {text}."
            )
        while lower and lower not in search.highs and len(search.highs) <= _MAX_VALUES:
            search.forecast(lower)
            lower = search.next_value()
    except _NoTrial as error:
        why = str(error)
    if best := max(search.fitting, default=0):
        text = f"{name} up to {best:,} fits ({value:,} now)."
        if largest.sample.record_count < min(value, _LOWER_BY**2 * best):
            text += " A larger value may fit too: the samples were too small to tell."
        text += " Use it only if it leaves your result the same: a lower length may cut data."
        return SettingAdvice(name, value, True, best, text)
    if 1 in search.highs:
        text = f"Lowering {name} will not help enough: it would not fit even at 1."
        return SettingAdvice(name, value, False, None, text)
    return _undecided(name, value, why)


def _undecided(name: str, value: int, why: str) -> SettingAdvice:
    return SettingAdvice(name, value, None, None, f"No lower {name} was shown to fit: {why}.")


def _saves(run: Run, usual: Run) -> bool:
    """Whether any step's peak fell. A step that is small in a trial may dominate the real run."""
    peaks = {step.key: step.peak_bytes for step in run.steps}
    return any(
        peaks.get(step.key, 0) < _HELPFUL_RATIO * step.peak_bytes - _NOISE_BYTES
        for step in usual.steps
    )


class _Search:
    def __init__(self, name: str, series: Series, growth: Growth, headroom_bytes: float) -> None:
        self._name, self._series, self._growth = name, series, growth
        self._base_bytes = growth.evidence.trials[-1].base_bytes
        self._headroom_bytes = headroom_bytes - self._base_bytes
        # By the setting's value.
        self.highs = {series.settings[name]: growth.at(1).high - self._base_bytes}
        self._plateaued: set[int] = set()
        self._runs: dict[tuple[int, int], Run] = {}

    @property
    def fitting(self) -> list[int]:
        return sorted(value for value, high in self.highs.items() if high <= self._headroom_bytes)

    def trial(self, value: int, peer: Run) -> Run:
        count = peer.sample.record_count
        if (value, count) not in self._runs:
            run = self._series.extra(count, f"Trial with {self._name}={value}", {self._name: value})
            if run.is_timed_out:
                raise _NoTrial("time_limit (--time-limit) was too short")
            if not run.has_finished:
                cause = str(run.error or "a lack of memory").strip().splitlines()[-1]
                raise _NoTrial(f"a trial at {value} failed with {cause}")
            self._runs[value, count] = run
        return self._runs[value, count]

    def forecast(self, value: int) -> None:
        finished, evidence = self._series.finished, self._growth.evidence
        largest_count = finished[-1].sample.record_count
        peers = sorted(finished, key=lambda run: abs(run.sample.record_count / largest_count - 0.5))
        peers = [run for run in peers if run is not finished[-1]][:3]
        runs = [self.trial(value, peer) for peer in (finished[-1], *peers)]
        trials = sorted((run.measurement for run in runs), key=lambda sample: sample.record_share)
        growth = forecast_growth(evidence._replace(trials=trials, probes={}))
        high_bytes = growth.at(1).high + self._growth.probed_bytes - self._base_bytes
        fitting = self.fitting
        is_shown = not any(step.is_unfilled for step in growth.steps)  # the plateau was observed
        if causes.shape(growth) == "flat" and is_shown and high_bytes <= self._headroom_bytes:
            self._plateaued.add(value)
        elif len(fitting) > 1 and self._plateaued >= {*fitting[-2:]} and value <= largest_count:
            # The samples hold too few batches of this size to show a plateau. Two smaller sizes did
            # show one, so extrapolate from those.
            expected_bytes = interpolated([(each, self.highs[each]) for each in fitting], value)
            if runs[0].peak_bytes - self._base_bytes < expected_bytes < high_bytes:
                high_bytes = expected_bytes
                self._plateaued.add(value)
        self.highs[value] = high_bytes

    def next_value(self) -> int:
        """The next value to try, or 0 once the search is over."""
        fitting, aimed_bytes = self.fitting, _AIMED_SHARE * self._headroom_bytes
        fits = max(fitting, default=0)
        exceeds = min(value for value in self.highs if value > fits)
        if fits and (
            exceeds <= _NEAR_RATIO * fits or self.highs[fits] > _ENOUGH_SHARE * self._headroom_bytes
        ):
            return 0
        (first, second), highs = fitting[-2:] if fitting[1:] else sorted(self.highs)[:2], self.highs
        slope = (highs[second] - highs[first]) / (second - first)
        aimed = first + (aimed_bytes - highs[first]) / slope if slope > 0 else 0
        if not fits:
            return max(min(int(aimed), exceeds * 9 // 10), exceeds // _LOWER_BY**2, 1)
        # Linear interpolation is far off where the cost is curved. Unless it lands well inside the
        # interval, bisect geometrically.
        is_good = fitting[1:] and _NEAR_RATIO * fits < aimed < exceeds / _NEAR_RATIO
        return int(aimed if is_good else math.sqrt(fits * exceeds))
