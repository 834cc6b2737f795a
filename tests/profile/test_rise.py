"""The early warning: on seeded timelines, and once on a real job for each way of running it."""

import random
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from textwrap import indent

import pytest
from support import MIB, run_cli, run_python

from memguard._profile.rise import alarming_rise, rise_at_end, steady_rise
from memguard._profile.timeline import Timeline

BUDGET = 1000 * MIB


def played(shape, seconds, rng):
    """Each tenth reading, the timeline so far. `shape` gives MiB for a share of the time."""
    timeline, at_s = Timeline(), 0.0
    while at_s < seconds:
        for _ in range(10):
            timeline.add(at_s, int((shape(at_s / seconds) + rng.uniform(0, 3)) * MIB))
            at_s += seconds / 1000 * rng.uniform(0.5, 1.5)
        yield timeline.readings


def first_warning(shape, seconds, rng):
    rises = ((each[-1][0], alarming_rise(each, BUDGET)) for each in played(shape, seconds, rng))
    return next(((at_s, rise) for at_s, rise in rises if rise), None)


def leak(rng):
    """It reaches the budget at the end. Returns the shape, and when the leak begins."""
    base, start = rng.uniform(20, 500), rng.choice([0, rng.uniform(0, 0.5)])
    tooth, teeth, epochs = rng.choice([0, 60]), rng.uniform(100, 200), rng.choice([14, 30, 10**6])

    def shape(share):
        done = int(max(share - start, 0) / (1 - start) * epochs) / epochs
        return (
            min(base, 10_000 * share * base)
            + (1000 - base - tooth) * done
            + tooth * (share * teeth % 1)
        )

    return shape, start


@pytest.mark.parametrize("seed", range(40))
def test_a_leak_gets_a_warning_before_half_way_with_the_time_left(seed):
    rng = random.Random(seed)
    (shape, start), seconds = leak(rng), rng.choice([60, 3600, 86_400])
    at_s, rise = first_warning(shape, seconds, rng)
    assert at_s < seconds * (start + 1) / 2
    assert rise.seconds_until(BUDGET) == pytest.approx(seconds - at_s, rel=0.35)


FITTING = {
    "a quick load": lambda share: min(share * 30, 1) * 800,
    "three files": lambda share: 250 * min(int(share * 10), 3),
    "a sawtooth": lambda share: 100 + 800 * (share * 25 % 1),
    "a sawtooth that creeps": lambda share: 100 + 40 * share + 700 * (share * 50 % 1),
    "a cache that fills": lambda share: 700 * (1 - 0.5 ** (share * 40)),
    "a third of the budget": lambda share: 50 + 300 * share,
    "under an earlier peak": lambda share: 900 if 0.02 < share < 0.1 else 800 * share,
}


@pytest.mark.parametrize("shape", FITTING.values(), ids=FITTING)
def test_a_job_that_fits_gets_no_warning(shape):
    assert not any(first_warning(shape, 60, random.Random(seed)) for seed in range(5))


def test_a_rise_that_has_ended_is_none():
    *_, rising = played(lambda share: 500 * share, 10, random.Random(0))
    *_, level = played(lambda share: min(500 * share, 300), 10, random.Random(0))
    assert steady_rise(rising).bytes_per_s == pytest.approx(50 * MIB, rel=0.05)
    assert rise_at_end([*rising, (10.5, 100 * MIB), (10.6, MIB)])
    assert (steady_rise(level), rise_at_end(level), steady_rise([])) == (None, None, None)


LEAK = """\
import time
model, kept, started = b"x" * (60 << 20), [], time.monotonic()
while len(kept) < 120:
    if len(kept) < 10 * (time.monotonic() - started): kept.append(b"x" * (1 << 20))
    time.sleep(0.01)
"""
WARNING = r"memguard: at this rate the budget is reached in about \d+ s; \S+:\d+ grows .* a second"


GUARDED_LEAK = f"""
with memguard.guard("300MB") as g:
    report(before=g.seconds_left)
{indent(LEAK, "    ")}
    report(left=g.seconds_left, expected=(g.budget - g.used) / MIB / 10)
"""


@pytest.mark.native
@pytest.mark.slow
def test_a_command_and_a_guard_warn_once_even_where_warnings_are_errors(tmp_path):
    (tmp_path / "prep.py").write_text(LEAK)
    with ThreadPoolExecutor(1) as pool:  # side by side, since both jobs mostly sleep
        guarded = pool.submit(run_python, GUARDED_LEAK, flags=["-W", "error"])
        outcome = run_cli("profile", "--budget", "300MB", sys.executable, "prep.py", cwd=tmp_path)
    [warning] = re.findall(WARNING, outcome.stderr)
    assert outcome.status == 0 and "prep.py:4 grows by" in warning
    assert re.search("still rising.*Ask for at least", " ".join(outcome.stderr.split()))
    outcome = guarded.result()
    assert len(re.findall(WARNING, outcome.stderr)) == 1 and outcome.facts["before"] is None
    assert outcome.facts["left"] == pytest.approx(outcome.facts["expected"], rel=0.3)
