"""`guard(spill=True)`, which arrives in a process that is already running."""

import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from textwrap import dedent

import pytest
from marks import some_slow
from support import MIB, run_cli, run_python

import memguard

SLACK_BYTES = 16 * MIB

HELPERS = """
import contextlib, gc, os, sys, time, zlib
def blocks(count, start=0):
    return [bytes([n % 251]) * MIB + b"." for n in range(start, start + count)]
def is_whole(found, start=0):
    return all(each.count(n % 251) >= MIB for n, each in enumerate(found, start))
def disk_bytes():
    total_bytes = 0
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):  # memguard's threads open and close files
            if os.readlink(f"/proc/self/fd/{name}").startswith(os.environ["MEMGUARD_SPILL_DIR"]):
                total_bytes += os.stat(f"/proc/self/fd/{name}").st_blocks * 512
    return total_bytes
"""


def run(spill_folder, code, **options):
    outcome = run_python(HELPERS + dedent(code), spills_to=spill_folder, **options)
    assert os.listdir(spill_folder) == []
    return outcome


WORK = {
    "objects": ("", "sum(len(r) for r in [f'a row {n}'.split() for n in range(1_500_000)])"),
    "NumPy": ("import numpy as np", "int(np.sort(np.arange(25_000_000)[::-1])[::999].sum())"),
    "pandas": (
        "import numpy as np, pandas as pd; keys = pd.DataFrame({'k': np.arange(9000) % 9})",
        "int(keys.reset_index().merge(keys.reset_index(), on='k').index_y.sum())",
    ),
    "Arrow": (
        "import pyarrow as pa, pyarrow.compute as pc; pa.repeat(1, 10**6)",
        "pc.sum(pa.chunked_array([pa.repeat(n, 2_000_000) for n in range(24)])).as_py()",
    ),
    "polars": (
        "import polars as pl; pl.int_range(10**6, eager=True)",
        "sum(s.sum() for s in [pl.int_range(n, 3_000_000, eager=True) for n in range(16)])",
    ),
    "torch": ("import torch", "int(torch.cat([torch.ones(10**7, dtype=int)] * 4).sum())"),
    "a thread's": (
        "from concurrent.futures import ThreadPoolExecutor as Pool",
        "sum(map(len, Pool(2).submit(lambda: [b'x' * n for n in range(27_000)]).result()))",
    ),
}


@pytest.mark.parametrize("kind", some_slow(WORK, "torch", "objects"))
def test_a_block_ends_with_the_same_result_within_its_budget(spill_folder, kind):
    setup, work = WORK[kind]
    plain = run_python(f"{setup}\nreport(result={work})").facts
    code = f"""
        {setup}
        with memguard.guard("+120MB", spill=True) as g:
            result = {work}
            report(result=result, budget=g.budget, peak=g.peak, spilled=g.spilled)
            os._exit(0)  # the budget ends with the block
    """
    outcome = run(spill_folder, code, measure=True)
    facts = outcome.facts
    assert facts["result"] == plain["result"]
    assert max(outcome.peak_bytes, facts["peak"]) < facts["budget"] + SLACK_BYTES
    assert outcome.disk_bytes > 100 * MIB and facts["spilled"] > 100 * MIB


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_spill_too_and_later_ones_are_not_told_to(spill_folder, start):
    code = f"""
        import multiprocessing
        def work(start):
            return is_whole(blocks(150, start), start)
        if __name__ == "__main__":
            before = dict(os.environ)
            with memguard.guard("200MB", spill=True) as g:
                with multiprocessing.get_context({start!r}).Pool(3) as pool:
                    report(results=pool.map(work, range(3)))
            report(spilled=g.spilled, is_restored=os.environ == before)
    """
    outcome = run(spill_folder, code, measure=True)
    assert outcome.facts["results"] == [True] * 3 and outcome.facts["is_restored"]
    assert outcome.peak_bytes < 200 * MIB + SLACK_BYTES and outcome.facts["spilled"] > 50 * MIB


