"""Times the forecast of a script that loads torch and a small model, against that start-up.

The target is at most three times the start-up, plus 30 s.

    python benchmarks/forecast_startup.py [CORPUS...]
"""

import json
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from common import ROOT, corpora, support, table

SCRIPT = ROOT / "examples" / "unedited" / "embed_corpus.py"


def timed(command, folder):
    started_at = time.monotonic()
    outcome = support.run_command(command, cwd=folder, timeout_s=900)
    assert outcome.status in (0, 3, 4), outcome.stderr
    return time.monotonic() - started_at, outcome.stdout


def rows(folder):
    path = Path(folder, "data", "corpus.txt")
    path.parent.mkdir()
    path.write_text("One line, so that the script does nothing but start.\n")
    command = [sys.executable, SCRIPT]
    timed(command, folder)  # it may download the model
    start_s = statistics.median(timed(command, folder)[0] for _ in range(3))
    for corpus in corpora(folder):
        shutil.copyfile(corpus, path)
        estimate = [sys.executable, "-m", "memguard", "estimate", path, "--json", "--", *command]
        seconds, shown = timed(estimate, folder)
        found, target_s = json.loads(shown), 3 * start_s + 30
        times = (f"{each:.1f}" for each in (start_s, seconds, target_s))
        is_met = seconds <= target_s and found["verdict"] != "unknown"
        yield corpus.name, *times, len(found["trials"]), found["verdict"], "yes" if is_met else "no"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        header = ["Corpus", "Start-up, s", "Forecast, s", "Target, s", "Trials", "Verdict", "Met"]
        table("A forecast's time", header, rows(scratch))
