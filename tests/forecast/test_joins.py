"""Builds of several different tables."""

import json
import random
import sys

import pytest
from support import run_cli, run_command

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


def estimate(folder, code):
    options = ["--json", "--budget", "70MB", "--", sys.executable, "-c", code]
    return run_cli("estimate", "events.csv", "users.csv", *options, cwd=folder)


@pytest.mark.parametrize(
    "join",
    [
        "joined = [users[user] * 8 for user in events if user in users]",
        "joined = [users[user] * 8 for user in events]",
    ],
    ids=["inner join", "look-up that fails on a sample"],
)
def test_a_join_is_forecast_in_range(folder, join):
    found = json.loads(estimate(folder, READ + join).stdout)
    real = run_command([sys.executable, "-c", READ + join], cwd=folder, measure=True)
    assert found["verdict"] == "exceeds"
    assert found["peak"] == pytest.approx(real.peak_bytes, rel=0.15)
    assert found["low"] <= real.peak_bytes <= found["high"]
    assert found["findings"][0]["code"] == "several_tables"


def test_a_table_may_go_unread_but_not_all(folder):
    assert json.loads(estimate(folder, "open('users.csv').read()").stdout)["verdict"] == "fits"
    assert "ignored" in json.loads(estimate(folder, "pass").stdout)["reason"]


def test_a_build_that_fails_on_every_table_shows_its_error(folder):
    outcome = estimate(folder, READ + "1 / 0")
    assert outcome.status == 1
    assert "ZeroDivisionError" in outcome.stderr