def test_objects_outlive_the_block_and_their_space_returns(spill_folder):
    code = """
        usual = gc.get_threshold()
        with memguard.guard("100MB", spill=True) as g:
            first, second = blocks(200), blocks(200, 200)
        report(sizes={v.name: v.bytes for v in g.report().variables}, before=disk_bytes())
        report(lines=[line.bytes for line in g.report().lines], needed=g.report().needed)
        with memguard.guard("+50MB") as later:
            report(is_whole=is_whole(first) and is_whole(second, 200))
        report(later=(later.spilled, later.report().needed - later.peak))
        del first, second
        while disk_bytes() > 30 * MIB:
            time.sleep(0.01)
        blocks(2)
        report(is_gc_usual=gc.get_threshold() == usual)
    """
    facts = run(spill_folder, code).facts
    assert facts["is_whole"] and facts["is_gc_usual"] and facts["before"] > 300 * MIB
    assert facts["sizes"]["second"] == pytest.approx(200 * MIB, rel=0.05)
    assert facts["lines"][0] == pytest.approx(400 * MIB, rel=0.1) and facts["needed"] > 400 * MIB
    assert facts["later"] == [0, 0]


def test_the_block_cannot_grow_unwatched_while_disk_space_is_returned(spill_folder):
    """Each freed block is a slow call to the disk. A block that ran meanwhile would see them."""
    code = """
        with memguard.guard("60MB", spill=True):
            kept = blocks(400)
            seen = [full_bytes := disk_bytes()]
            del kept[::2]
            while seen[-1] > 0.6 * full_bytes:
                if (now_bytes := disk_bytes()) != seen[-1]:
                    seen.append(now_bytes)
        report(seen=seen)
    """
    each_mapped = {"MALLOC_MMAP_THRESHOLD_": str(MIB)}  # so that `del` gives them back
    seen = run(spill_folder, code, env=each_mapped, timeout_s=60).facts["seen"]
    assert seen[0] > 300 * MIB
    assert len(seen) <= 4


def test_below_the_budget_nothing_is_written_and_above_it_on_entry_is_no_error(spill_folder):
    code = """
        with memguard.guard("+150MB", spill=True) as g:
            kept = blocks(120)
            report(below=(g.spilled, disk_bytes()))
        with memguard.guard("80MB", spill=True) as g:
            kept += blocks(50, 120)
            report(used=g.used, is_whole=is_whole(kept))
    """
    facts = run(spill_folder, code).facts
    assert facts["below"] == [0, 0] and facts["is_whole"]
    assert facts["used"] < 80 * MIB + SLACK_BYTES


@pytest.mark.slow
def test_a_guard_around_it_spills_too_and_one_inside_it_stops_as_ever(spill_folder):
    code = """
        with memguard.guard("100MB") as outer:
            with memguard.guard("1GB", spill=True):
                kept = blocks(300)
                try:
                    with memguard.guard("+200MB") as inner:
                        for n in range(2000):
                            kept += blocks(1, len(kept))
                            inner.check()
                except memguard.BudgetExceeded:
                    report(count=len(kept), is_whole=is_whole(kept))
                del kept
        report(stopped=[outer.stopped, inner.stopped])
    """
    outcome = run(spill_folder, code, measure=True)
    assert outcome.facts["stopped"] == [False, True] and outcome.facts["is_whole"]
    assert outcome.facts["count"] == pytest.approx(500, abs=30)
    assert outcome.peak_bytes < 100 * MIB + SLACK_BYTES


def test_code_that_has_no_builtins_spills_too(spill_folder):
    code = """
        with memguard.guard("80MB", spill=True):
            code = "[block + b'.' for _ in turns]"
            names = {"__builtins__": {}, "block": bytes(MIB), "turns": range(150)}
            report(count=len(eval(code, names)))
    """
    assert run(spill_folder, code).facts["count"] == 150


def test_ctrl_c_stays_ctrl_c_and_loses_nothing(spill_folder):
    code = """
        import signal, threading
        kept = []
        try:
            with memguard.guard("80MB", spill=True) as g:
                while len(kept) < 2000:
                    kept += blocks(1, len(kept))
                    if len(kept) == 200:
                        threading.Thread(target=os.kill, args=(os.getpid(), signal.SIGINT)).start()
        except KeyboardInterrupt as error:
            report(kind=type(error).__name__, is_whole=is_whole(kept), stopped=g.stopped)
    """
    facts = run(spill_folder, code).facts
    assert facts == {"kind": "KeyboardInterrupt", "is_whole": True, "stopped": False}


