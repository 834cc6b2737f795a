"""What would fit: a share of the data, a number of shards, or a lower setting."""

from __future__ import annotations

import math
from collections.abc import Callable

from memguard._forecast.model import Growth
from memguard._forecast.result import SettingAdvice
from memguard._forecast.series import Series
from memguard._sizes import MIB, format_bytes

_LOWER_BY = 4
_HELPS_BELOW = 0.85  # of the forecast growth
_NOISE_BYTES = MIB


def fitting_share(high_at: Callable[[float], float], budget_bytes: int) -> float | None:
    """The largest share whose high figure is within the budget; None if not even a little is."""
    fits, exceeds = 1e-6, 1.0
    if high_at(fits) > budget_bytes:
        return None
    for _ in range(30):
        middle = math.sqrt(fits * exceeds)
        fits, exceeds = (middle, exceeds) if high_at(middle) <= budget_bytes else (fits, middle)
    return fits


def advise_on(name: str, series: Series, growth: Growth, room_bytes: float) -> SettingAdvice:
    """Try lower values. `room_bytes` is the budget in a trial's own terms."""
    value, top = series.settings[name], series.finished[-1]
    known = [(value, growth.high_bytes)]
    lower = value // _LOWER_BY or 1
    while lower < known[-1][0] and len(known) < 4:
        outcome = _high_with(name, lower, series, growth)
        if outcome is None:
            break
        known.append((lower, outcome[0]))
        helps = outcome[0] - growth.base_bytes < _HELPS_BELOW * (
            growth.high_bytes - growth.base_bytes
        )
        # A batch that is larger than the whole sample shows no effect yet.
        is_saturated = lower >= top.drawn.record_count and "batch" in name
        if not helps and not is_saturated:
            before, after = (
                format_bytes(max(0, b - growth.base_bytes)) for b in (top.peak_bytes, outcome[1])
            )
            figures = f"a trial took {after} at {lower}, and {before} at {value}"
            text = f"Lowering {name} will not help: {figures}."
            return SettingAdvice(name, value, False, None, text)
        if outcome[0] <= room_bytes or not series.has_time_for(0):
            break
        guess = _largest_fitting(known, room_bytes) if helps else top.drawn.record_count
        lower = max(1, min(lower // _LOWER_BY, guess // 2 or lower // _LOWER_BY**2))
    if len(known) == 1:
        why = "" if series.has_time_for(0) else " within time_limit (--time-limit)"
        text = f"No trial with a lower {name} finished{why}."
        return SettingAdvice(name, value, None, None, text)
    largest = _largest_fitting(known, room_bytes)
    if not largest:
        text = f"Lowering {name} will not help enough: it would not fit even at 1."
        return SettingAdvice(name, value, False, None, text)
    return SettingAdvice(
        name, value, True, largest, f"{name} up to {largest:,} fits ({value:,} now)."
    )


def _high_with(name: str, value: int, series: Series, growth: Growth) -> tuple[float, int] | None:
    """The high figure at this value, and its trial's peak."""
    top = series.finished[-1]
    run = series.extra(top.drawn.record_count, f"Trial with {name}={value}", {name: value})
    if not run.has_finished:
        return None
    saved_bytes = top.peak_bytes - run.peak_bytes
    if saved_bytes < max(_NOISE_BYTES, 0.05 * (top.peak_bytes - growth.base_bytes)):
        return growth.high_bytes, run.peak_bytes
    # A saving may be a fixed sum or a share of the growth. A smaller trial tells which.
    small = min(
        series.finished, key=lambda each: abs(each.drawn.record_count - top.drawn.record_count / 2)
    )
    other = series.extra(small.drawn.record_count, f"Trial with {name}={value}", {name: value})
    if not other.has_finished:
        return None
    beyond_bytes = growth.high_bytes - top.peak_bytes
    if growth.shape == "flat":
        rise = (run.peak_bytes - growth.base_bytes) / max(top.peak_bytes - growth.base_bytes, 1)
    else:
        rise = (run.peak_bytes - other.peak_bytes) / max(top.peak_bytes - small.peak_bytes, 1)
    return run.peak_bytes + beyond_bytes * min(max(rise, 0), 1) + _NOISE_BYTES, run.peak_bytes


def _largest_fitting(known: list[tuple[int, float]], room_bytes: float) -> int:
    """Along the line through the two lowest values tried. 0 if there is none."""
    (upper, upper_bytes), (lower, lower_bytes) = known[-2:]
    slope = (upper_bytes - lower_bytes) / (upper - lower)
    if slope <= 0:
        return lower if lower_bytes <= room_bytes else 0
    return max(0, min(upper - 1, int(lower + (room_bytes - lower_bytes) / slope)))
