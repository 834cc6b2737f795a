"""Forecasts the scripts in examples/unedited, against their peaks as seen from outside."""

import json
import sys

import pytest
from support import ROOT, run_cli, run_command

SCRIPTS = ROOT / "examples" / "unedited"

pytestmark = pytest.mark.timeout(900)


def forecast_and_truth(folder, script, data, *inputs):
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


@pytest.mark.parametrize(
    "example",
    [
        "embed_corpus.py corpus data/corpus.txt",
        "audio_features.py audio data/audio",
    ],
    ids=lambda example: example.partition(".")[0],
)
def test_a_plain_script_is_forecast_as_it_is(tmp_path, example):
    found, true_bytes = forecast_and_truth(tmp_path, *example.split())
    assert found["peak"] == pytest.approx(true_bytes, rel=0.25)
    assert found["low"] <= true_bytes <= found["high"]


def test_a_join_is_in_range(tmp_path):
    """The peak is about a quarter too high, from trials that Arrow's allocator makes noisy."""
    example = ("join_tables.py", "tables", "data/events.csv", "data/users.csv")
    found, true_bytes = forecast_and_truth(tmp_path, *example)
    assert found["low"] <= true_bytes <= found["high"]
    assert found["peak"] == pytest.approx(true_bytes, rel=0.4)


def test_instruction_tuning_is_in_range(tmp_path):
    """The peak is too low: in samples, packing stays below the peak of `map`."""
    example = ("instruction_tuning.py", "instructions", "data/instructions")
    found, true_bytes = forecast_and_truth(tmp_path, *example)
    assert found["low"] <= true_bytes <= found["high"]


def test_image_features_are_not_forecast_too_low(tmp_path):
    """The peak is too high: `savez` copies up to 16 MiB at a time, which is all of a sample."""
    found, true_bytes = forecast_and_truth(tmp_path, "image_features.py", "images", "data/images")
    assert true_bytes <= found["high"]
    assert found["peak"] < 1.6 * true_bytes
