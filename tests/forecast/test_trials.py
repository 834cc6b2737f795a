"""Forecasts of builds as users have them: fixed paths, outputs, workers and slow starts."""

import itertools
import json
import math
import os
import re
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest
from sampling import open_samples
from support import MIB, run_cli, run_command, run_exactly, run_python

import memguard
from memguard._forecast.builds import CommandBuild
from memguard._forecast.probes import probed
from memguard._forecast.samples import Counts
from memguard._forecast.series import Clock, Series
from memguard._forecast.trials.environment import Permissions
from memguard._forecast.trials.measure import Run
from memguard._forecast.trials.runner import Runner
from memguard._host.budget import Budget

LOAD = "rows = [line.encode() * 40 for line in open('in.txt')]\n"  # about 130 MiB


def script(code):
    Path("prep.py").write_text(textwrap.dedent(code))
    return [sys.executable, "prep.py"]


def check_against_the_real_run(forecast_of, command):
    before = sorted(Path().rglob("*"))
    found = forecast_of(command, budget="60MB")
    assert sorted(Path().rglob("*")) == before
    real = run_exactly(command)
    assert found["verdict"] == "exceeds", found["reason"]
    assert found["peak"] == pytest.approx(real.peak_bytes, rel=0.15)
    assert found["low"] <= real.peak_bytes <= found["high"]


def trials(command, counts, **options):
    os.mkdir(scratch := os.path.abspath(f"../scratch{len(os.listdir('..'))}"))
    samples = open_samples(scratch, "in.txt", "50%")
    cap = Budget(2000 * MIB, "")
    with Runner(CommandBuild(command), samples, scratch, cap, Permissions()) as runner:
        runs = [runner.run(n, {}, timeout_s=120, **options) for n in counts]
    assert [run.error or run.blocked for run in runs] == [None] * len(runs)
    return runs


@pytest.mark.slow
def test_shards_written_into_an_existing_folder_are_listed_and_loaded(home, forecast_of):
    os.mkdir("shards")
    code = """
        import glob, itertools
        lines = open("in.txt")
        for number in itertools.count():
            if not (batch := list(itertools.islice(lines, 50))): break
            open(f"shards/{number}.txt", "w").writelines(batch)
        rows = [line * 40 for path in glob.glob("shards/*.txt") for line in open(path)]
    """
    check_against_the_real_run(forecast_of, script(code))


@pytest.mark.parametrize(
    "method", [pytest.param("fork", marks=pytest.mark.slow), "spawn", "forkserver"]
)
def test_workers_count_under_every_start_method(home, forecast_of, method):
    code = f"""
        import multiprocessing, time
        def work(barrier):
            {LOAD.strip()}
            barrier.wait(), time.sleep(len(rows) / 200_000)
        if __name__ == "__main__":
            context = multiprocessing.get_context({method!r})
            barrier = context.Barrier(2)
            workers = [context.Process(target=work, args=(barrier,)) for _ in range(2)]
            [each.start() for each in workers], [each.join() for each in workers]
    """
    if method == "fork":
        check_against_the_real_run(forecast_of, script(code))
    else:
        small, large = trials(script(code), [10, 20_000])
        assert large.peak_bytes - small.peak_bytes == pytest.approx(2 * 26 * MIB, rel=0.15)


def test_workers_peaks_count_together_though_no_reading_saw_them(home, monkeypatch):
    monkeypatch.setattr("memguard._process.supervise.poll_interval_s", lambda *_: 1)  # starved
    code = """
        import multiprocessing
        def spike(barrier):
            barrier.wait(), len(b"x" * (60 << 20)), barrier.wait()
        context = multiprocessing.get_context("fork")
        held, barrier = open("in.txt").read(1) * (50 << 20), context.Barrier(2)
        workers = [context.Process(target=spike, args=(barrier,)) for _ in range(2)]
        [each.start() for each in workers], [each.join() for each in workers]
    """
    (run,) = trials(script(code), [10])
    assert run.peak_bytes == pytest.approx(185 * MIB, abs=15 * MIB)


def test_a_function_may_open_the_input_by_its_own_path_and_start_another_python(home):
    with_a_child = "import subprocess, sys\nsubprocess.run([sys.executable, '-c', ''])\n" + LOAD
    options = {"max_sample": "25%", "time_limit": math.inf, "progress": False}
    found = memguard.estimate(lambda _: exec(with_a_child, {}), "in.txt", **options)
    assert found.peak - found.baseline == pytest.approx(130 * MIB, rel=0.15)


