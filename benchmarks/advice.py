"""Whether a stop's first step finishes the job, and how often a job that fits is warned.

    python benchmarks/advice.py [failures] [fitting] [fitting_2]

The jobs were committed before they were first run. Tune nothing on them.
"""

import json
import re
import shlex
import sys
import tempfile
from pathlib import Path

from common import MIB, ROOT, support, table

SCRIPTS = ROOT / "benchmarks/scripts"
FAILING_BUDGET_SHARE = 0.55  # of the job's peak
FITTING_BUDGET = "1GB"


def run(script, budget, folder):
    options = ["--budget", budget, "--report", "r.json"]
    outcome = support.run_cli("run", *options, "--", sys.executable, script, cwd=folder)
    return outcome, json.loads(Path(folder, "r.json").read_text())


def failures(folder):
    """An edit is for the reader to make. The printed command is run in any case."""
    for script in sorted(SCRIPTS.glob("failures/builds/*.py")):
        plain, whole = run(script, "3GB", folder)
        budget = f"{int(FAILING_BUDGET_SHARE * whole['peak']) // MIB}MB"
        stopped, report = run(script, budget, folder)
        assert (plain.status, stopped.status) == (0, 125), plain.stderr + stopped.stderr
        command = shlex.split(re.findall(r"^  memguard (run .*)", stopped.stderr, re.M)[0])
        spilled = support.run_cli(*command, cwd=folder, timeout_s=600)
        is_same = (spilled.status, spilled.stdout) == (0, plain.stdout)
        result = "same output" if is_same else f"status {spilled.status}: {spilled.stderr[-300:]!r}"
        cause, *edits, _ = report["advice"]
        yield script.stem, budget, report["kind"], cause, " ".join(edits), result


def fitting(name, folder):
    for script in sorted(SCRIPTS.glob(f"{name}/builds/*.py")):
        outcome, report = run(script, FITTING_BUDGET, folder)
        warning = "".join(re.findall("at this rate .*", outcome.stderr))
        yield script.stem, outcome.status, report["peak"] // MIB, round(report["seconds"]), warning


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as data:
        made = support.run_command([sys.executable, SCRIPTS / "failures/data.py"], cwd=data)
        assert made.status == 0, made.stderr
        if "failures" in (wanted := sys.argv[1:] or ["failures", "fitting", "fitting_2"]):
            header = ["Job", "Budget", "Kind", "Cause", "Edit", "With --spill"]
            table("Failures", header, failures(data))
        for name in (name for name in wanted if name != "failures"):
            table(name, ["Job", "Status", "Peak, MiB", "s", "Warning"], fitting(name, data))
