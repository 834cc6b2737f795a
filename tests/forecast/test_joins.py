"""Builds of several different tables."""

import json
import random
import re
import sys

import pytest
from support import MIB, run_exactly

from memguard._forecast.offsets import fixed_offsets

SLOW = pytest.mark.slow
READ = """
import csv
events = [int(row["user"]) for row in csv.DictReader(open("events.csv"))]
users = {int(row["id"]): row["text"] for row in csv.DictReader(open("users.csv"))}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, randomly = tmp_path_factory.mktemp("tables"), random.Random(0)
    events = (f"{n},{randomly.randrange(3000)}\n" for n in range(40_000))
    (folder / "events.csv").write_text("event,user\n" + "".join(events))
    users = (f"{n},{'word ' * randomly.randrange(50, 150)}\n" for n in range(3000))
    (folder / "users.csv").write_text("id,text\n" + "".join(users))
    return folder


@pytest.fixture
def estimate(folder, forecast_of, monkeypatch):
    monkeypatch.chdir(folder)
    tables = ["events.csv", "users.csv"]
    return lambda code: forecast_of([sys.executable, "-c", code], tables, budget="70MB")


@pytest.mark.parametrize(
    "join",
    [
        pytest.param("joined = [users[user] * 8 for user in events if user in users]", marks=SLOW),
        "joined = [users[user] * 8 for user in events]",
    ],
    ids=["inner join", "look-up that fails on a sample"],
)
def test_a_join_is_forecast_in_range(folder, estimate, join):
    found = estimate(READ + join)
    real = run_exactly([sys.executable, "-c", READ + join], cwd=folder)
    assert found["verdict"] == "exceeds"
    assert found["peak"] == pytest.approx(real.peak_bytes, rel=0.15)
    assert found["low"] <= real.peak_bytes <= found["high"]
    assert found["findings"][0]["code"] == "several_tables"


KEYED = """
import collections, csv, sys
files = [[(row["id"], row["user"]) for row in csv.DictReader(open(name))] for name in sys.argv[1:]]
"""


@pytest.mark.parametrize(
    ("names", "step", "shares_keys"),
    [
        (
            ["before.csv"],
            "counts = collections.Counter(user for _, user in files[0])\n"
            "kept = [user * 900 for _, user in files[0] if counts[user] >= 20]",
            True,
        ),
        pytest.param(
            ["before.csv", "after.csv"],
            "known = dict(files[0])\nkept = [user * 900 for key, user in files[1] if key in known]",
            True,
            marks=SLOW,
        ),
        pytest.param(["before.csv", "after.csv"], "kept = files[0] + files[1]", False, marks=SLOW),
    ],
    ids=["rows for each key", "join of files with the same columns", "shards"],
)
def test_rows_that_a_sample_tears_apart_give_no_false_fit(
    home, forecast_of, names, step, shares_keys
):
    for seed, name in enumerate(names):
        ids = random.Random(seed).sample(range(50_000), 50_000)
        rows = (f"{n},u{n // 50}\n" for n in ids)
        (home / name).write_text("id,user\n" + "".join(rows))
    command = [sys.executable, "-c", KEYED + step, *names]
    found = forecast_of(command, names, max_sample="4%" if names[1:] else "25%", budget="120MB")
    real = run_exactly(command)
    assert real.peak_bytes <= found["high"]
    assert (found["verdict"] != "fits") == shares_keys
    assert ("rows_share_keys" in [each["code"] for each in found["findings"]]) == (not names[1:])


@pytest.mark.parametrize(
    "step",
    [
        "counts = collections.Counter(user for _, user in files[0])\n"
        "vectors = [b'x' * 100_000 for count in counts.values() if count >= 30]",
        "start = 30_000\nheld_out = str(files[0][start:]) * 300",
    ],
    ids=["a value for each frequent key", "a slice"],
)
def test_work_that_no_sample_reaches_gives_no_false_fit(home, forecast_of, step):
    ids = random.Random(0).sample(range(50_000), 50_000)
    (home / "in.csv").write_text("id,user\n" + "".join(f"{n},u{n // 50}\n" for n in ids))
    (home / "prep.py").write_text(KEYED + step)
    command = [sys.executable, "prep.py", "in.csv"]
    assert run_exactly(command).peak_bytes > 85 * MIB
    found = forecast_of(command, "in.csv", budget="85MB")
    assert found["verdict"] in ("tight", "unknown")
    assert re.search("share a key|skips 30,000 records", json.dumps(found))


@pytest.mark.parametrize("code", ["islice(rows, 900, None)", "rows.skip(900)", "range(900, n)"])
def test_other_ways_to_skip_records_are_found(tmp_path, code):
    (path := tmp_path / "prep.py").write_text(f"islice(rows, 5), range(7)\n{code}\n")
    assert [*fixed_offsets([str(path)])] == [((str(path), 2), 900)]


def test_a_table_may_go_unread_but_not_all(estimate):
    assert estimate("open('users.csv').read()")["verdict"] == "fits"
    assert "ignored" in estimate("pass")["reason"]


@pytest.mark.slow
def test_a_build_that_fails_on_every_table_shows_its_error(estimate):
    found = estimate(READ + "1 / 0")
    assert found["verdict"] == "unknown"
    assert "ZeroDivisionError" in found["reason"]