@pytest.mark.slow
def test_datasets_saves_loads_and_caches_anew_in_each_trial(home):
    code = """
        import datasets, os
        saved = datasets.load_from_disk("saved")
        calls = []
        def step(row): calls.append(1); return {"n": 1}
        saved.map(step, new_fingerprint="same")  # cached beside the real dataset
        rows = datasets.Dataset.from_text("in.txt", cache_dir="./cache", chunksize=64)
        rows.map(step, new_fingerprint="same").save_to_disk("saved_again")
        assert len(calls) == len(saved) + len(datasets.load_from_disk("saved_again"))
        rows.to_pandas().to_parquet("clean.parquet")
    """
    run_python("import datasets; datasets.Dataset.from_dict({'a': [1]}).save_to_disk('saved')")
    command, before = script(code), sorted(home.rglob("*"))
    for run in trials(command, [10, 10]):
        assert run.has_finished
        shares = {step.number: step.batch_share for step in run.steps}
        assert (shares[7], shares[8]) == pytest.approx((2 / 100_000, 1000 / 100_000), rel=0.3)
    assert sorted(home.rglob("*")) == before


def test_a_build_that_skips_its_sample_is_unknown(home, forecast_of):
    Path("done").touch(), os.link("in.txt", "same.txt")
    for code in ("import os\nif not os.path.exists('done'): " + LOAD, "open('same.txt').read()"):
        found = forecast_of(script(code))
        assert (found["verdict"], found["peak"]) == ("unknown", None)
        assert "ignored its sample" in found["reason"]


def test_steps_are_lines_and_whole_loops_in_the_users_functions(home):
    code = """\
        def load():
            lines = open("in.txt").readlines()
            return [line * 400 for line in lines]
        rows, sizes = load(), []
        for start in range(0, len(rows), 5000):
            sizes.append(len(load()) * 0)
            rows.append(b"x" * (8 << 20))
        try: del rows, missing
        except NameError: pass
        while len(sizes) < 30: sizes.append(0)
        for size in sizes:
            if not size: break
        for size in []: pass
    """
    (run,) = trials(script(code), [3000])
    steps = {step.number: step for step in run.steps}
    assert [*steps][:7] == [2, 3, 4, 7, 8, 9, 10]  # a loop is named by its heaviest line
    assert steps[3].resident_bytes == pytest.approx(37 * MIB, rel=0.05)
    assert steps[3].iterations > 2 < steps[10].iterations
    assert [step.iterations for step in run.steps[-3:-1]] == [1, 0]
    loop = next(step for step in run.steps if step.batch_share)
    assert (loop.iterations, loop.batch_share) == (1, pytest.approx(0.05, rel=0.01))
    assert loop.peak_bytes == pytest.approx(74 * MIB, rel=0.05)
    assert steps[9].resident_bytes < loop.resident_bytes - 7 * MIB


def test_live_bytes_count_small_objects_and_large_blocks_alike(home):
    code = """\
        open("in.txt").read(1)
        rows = [bytes(200 + n % 2) for n in range(5000)]
        block = bytes(1 << 20)
        del rows
        pass
    """
    (run,) = trials(script(code), [10])
    live = [step.live_bytes for step in run.steps[:4]]
    kept = [after - before for before, after in itertools.pairwise(live)]
    assert kept == pytest.approx([5000 * 248, MIB, -5000 * 248], rel=0.03)


def test_code_that_a_library_generates_is_no_step(home):
    code = "import collections\nopen('in.txt').read()\ncollections.namedtuple('Row', 'text')\n"
    (run,) = trials(script(code), [10])
    assert [step.number for step in run.steps if step.file] == [2, 3]


@pytest.mark.slow
def test_a_build_that_needs_many_rows_gets_them(home, forecast_of):
    (home / "in.txt").write_text(("x" * 9999 + "\n") * 4000)
    code = "rows = [line * 3 for line in open('in.txt')]\nassert len(rows) > 64"
    check_against_the_real_run(forecast_of, script(code))


def test_a_slow_start_does_not_count_against_the_time_limit():
    samples, start_up_s = Counts(10**6, 250_000), 30

    def run(count, *_, timeout_s, **__):
        is_timed_out = timeout_s < start_up_s
        return Run(samples.measure(count), count, 0, None, start_up_s, 0, is_timed_out=is_timed_out)

    runner = SimpleNamespace(cap=Budget(2000 * MIB, ""), run=run)
    series = Series(runner, samples, {}, Clock(1), len).grow()
    series.add_intermediate_sizes()
    evidence = probed(series, None)
    assert len(evidence.trials) >= 4 and evidence.probes
    assert series.why_cut_short is None


def test_trials_that_time_cut_short_never_show_a_fit(home, monkeypatch):
    monkeypatch.setattr("memguard._forecast.series._MIN_TIMEOUT_S", 2)
    code = """
        import time
        rows = open("in.txt").readlines()
        if len(set(rows)) > 2000: time.sleep(60); rows = b"x" * (1 << 30)
    """
    options = {"max_sample": "25%", "time_limit": 1, "budget": "+500MB", "progress": False}
    code = textwrap.dedent(code)
    found = memguard.estimate(lambda: exec(code, {}), "in.txt", **options)
    assert found.verdict == "unknown"
    assert "--time-limit" in found.reason


def test_trials_that_fill_the_disk_say_so(home, forecast_of, monkeypatch):
    monkeypatch.setattr("memguard._forecast.trials.runner._MIN_FREE_DISK_SHARE", 100)
    found = forecast_of(script("import time\nopen('in.txt').read(), time.sleep(60)"))
    assert found["verdict"] == "unknown"
    assert "TMPDIR" in found["reason"]


