"""On ARM, where pausing threads and redirecting libc's calls have code of their own."""

import json
from pathlib import Path

from measuring import MEMGUARD, MIB, run, script

JOB = """
import threading, zlib

def work():
    begin()
    lists = [], []
    def fill(side):
        for number in range(side, 2400, 2):
            lists[side].append(number.to_bytes(4, "big") * 12_500)
    threads = [threading.Thread(target=fill, args=[side]) for side in range(2)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    report(digest=[zlib.adler32(block) for blocks in lists for block in blocks])
"""


def run_spilling(budget_mib, *command):
    options = ("--budget", f"{budget_mib}MiB", "--spill", "--report", "report.json")
    outcome = run(*MEMGUARD, "run", *options, "--", *command)
    return outcome, json.loads(Path("report.json").read_bytes())["spilled"]


def test_a_job_gives_the_same_result_within_its_budget():
    plain = run(*script(JOB + "work()"))
    assert plain.growth_bytes > 110 * MIB

    outcome, spilled_bytes = run_spilling(80, *script(JOB + "work()"))
    assert outcome.facts == plain.facts
    assert spilled_bytes > 30 * MIB and outcome.growth_bytes < 80 * MIB

    code = "import memguard\nwith memguard.guard('+70MiB', spill=True) as guard: work()\n"
    outcome = run(*script(JOB + code + "report(spilled=guard.spilled)"))
    assert outcome.facts["digest"] == plain.facts["digest"]
    assert outcome.facts["spilled"] > 30 * MIB and outcome.growth_bytes < 80 * MIB


def test_memory_behaves_as_its_model():
    outcome, spilled_bytes = run_spilling(70, "model", "1", "20", "2", ".")
    assert outcome.stdout == "agrees\n" and spilled_bytes > 20 * MIB


def test_no_other_thread_notices():
    outcome, spilled_bytes = run_spilling(80, "bystanders")
    assert outcome.stdout == "done\n" and spilled_bytes > 64 * MIB
