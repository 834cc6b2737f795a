"""What a forecast advises is followed, and must then fit, as seen from outside."""

import random
import sys

import pytest
from support import MIB, run_command, run_exactly

import memguard
from memguard._forecast.advice import without_claims_of_fit
from memguard._forecast.result import SettingAdvice


@pytest.fixture
def estimate(home, forecast_of):
    def run(code, budget_mib, words=(), **options):
        (home / "prep.py").write_text(code)
        command = [sys.executable, "prep.py", *words]
        return forecast_of(command, budget=budget_mib * MIB, time_limit=180, **options)

    return run


def peak_mib(folder, *words):
    outcome = run_exactly([sys.executable, "prep.py", *words], cwd=folder)
    return outcome.peak_bytes / MIB


def test_the_share_of_a_one_hot_table_fits(tmp_path, estimate):
    randomly = random.Random(0)
    labels = [f"label{int(16_000 ** randomly.random())}\n" for _ in range(40_000)]
    (tmp_path / "in.txt").write_text("".join(labels))
    code = """
labels = open("in.txt").readlines()
columns = dict.fromkeys(labels)
table = b"x" * (len(labels) * len(columns))
"""
    found = estimate(code, 150)
    assert found["low"] <= peak_mib(tmp_path) * MIB <= found["high"]
    assert (found["growth"], found["lines"][0]["number"]) == ("faster", 4)
    (tmp_path / "in.txt").write_text("".join(labels[: int(found["fitting_share"] * len(labels))]))
    assert 75 < peak_mib(tmp_path) <= 150


@pytest.mark.slow
def test_every_shard_of_a_sorted_file_fits(tmp_path, estimate):
    randomly = random.Random(0)
    lengths = sorted(int(randomly.lognormvariate(3, 1)) for _ in range(100_000))
    (tmp_path / "in.txt").write_text("".join("x" * length + "\n" for length in lengths))
    found = estimate("rows = [b'x' * (3000 + len(n)) for n in open('in.txt')]", 150)
    run_command(["split", "-n", f"l/{found['shards']}", "in.txt", "part-"], cwd=tmp_path)
    (tmp_path / "part-aa").replace(tmp_path / "in.txt")  # the one with the most records
    assert 75 < peak_mib(tmp_path) <= 150


BATCHES = """
import sys
lines, size = open("in.txt").readlines(), int(sys.argv[1])
for start in range(0, len(lines), size):
    print(len(b"x" * (len(lines[start : start + size]) * 400_000)))
"""
MASKS = """
import sys
size = int(sys.argv[1])
masks = [b"x" * (size * size // 16) for _ in open("in.txt")]
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "line_count", "name", "value", "largest"),
    [(BATCHES, 1024, "batch", 512, 245), (MASKS, 1024, "max_len", 4096, 1260)],
    ids=["batches", "masks"],
)
def test_a_setting_fits_and_is_not_far_too_low(
    tmp_path, estimate, code, line_count, name, value, largest
):
    (tmp_path / "in.txt").write_text("some words\n" * line_count)
    found = estimate(code, 100, settings={name: value}, words=[f"{{{name}}}"])
    (advice,) = found["settings"]
    assert advice["largest_fitting"] >= largest / 2, advice
    assert peak_mib(tmp_path, advice["largest_fitting"]) <= 100 < peak_mib(tmp_path, largest + 30)
    assert "only if it leaves your result the same" in advice["message"]


@pytest.mark.parametrize("end", ["len(words)", "len(words) - 8191"], ids=["padded", "dropped"])
def test_packs_that_no_sample_fills_never_fit(tmp_path, estimate, end):
    (tmp_path / "in.txt").write_text("some more words here\n" * 40_000)
    code = f"""
words = open("in.txt").read().split()
masks = [b"x" * (8192 * 8192 + start * 0) for start in range(0, {end}, 8192)]
"""
    found = estimate(code, 1000, max_sample="4%")
    assert found["verdict"] != "fits"
    assert max(trial["size"] for trial in found["trials"]) <= 0.04 * found["size"]
    assert "--max-sample" in (found["reason"] or found["findings"][0]["message"])


def test_nothing_is_said_to_fit_if_no_trial_did_some_of_the_work(estimate):
    code = """
rows = [line * 30 for line in open("in.txt")]
held_out = [row * 9 for row in rows[40_000:]]
"""
    found = estimate(code, 70)
    assert (found["verdict"], found["findings"][0]["code"]) == ("exceeds", "may_need_more")
    assert found["fitting_share"] is found["shards"] is found["suggested_limit"] is None
    settings = SettingAdvice("width", 30, True, 9, "fits"), SettingAdvice("n", 9, False, None, "")
    result = without_claims_of_fit(memguard.Forecast(**{**found, "settings": settings}))
    assert [each.largest_fitting for each in result.settings] == [None, None]
    assert [each.helps for each in result.settings] == [None, False]


@pytest.mark.slow
def test_the_largest_fitting_value_of_a_functions_keyword():
    def build(count, width):
        return b"x" * (count * width)

    options = {"settings": {"width": 400}, "max_sample": "10%", "progress": False}
    found = memguard.estimate(build, 10**6, budget="+100MB", **options)
    assert 60 <= found.settings[0].largest_fitting <= 100 * MIB / 10**6
    assert "What fits" in str(found)