@pytest.mark.parametrize("total", [20, 64, 65, 290, 1024, 1160, 4100])
def test_samples_grow_from_a_single_record_whatever_their_number(total):
    runner = SimpleNamespace(build=CommandBuild(["build"]), cap=Budget(2000 * MIB, ""))
    runner.samples = Counts(total, total // 4)
    runner.samples.first_count = 1
    runner.run = lambda count, *_, **__: Run(runner.samples.measure(count), count, 0, None, 0, 0)
    series = Series(runner, runner.samples, {}, Clock(60), len)
    series.grow()
    assert series.finished[-1].sample.record_count == total // 4


def test_progress_shows_the_time_left(home):
    command = script("import time\nopen('in.txt').read(), time.sleep(0.2)")
    env = {"TERM": "xterm", "FORCE_COLOR": "1"}
    options = ["--time-limit", 9, "--max-sample", "25%"]
    outcome = run_cli("estimate", "in.txt", *options, "--", *command, env=env)
    assert re.search(r"at most 0:00:0\d left", outcome.stderr)


@pytest.mark.parametrize(
    ("option", "code", "verdicts"),
    [
        ("-v 600000", "rows = [line * 225 for line in open('in.txt')]", {"exceeds"}),
        pytest.param(
            "-d 600000",
            "rows = [line * 225 for line in open('in.txt')]",
            {"exceeds"},
            marks=pytest.mark.slow,
        ),
        ("-v 600000", "import mmap\nmmap.mmap(-1, len(open('in.txt').read()) * 225)", {"unknown"}),
        pytest.param(
            "-v 600000",
            "b'x' * (len(open('in.txt').read()) * 20_000)",
            {"exceeds"},
            marks=pytest.mark.slow,
        ),
        ("-v 600000", LOAD, {"fits"}),
    ],
    ids=["address space", "data", "untouched", "a trial dies of it", "within it"],
)
def test_a_build_that_would_die_of_a_ulimit_does_not_fit(home, option, code, verdicts):
    limited = ["sh", "-c", f'ulimit {option}; exec "$@"', "sh", sys.executable, "-m", "memguard"]
    outcome = run_command([*limited, "estimate", "in.txt", "--json", "--", *script(code)])
    found = json.loads(outcome.stdout or pytest.fail(outcome.stderr))
    assert found["verdict"] in verdicts
    assert f"ulimit {option[:2]}" in (found["reason"] or found["budget_source"])
    if any(each["code"] == "may_need_more" for each in found["findings"]):
        assert (found["fitting_share"], found["suggested_limit"]) == (None, None)


WITHOUT_PTRACE = """
import ctypes, os, struct
ptrace = 101 if os.uname().machine == "x86_64" else 117
steps = [(32, 0, 0, 0), (21, 0, 1, ptrace), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
libc = ctypes.CDLL(None)
libc.prctl(38, 1, 0, 0, 0)
assert not libc.prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code)))
"""


def test_without_the_tracer_no_build_runs_without_permission_and_the_reason_names_each_option(home):
    code = """
def build(path):
    open("result", "w").close()
    return [line * 40 for line in open(path)]
halves = [{}, {"allow_writes": True}, {"allow_network": True}]
report(reasons=[memguard.estimate(build, "in.txt", **given).reason for given in halves])
report(has_run=os.path.exists("result"))
both = {"allow_writes": True, "allow_network": True}
allowed = memguard.estimate(build, "in.txt", **both)
fixed = memguard.estimate(lambda: build("in.txt"), "in.txt", **both)
report(grown=allowed.peak - allowed.baseline, fixed=fixed.reason)
import subprocess, sys
def cli(*words):
    command = [sys.executable, "-m", "memguard", "estimate", "in.txt", "--json", *words]
    return json.loads(subprocess.run(command, capture_output=True).stdout)
report(recipe=cli()["verdict"], own_path=cli("--", "cat", "in.txt")["reason"])
report(as_told=cli("--allow-writes", "--allow-network", "--", "cat", "{}")["verdict"])
"""
    facts = run_python(WITHOUT_PTRACE + code).facts
    assert [re.findall(r"(\w+)=True", reason) for reason in facts["reasons"]] == [
        ["allow_writes", "allow_network"],
        ["allow_network"],
        ["allow_writes"],
    ]
    assert not facts["has_run"]
    assert facts["grown"] == pytest.approx(130 * MIB, rel=0.15)
    assert "opens" in facts["fixed"]
    assert re.search("ptrace is not.* {} .*--allow-writes --allow-network", facts["own_path"])
    assert facts["recipe"] == facts["as_told"] == "fits"


def test_allow_writes_lets_real_files_change(home, forecast_of):
    command = ["cp", "in.txt", "copy.txt"]
    assert forecast_of(command)["verdict"] == "fits"
    assert not os.path.exists("copy.txt")
    forecast_of(command, allow_writes=True)
    assert 0 < os.path.getsize("copy.txt") < os.path.getsize("in.txt") / 3
