"""Seeded slices of the crash sweep and the stress run. benchmarks/robustness.py runs them whole."""

import random
import sys

import pytest
import stress
import sweep
from support import MIB, run_command

_ALWAYS = ["pandas_factorize", "pandas_read_csv", "arrow_read_csv", "arrow_join", "torch_backward"]
_SLICE = _ALWAYS + random.Random(0).sample(sorted(set(sweep.OPERATIONS) - set(_ALWAYS)), 5)


@pytest.mark.native
@pytest.mark.parametrize("name", _SLICE)
def test_a_refusal_harms_no_library(name):
    outcome = run_command([sys.executable, sweep.__file__, name, 6, 0])
    assert outcome.status == 0, outcome.stderr[-3000:]
    assert int(outcome.stdout.split()[-2]) > 0, "nothing was refused"


def test_trips_at_random_moments():
    outcome = run_command([sys.executable, stress.__file__, 600, 0])
    assert outcome.status == 0, outcome.stderr[-3000:]
    assert int(outcome.stdout) < 16 * MIB
