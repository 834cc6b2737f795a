"""The guard's decisions, on plain values."""

import random

import pytest
from support import MIB

from memguard._guard.policy import GuardReading, caused_the_growth, overruns


def guard(threshold, *, thread=1, task=None, peak=0, **more):
    return GuardReading(thread, task, threshold, threshold + 6, peak, **more)


@pytest.mark.parametrize(
    ("standings", "used", "expected"),
    [
        pytest.param([guard(100)], 99, [], id="below"),
        pytest.param([guard(100)], 100, [0], id="at_the_threshold"),
        pytest.param([guard(100, peak=106)], 10, [], id="a_peak_within_the_budget"),
        pytest.param([guard(100, peak=107)], 10, [0], id="a_peak_that_was_freed"),
        pytest.param([guard(100), guard(200)], 300, [0], id="the_outer_is_lower"),
        pytest.param([guard(200), guard(100)], 300, [1], id="the_inner_is_lower"),
        pytest.param([guard(100), guard(100)], 300, [1], id="a_tie"),
        pytest.param([guard(200), guard(100, is_tripped=True)], 300, [], id="already_tripped"),
        pytest.param([guard(100), guard(200, thread=2)], 300, [0, 1], id="two_threads"),
        pytest.param([guard(100, task="a"), guard(200, task="b")], 300, [0, 1], id="two_tasks"),
        pytest.param([guard(100), guard(200, task="b")], 300, [0], id="around_a_loop"),
        pytest.param([guard(200), guard(100, is_stopping=False)], 300, [1, 0], id="a_warning"),
    ],
)
def test_which_guards_trip(standings, used, expected):
    assert overruns(standings, used) == expected


@pytest.mark.parametrize("seed", range(300))
def test_each_overrun_is_answered_by_a_guard_in_its_nest_and_none_trips_twice(seed):
    randomly, used = random.Random(seed), 100
    standings = [
        guard(
            randomly.randrange(50, 150),
            thread=randomly.randrange(2),
            task=randomly.choice([None, "a", "b"]),
            peak=randomly.randrange(160),
        )
        for _ in range(randomly.randrange(8))
    ]

    def are_nested(one, other):
        return one.thread == other.thread and (None in (one.task, other.task) or one[1] == other[1])

    def is_over(each):
        return used >= each.threshold_bytes or each.peak_bytes > each.budget_bytes

    tripped = [standings[index] for index in overruns(standings, used)]
    assert all(map(is_over, tripped))
    assert all(any(are_nested(each, t) for t in tripped) for each in standings if is_over(each))
    assert not any(are_nested(a, b) for at, a in enumerate(tripped) for b in tripped[:at])


@pytest.mark.parametrize(
    ("held_mib", "since_trip_mib", "expected"), [(74, 0, False), (76, 0, True), (20, 17, True)]
)
def test_when_workers_are_ended(held_mib, since_trip_mib, expected):
    assert caused_the_growth(held_mib * MIB, 100 * MIB, since_trip_mib * MIB) is expected
