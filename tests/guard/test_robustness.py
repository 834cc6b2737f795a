"""Seeded slices of the crash sweep and the stress run. benchmarks/robustness.py runs them whole."""

import os
import sys

import pytest
import stress
from support import MIB, run_command
from sweep.catalogue import OPERATIONS, SLICE
from sweep.operation import Settings
from sweep.runner import sweep

THINNED = Settings(seed=0, budget_count=3, first_count=1, spread_count=1)
# A library's operations share a process. Their code is here for `--without` to read.
BY_LIBRARY = {}
for _name in SLICE:
    BY_LIBRARY.setdefault(OPERATIONS[_name].libraries.split()[0], {})[_name] = OPERATIONS[_name]


@pytest.mark.native
@pytest.mark.parametrize("library", BY_LIBRARY)
def test_a_stop_harms_no_library(library):
    for result in sweep(BY_LIBRARY[library], ["budgets", "nth"], THINNED):
        assert not result.fault, result
        is_too_old = result.note.startswith("not run") and not os.environ.get("CI")
        assert result.stop_count or result.mode == "nth" or is_too_old, result


@pytest.mark.native
def test_spilling_changes_no_result():
    for result in sweep({name: OPERATIONS[name] for name in ("dict", "json")}, ["spill"], THINNED):
        assert not result.fault and result.finish_count, result


@pytest.mark.native
def test_the_nth_request_is_really_refused():
    (result,) = sweep({"dict": OPERATIONS["dict"]}, ["nth"], THINNED)
    assert not result.fault and result.stop_count > 0, result


def test_trips_at_random_moments():
    # glibc would keep a varying 5 to 20 MiB for the threads, which could hide a leak.
    outcome = run_command([sys.executable, stress.__file__, 200, 0], env={"MALLOC_ARENA_MAX": "1"})
    assert outcome.status == 0, outcome.stderr[-3000:]
    assert int(outcome.stdout.split()[-1]) < 8 * MIB
