"""Forecasts a script of examples/unedited, and measures its real run from outside."""

import json
import sys

from support import ROOT, run_cli, run_command

SCRIPTS = ROOT / "examples" / "unedited"
# What make_data.py is asked for, and the paths that the script reads.
EXAMPLES = {
    "instruction_tuning": ("instructions", "data/instructions"),
    "embed_corpus": ("corpus", "data/corpus.txt"),
    "image_features": ("images", "data/images"),
    "audio_features": ("audio", "data/audio"),
    "join_tables": ("tables", "data/events.csv", "data/users.csv"),
}


def forecast_and_truth(folder, name):
    script, (data, *inputs) = f"{name}.py", EXAMPLES[name]
    options = {"cwd": folder, "env": {"HF_DATASETS_CACHE": "cache"}, "timeout_s": 400}
    assert not run_command([sys.executable, SCRIPTS / "make_data.py", data], **options).status
    command, before = [sys.executable, SCRIPTS / script], sorted(folder.rglob("*"))
    outcome = run_cli("estimate", *inputs, "--json", "--time-limit", 180, "--", *command, **options)
    assert outcome.stdout, outcome.stderr
    assert sorted(folder.rglob("*")) == before
    found, real = json.loads(outcome.stdout), run_command(command, measure=True, **options)
    assert real.status == 0, real.stderr
    assert found["peak"], found["reason"]
    return found, real.peak_bytes
