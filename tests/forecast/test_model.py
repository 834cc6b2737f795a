"""The growth model, on recorded trials."""

from support import MIB

from memguard._forecast.fits import Point
from memguard._forecast.model import fit_growth

PERCENTS = [0.02, 0.13, 0.25, 0.5, 0.8, 1.0, 1.5, 2.0, 2.5, 3.0, 3.5, 4.0]


def growth_of(peaks_mib):
    points = [
        Point(percent / 100, percent / 100, peak * MIB, peak * MIB)
        for percent, peak in zip(PERCENTS, peaks_mib, strict=True)
    ]
    return fit_growth(points, lambda: 0, list)


def test_one_arena_among_level_trials_is_no_line_but_stays_in_the_range():
    growth = growth_of([11.6, 12.1, 12.7, 14, 14.4, 14.4, 14.6, 14.7, 14.8, 15.4, 15.4, 15.4])
    assert growth.peak_bytes < 16 * MIB
    assert growth.high_bytes > 45 * MIB


def test_as_small_a_rise_is_a_line_if_it_is_steady():
    growth = growth_of([11.6, 12.1, 12.7, 14, *(14.16 + 0.3 * each for each in PERCENTS[4:])])
    assert 35 * MIB < growth.peak_bytes < 50 * MIB
