"""A stopped program may clean up, but not grow."""

import sys
from textwrap import dedent

import pytest
from support import MIB, run_cli, run_python

import memguard

BUDGET_MIB = 100
START = """
import atexit, multiprocessing, signal, subprocess, sys, time
pile = []
def grow(size=1 << 18):
    while True: pile.append(b"x" * size); time.sleep(0.001)
"""
SAVING = """
signal.signal(signal.SIGTERM, lambda *_: print("handler"))
atexit.register(print, "atexit")
try: grow({size})
finally: print("finally")
"""


def stopped(code, *options, **more):
    command = [sys.executable, "-u", "-c", START + dedent(code)]
    outcome = run_cli("run", "--budget", f"{BUDGET_MIB}MB", *options, "--", *command, **more)
    assert outcome.status == 125, outcome.stderr
    return outcome


@pytest.mark.parametrize("size", [1 << 18, pytest.param(20 * MIB, marks=pytest.mark.native)])
def test_the_handler_finally_and_atexit_run(size):
    outcome = stopped(SAVING.format(size=size))
    assert outcome.stdout.split() == ["handler", "finally", "atexit"]
    assert "Traceback" not in outcome.stderr and "`pile`" in outcome.stderr
    assert "may be incomplete" not in outcome.stderr


def test_an_event_loops_handler_runs():
    code = """
        import asyncio
        async def main():
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, print, "handler")
            while True: pile.append(b"x" * (1 << 18)); await asyncio.sleep(0.001)
        asyncio.run(main())
    """
    assert stopped(code).stdout == "handler\n"


def test_no_grace_kills_at_once():
    assert stopped(SAVING.format(size=1 << 18), "--grace", "0").stdout == ""


def test_after_a_swallowed_stop_only_handlers_run():
    code = """
        def train():
            try: grow()
            except: print("caught")
            return "half a model"
        try: print(train())
        finally: print("finally")
    """
    assert stopped(code).stdout.split() == ["caught", "finally"]


def test_an_exit_with_status_0_is_still_a_stop():
    assert stopped("signal.signal(15, lambda *_: sys.exit(0)); grow()").stdout == ""


def test_a_clean_up_that_grows_is_killed_at_the_budget():
    own_bytes = run_cli("run", "sleep", "0.3", measure=True).peak_bytes
    outcome = stopped("try: grow()\nfinally: print('began'); grow()", measure=True)
    assert outcome.stdout == "began\n" and "may be incomplete" in outcome.stderr
    assert outcome.peak_bytes - own_bytes < (BUDGET_MIB + 30) * MIB


def test_a_clean_up_that_outlasts_the_grace_is_killed():
    code = "try: grow()\nfinally: print('began'); signal.pause()"
    assert stopped(code, "--grace", "1", timeout_s=25).stdout == "began\n"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pools_workers_end_and_their_parent_saves(method, tmp_path):
    code = f"""
        from concurrent.futures import ProcessPoolExecutor
        if __name__ == "__main__":
            try:
                with ProcessPoolExecutor(2, multiprocessing.get_context({method!r})) as pool:
                    list(pool.map(grow, [1 << 18] * 6))
            finally: print("finally")
    """
    (tmp_path / "prep.py").write_text(START + dedent(code))
    outcome = run_cli("run", "--budget", "150MB", sys.executable, "prep.py", cwd=tmp_path)
    assert (outcome.status, outcome.stdout) == (125, "finally\n"), outcome.stderr
    assert "resource_tracker" not in outcome.stderr


def test_any_other_program_gets_sigterm_and_starts_no_next_step():
    script = 'trap "echo trap; exit" TERM; "$0" -c "$1"; echo next'
    command = ["sh", "-c", script, sys.executable, START + "grow()"]
    outcome = run_cli("run", "--budget", "100MB", "--", *command)
    assert (outcome.status, outcome.stdout) == (125, "trap\n")


def test_an_isolated_call_cleans_up_and_gives_no_partial_result():
    code = """
        import atexit, time
        kept = []
        def build():
            atexit.register(print, "atexit")
            rows = []
            try:
                while True: rows.append(b"x" * (1 << 18)); time.sleep(0.001)
            except BaseException as error: kept.append(error)
            finally: print("finally")
            return len(rows)
        for grace in (30, 0):
            try: print(memguard.isolated(build, budget="+50MB", grace=grace))
            except memguard.BudgetExceeded as error: print(error.report.kind, flush=True)
    """
    assert run_python(code).stdout.split() == ["finally", "atexit", "piling_up", "piling_up"]


@pytest.mark.parametrize("grace", [-1, "5s", float("nan")])
def test_a_bad_grace_is_refused(grace):
    with pytest.raises((TypeError, ValueError), match="number of seconds"):
        memguard.isolated(print, grace=grace)
    assert run_cli("run", "--grace", grace, "true").status == 2
