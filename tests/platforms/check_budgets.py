"""On every system. Each runaway ends by itself at 400 MiB."""

import json
import sys
from pathlib import Path

import pytest
from measuring import MEMGUARD, MIB, run, script

# Polling is as prompt as the machine is idle. So what is only polled, by a supervisor or for want
# of the C core, grows at about 100 MiB/s here: these check the measuring, and not the machine.
PAUSE = "time.sleep(0.01)"
GUARD_PAUSE = PAUSE if sys.platform == "win32" else ""
OVERSHOOT_BYTES = 16 * MIB


@pytest.mark.parametrize("item_bytes", [200, MIB])
def test_a_guard_stops_a_loop_near_its_budget(item_bytes):
    code = f"""
    import memguard
    held, size = [], {item_bytes}
    try:
        with memguard.guard("+60MiB"):
            begin()
            for _ in range(400):
                held.append([b"x" * size for _ in range(MIB // size)]); {GUARD_PAUSE}
    except memguard.BudgetExceeded as error:
        report(reason=error.reason, location=str(error.location))
    """
    outcome = run(*script(code))
    assert outcome.facts["reason"] == "budget" and "job.py" in outcome.facts["location"]
    assert 45 * MIB < outcome.growth_bytes < 60 * MIB + OVERSHOOT_BYTES


def test_a_guard_lets_work_that_fits_finish_and_knows_its_peak():
    code = """
    import memguard
    with memguard.guard("+80MiB") as guard:
        for _ in range(5):
            held = None
            held = [b"x" * MIB for _ in range(40)]
        time.sleep(0.5)
    report(rise=guard.peak - guard.baseline)
    """
    assert 36 * MIB < run(*script(code)).facts["rise"] < 50 * MIB


RUNAWAY = f"""
def grow():
    begin()
    return len([(b"x" * MIB, {PAUSE}) for _ in range(400)])
"""


def test_a_mapped_file_does_not_count():
    Path("data").write_bytes(b"x" * (100 * MIB))
    code = """
    import memguard, mmap
    with open("data", "rb") as file, memguard.guard("+40MiB") as guard:
        view = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        begin()
        for start in range(0, len(view), 10 * MIB):
            view[start : start + 10 * MIB : 4096], b"x" * (10 * MIB)
        time.sleep(0.5)
    report(rise=guard.peak - guard.baseline)
    """
    outcome = run(*script(code))
    assert outcome.growth_bytes > 90 * MIB and outcome.facts["rise"] < 25 * MIB


def test_run_stops_a_command_near_its_budget():
    outcome = run(
        *MEMGUARD, "run", "--budget", "100MiB", "--", *script(RUNAWAY + "grow()"), status=125
    )
    assert "100 MiB" in outcome.stderr
    assert 50 * MIB < outcome.growth_bytes < 100 * MIB + OVERSHOOT_BYTES


def test_run_passes_on_arguments_output_and_status():
    command = script("import sys; report(arguments=sys.argv[1:]); sys.exit(7)")
    arguments = ["two words", 'a "quote"', "é", ""]
    outcome = run(*MEMGUARD, "run", "--", *command, *arguments, status=7)
    assert (outcome.facts, outcome.stderr) == ({"arguments": arguments}, "")


def test_run_stops_a_grandchild():
    script(RUNAWAY + "grow()", "inner.py")
    command = script("import subprocess, sys; subprocess.run([sys.executable, 'inner.py'])")
    outcome = run(*MEMGUARD, "run", "--budget", "140MiB", "--", *command, status=125)
    assert 50 * MIB < outcome.growth_bytes < 140 * MIB + OVERSHOOT_BYTES


def test_profile_reports_the_peak():
    command = script("begin(); held = b'x' * (80 * MIB); time.sleep(1)")
    outcome = run(*MEMGUARD, "profile", "--report", "report.json", "--", *command)
    peak_bytes = json.loads(Path("report.json").read_bytes())["peak"]
    assert "Peak" in outcome.stderr
    assert 79 * MIB < outcome.growth_bytes < peak_bytes < outcome.growth_bytes + 40 * MIB


def test_isolated_returns_raises_and_stops():
    code = """
import memguard
report(result=memguard.isolated(sorted, ["bé\\r\\n\\x1a"]))
try:
    memguard.isolated(int, ["x"])
except ValueError as error:
    report(error=str(error))
try:
    memguard.isolated(grow, budget="+60MiB")
except memguard.BudgetExceeded as error:
    report(reason=error.reason)
"""
    outcome = run(*script(RUNAWAY + code))
    error = "invalid literal for int() with base 10: 'x'"
    assert outcome.facts == {"result": sorted("bé\r\n\x1a"), "error": error, "reason": "budget"}
    assert 40 * MIB < outcome.growth_bytes < 60 * MIB + OVERSHOOT_BYTES


def test_scan_counts_lines():
    Path("in.txt").write_bytes(b"one\n\x1a two\n" * 5000 + b"x" * 70 + b"\n")
    scan = json.loads(run(*MEMGUARD, "scan", "in.txt", "--json").stdout)
    assert (scan["lines"], scan["longest_line_number"], scan["bytes"]) == (10001, 10001, 50071)
