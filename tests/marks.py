import pytest


def some_slow(cases, *slow_cases):
    """Parameters for `cases`, of which `slow_cases` are left to `make test-slow`."""
    assert set(slow_cases) < set(cases), slow_cases
    marks = {case: [pytest.mark.slow] for case in slow_cases}
    return [pytest.param(case, marks=marks.get(case, ())) for case in cases]
