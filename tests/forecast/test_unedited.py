"""The scripts in examples/unedited, forecast as they are. embed_corpus is too slow for CI."""

import json
import sys

import pyarrow.parquet as pq
import pytest
from support import ROOT, run_cli, run_command, run_exactly

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

SCRIPTS = ROOT / "examples" / "unedited"
# What make_data.py is asked for, and the paths that the script reads.
EXAMPLES = {
    "instruction_tuning": ("instructions", "data/instructions"),
    "image_features": ("images", "data/images"),
    "audio_features": ("audio", "data/audio"),
    "join_tables": ("tables", "data/events.csv", "data/users.csv"),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_is_forecast_within_a_quarter_and_in_range(tmp_path, name):
    data, *inputs = EXAMPLES[name]
    options = {"cwd": tmp_path, "env": {"HF_DATASETS_CACHE": "cache"}, "timeout_s": 400}
    assert not run_command([sys.executable, SCRIPTS / "make_data.py", data], **options).status
    for shard in sorted(tmp_path.glob("data/instructions/*"))[1:]:  # for CI's time
        shard.unlink()
    for shard in tmp_path.glob("data/instructions/*"):
        pq.write_table(pq.read_table(shard)[:2500], shard, row_group_size=1000)
    command, before = [sys.executable, SCRIPTS / f"{name}.py"], sorted(tmp_path.rglob("*"))
    limits = ["--budget", "100MB", "--time-limit", 300]
    if name == "audio_features":  # each sample of the others would import much anew
        limits += ["--max-sample", "25%"]
    outcome = run_cli("-v", "estimate", *inputs, "--json", *limits, "--", *command, **options)
    assert outcome.stdout, outcome.stderr
    assert sorted(tmp_path.rglob("*")) == before
    found, real = json.loads(outcome.stdout), run_exactly(command, **options)
    assert found["peak"] == pytest.approx(real.peak_bytes, rel=0.25), outcome.stderr
    assert found["low"] <= real.peak_bytes <= found["high"]