@pytest.mark.parametrize("work", ["blocks(2000)", "list(range(10**8))", "b'x' * 2**46"])
def test_a_full_disk_ends_in_a_stop_that_says_so_and_the_next_block_works(spill_folder, work):
    code = f"""
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (150 * MIB, resource.RLIM_INFINITY))
        try:
            with memguard.guard("80MB", spill=True):
                {work}
        except memguard.BudgetExceeded as error:
            report(message=str(error))
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        with memguard.guard("80MB", spill=True):
            report(is_whole=is_whole(blocks(200)))
    """
    outcome = run(spill_folder, code, measure=True)
    cause = f"The disk is too full at {spill_folder}" if "2**46" in work else "`ulimit -f`"
    assert cause in outcome.facts["message"]
    assert outcome.facts["is_whole"] and outcome.peak_bytes < 80 * MIB + 2 * SLACK_BYTES


THRASHING = """
import numpy as np
def thrash():
    table, generator = np.ones(25_000_000), np.random.default_rng(0)
    while True: table[generator.integers(len(table), size=1000)].sum()
"""


@pytest.mark.slow
def test_what_thrashes_is_stopped_and_told_where_and_what_would_do(spill_folder, tmp_path):
    """A guard and a command at once, since each takes 45 seconds."""
    (script := tmp_path / "job.py").write_text(THRASHING + "thrash()")
    in_a_guard = "with memguard.guard('+40MB', spill=True): thrash()"
    with ThreadPoolExecutor(1) as pool:
        words = ["run", "--spill", "--budget", "70MB", "--", sys.executable, script]
        command = pool.submit(run_cli, *words)
        guarded = run_python(THRASHING + in_a_guard, status=1)
    assert command.result().status == 125
    for message in (guarded.stderr, command.result().stderr):
        assert "thrashing" in message and re.search(r"  at .*: while True", message)
        assert int(re.search(r"a budget of (\d+) MiB, though", message)[1]) > 200


def test_memory_that_cannot_move_ends_in_a_stop_that_says_so(spill_folder):
    code = """
        import mmap
        try:
            with memguard.guard("80MB", spill=True):
                shared = mmap.mmap(-1, 1000 * MIB)
                for n in range(1000):
                    shared.write(bytes(MIB))
        except memguard.BudgetExceeded as error:
            report(message=str(error), count=n)
    """
    facts = run(spill_folder, code).facts
    assert "cannot be spilled: shared memory" in facts["message"] and facts["count"] < 130


def test_a_forecast_inside_it_does_not_spill(spill_folder, tmp_path):
    (tmp_path / "rows.txt").write_text("a row\n" * 1000)
    code = """
        def build(path):
            return len(b"x" * (300 * MIB))
        try:
            with memguard.guard("200MB", spill=True):
                report(peak=memguard.estimate(build, "rows.txt", budget="2GB").peak)
        except memguard.BudgetExceeded:
            report(peak=None)
    """
    peak_bytes = run(spill_folder, code, cwd=tmp_path).facts["peak"]
    assert peak_bytes is None or peak_bytes > 300 * MIB


DUCK_DB = """
    def limits():
        query = "select current_setting('memory_limit')"
        return [each.execute(query).fetchone()[0] for each in (duckdb, old, duckdb.connect())]
"""


def test_duckdb_is_made_to_spill_by_itself_until_the_block_ends(spill_folder):
    code = f"""
    import duckdb
    {DUCK_DB}
    old = duckdb.connect()
    report(before=limits())
    with memguard.guard(2**35, spill=True) as g:
        report(inside=limits(), budget=g.budget)
    report(after=limits())
    """
    env = {"MEMGUARD_LIMIT": f"{250 * os.cpu_count() + 1000}MB"}
    facts = run(spill_folder, code, env=env).facts
    assert facts["after"] == facts["before"] != facts["inside"] and len({*facts["inside"]}) == 1


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"spill": "/dev/shm"}, memguard.InputError, "it is in RAM"),
        ({"spill": True, "action": "warn"}, ValueError, "takes no action='warn'"),
        ({"spill": None}, TypeError, "True, False or a folder"),
    ],
)
def test_where_it_cannot_work_the_block_is_not_run(options, error, words):
    with pytest.raises(error, match=words), memguard.guard(**options):
        pytest.fail("the block ran")
