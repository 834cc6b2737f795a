"""Seeded slices of the crash sweep and the stress run. benchmarks/robustness.py runs them whole."""

import sys

import pytest
import stress
from support import MIB, run_command
from sweep.catalogue import OPERATIONS, SLICE
from sweep.operation import Settings
from sweep.runner import sweep

THINNED = Settings(seed=0, budget_count=5, first_count=1, spread_count=3)


@pytest.mark.native
@pytest.mark.parametrize("name", SLICE)
def test_a_stop_harms_no_library(name):
    budgets, nth = sweep({name: OPERATIONS[name]}, ["budgets", "nth"], THINNED)
    for result in (budgets, nth):
        assert not result.fault, f"{result.fault}: {result.mode}, {result.step}\n{result.detail}"
    assert budgets.stop_count > 0, "nothing was stopped"


@pytest.mark.native
def test_the_nth_request_is_really_refused():
    (result,) = sweep({"dict": OPERATIONS["dict"]}, ["nth"], THINNED)
    assert not result.fault and result.stop_count > 0, result


def test_trips_at_random_moments():
    outcome = run_command([sys.executable, stress.__file__, 600, 0])
    assert outcome.status == 0, outcome.stderr[-3000:]
    assert int(outcome.stdout.split()[-1]) < 16 * MIB
