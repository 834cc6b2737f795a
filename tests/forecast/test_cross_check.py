"""Builds whose work a random sample removes, against their peaks as seen from outside."""

import json
import random
import sys
from pathlib import Path

import pytest
from support import run_cli, run_command


def lines(name, rows):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("".join(f"{row}\n" for row in rows))


def aligned_files():
    randomly = random.Random(0)
    lengths = [int(randomly.lognormvariate(3, 1)) + 1 for _ in range(10_000)]
    lines("train.en", ("e" * length for length in lengths))
    lines("train.de", ("d" * (length + length // 9) for length in lengths))
    return """
    pairs = zip(open("train.en"), open("train.de"), strict=True)
    kept = [b"x" * 10_000 for en, de in pairs if 0.8 < len(en) / len(de) < 1.2]
    """


def windows_with_no_gap():
    lines("meter.csv", ["minute,value", *(f"{n},{n % 97}" for n in range(20_000))])
    return """
    minutes = [int(row["minute"]) for row in csv.DictReader(open("meter.csv"))]
    windows = [b"x" * 5000 for a, b in zip(minutes, minutes[48:]) if b - a == 48]
    """


def sessions_with_a_least_count():
    lines("clicks.csv", ["session,item", *(f"{n // 20},{n % 89}" for n in range(20_000))])
    return """
    counts = collections.Counter(row["session"] for row in csv.DictReader(open("clicks.csv")))
    kept = [b"x" * 5000 * count for count in counts.values() if count >= 15]
    kept[0]
    """


def records_of_four_lines():
    lines("reads.fastq", (f"@{n}\n{'ACGT' * 9}\n+\n{'I' * 36}" for n in range(10_000)))
    return """
    rows = open("reads.fastq").read().splitlines()
    records = zip(*[iter(rows)] * 4)
    kept = [b"x" * 10_000 for name, _, plus, _ in records if name[0] + plus == "@+"]
    """


def xml_files_whose_errors_are_caught():
    for number in range(4):
        items = (f"<item>\n<text>{'word ' * (n % 9)}</text>\n</item>" for n in range(2500))
        lines(f"feeds/{number}.xml", ["<feed>", *items, "</feed>"])
    return """
    from xml.etree import ElementTree
    kept = []
    for name in os.listdir("feeds"):
        try:
            kept += [b"x" * 10_000 for _ in ElementTree.parse(f"feeds/{name}").iter("text")]
        except ElementTree.ParseError:
            continue
    """


def one_stray_date():
    days = ["1970-01-01" if n == 15_001 else f"2024-03-{n % 28 + 1:02}" for n in range(20_000)]
    lines("orders.csv", ["day,price", *(f"{day},{n % 89}" for n, day in enumerate(days))])
    return """
    from datetime import date
    days = [date.fromisoformat(row["day"]) for row in csv.DictReader(open("orders.csv"))]
    grid = b"x" * 5000 * (max(days) - min(days)).days
    """


def a_manifest_with_one_long_clip():
    for number in range(400):
        lines(f"../clips/clip{number}.raw", ["x" * (100_000 if number == 333 else 100)])
    lines("manifest.csv", ["path,label", *(f"../clips/clip{n}.raw,a" for n in range(400))])
    return """
    for row in csv.DictReader(open("manifest.csv")):
        len(open(row["path"]).read() * 1000)
    """


def a_copy_after_costly_batches():
    lines("in.txt", (f"line {n}" for n in range(6400)))
    return """
    rows = open("in.txt").readlines()
    def embed(batch): return len(b"x" * (40 << 20)) and b"x" * (10_000 * len(batch))
    joined = b"".join([embed(rows[at : at + 128]) for at in range(0, len(rows), 128)])
    """


def a_json_object_of_long_arrays():
    notes = [{"id": n, "image": n // 10} for n in range(10_000)]
    whole = {"info": {}, "images": [{"id": n} for n in range(1000)], "notes": notes}
    Path("instances.json").write_text(json.dumps(whole, indent=1))
    return """
    whole = json.load(open("instances.json"))
    images = {image["id"]: image for image in whole["images"]}
    kept = [(images[note["image"]], b"x" * 10_000) for note in whole["notes"]]
    """


def a_split_that_needs_some_of_each_class():
    for number in range(400):
        lines(f"pets{number % 4}.d/{number}.bin", ["\0"])
    Path("pets").mkdir()
    for folder in Path().glob("*.d"):
        folder.rename(f"pets/{folder.stem}")
    return """
    import glob
    paths = glob.glob("pets/*/*")
    assert min(collections.Counter(map(os.path.dirname, paths)).values()) >= 2
    kept = [open(path, "rb").read() * 125_000 for path in paths]
    """


def forecast_and_peak(tmp_path, monkeypatch, make):
    """The budget is 60% of the true peak."""
    (tmp_path / "job").mkdir()
    monkeypatch.chdir(tmp_path / "job")
    code = "import collections, csv, json, os\nif True:" + make()
    inputs, command = sorted(map(str, Path().iterdir())), [sys.executable, "../prep.py"]
    Path(command[1]).write_text(code)
    real = run_command(command, measure=True)
    assert real.status == 0, real.stderr
    options = ["--json", "--max-sample", "25%", "--budget", f"{real.peak_bytes * 6 // 10}B"]
    outcome = run_cli("estimate", *inputs, *options, "--", *command)
    return json.loads(outcome.stdout or pytest.fail(outcome.stderr)), real.peak_bytes


@pytest.mark.parametrize(
    "make",
    [
        aligned_files,
        windows_with_no_gap,
        sessions_with_a_least_count,
        records_of_four_lines,
        xml_files_whose_errors_are_caught,
        one_stray_date,
        a_manifest_with_one_long_clip,
        a_copy_after_costly_batches,
        a_json_object_of_long_arrays,
        a_split_that_needs_some_of_each_class,
    ],
)
def test_a_faithful_sample_is_found(tmp_path, monkeypatch, make):
    found, true_bytes = forecast_and_peak(tmp_path, monkeypatch, make)
    assert found["verdict"] in ("exceeds", "tight"), found["reason"]
    assert found["low"] <= true_bytes <= found["high"]
    assert found["peak"] == pytest.approx(true_bytes, rel=0.1)


def a_logged_error():
    lines("in.txt", range(20_000))
    return """
    import logging, random
    try:
        kept = [b"x" * 10_000 for _ in random.sample(open("in.txt").readlines(), 10_000)]
    except ValueError:
        logging.exception("no rows were kept")
    """


def a_child_that_fails():
    lines("in.txt", range(20_000))
    return """
    import subprocess, sys
    code = "import sys; sys.exit(len(open('in.txt').readlines()) < 10_000 or not b'x' * 10**8)"
    subprocess.run([sys.executable, "-c", code])
    """


def an_error_on_every_sample():
    lines("in.txt", [20_000, *range(20_000)])
    return """
    rows = open("in.txt")
    kept = [next(rows) + "x" * 5000 for _ in range(int(next(rows)))]
    assert len(kept) == 20_000
    """


def rows_padded_to_a_full_batch():
    lines("in.txt", (f"{n:>99}" for n in range(4000)))
    return """
    rows = [line.encode() * 100 for line in open("in.txt")]
    rows += [b"x" * (10_000 + n % 2) for n in range(-len(rows) % 1200)]
    held = b"".join(rows * 4)
    """


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (rows_padded_to_a_full_batch, "prep.py:4 pads"),
        (a_logged_error, "it caught ValueError at prep.py:5"),
        (a_child_that_fails, "ended with status 1"),
        (an_error_on_every_sample, "Leave out max_sample"),
    ],
)
def test_work_that_no_sample_does_is_unknown(tmp_path, monkeypatch, make, why):
    found, _ = forecast_and_peak(tmp_path, monkeypatch, make)
    assert found["verdict"] == "unknown"
    assert why in found["reason"]
