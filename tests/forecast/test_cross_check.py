"""Builds whose work a random sample removes, against their peaks as seen from outside."""

import json
import random
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import run_exactly

from memguard._forecast.empty_filters import empty_locations
from memguard._forecast.trials.measure import FinishedFrame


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


def a_filter_that_needs_many_rows_of_another_table():
    randomly = random.Random(0)
    lines("tracks.csv", ["id,title", *(f"t{n},the song number {n}" for n in range(20_000))])
    rows = (" ".join(f"t{n}" for n in randomly.sample(range(20_000), 10)) for _ in range(3000))
    lines("lists.csv", ["list,tracks", *(f"{n},{row}" for n, row in enumerate(rows))])
    return """
    known = {row["id"] for row in csv.DictReader(open("tracks.csv"))}
    lists = [row["tracks"].split() for row in csv.DictReader(open("lists.csv"))]
    lists = [tracks for tracks in lists if known.issuperset(tracks)]
    table = b"x" * 40_000 * len(lists)
    """


def forecast_and_peak(tmp_path, monkeypatch, forecast_of, make):
    """The budget is 60% of the true peak."""
    (tmp_path / "job").mkdir()
    monkeypatch.chdir(tmp_path / "job")
    code = "import collections, csv, json, os\nif True:" + make()
    inputs, command = sorted(map(str, Path().iterdir())), [sys.executable, "../prep.py"]
    Path(command[1]).write_text(code)
    real = run_exactly(command)
    return forecast_of(
        command, [*map(Path, inputs)], budget=real.peak_bytes * 6 // 10
    ), real.peak_bytes


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(aligned_files, marks=pytest.mark.slow),
        windows_with_no_gap,
        pytest.param(sessions_with_a_least_count, marks=pytest.mark.slow),
        pytest.param(records_of_four_lines, marks=pytest.mark.slow),
        xml_files_whose_errors_are_caught,
        one_stray_date,
        a_manifest_with_one_long_clip,
        pytest.param(a_copy_after_costly_batches, marks=pytest.mark.slow),
        pytest.param(a_json_object_of_long_arrays, marks=pytest.mark.slow),
        pytest.param(a_split_that_needs_some_of_each_class, marks=pytest.mark.slow),
        pytest.param(a_filter_that_needs_many_rows_of_another_table, marks=pytest.mark.slow),
    ],
)
def test_a_sample_that_does_the_work_is_found(tmp_path, monkeypatch, forecast_of, make):
    found, true_bytes = forecast_and_peak(tmp_path, monkeypatch, forecast_of, make)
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


def faces_after_their_vertices(tail):
    randomly = random.Random(0)
    faces = (" ".join(map(str, randomly.sample(range(20_000), 12))) for _ in range(2000))
    lines("mesh.obj", [*(f"v {n:020}" for n in range(20_000)), *(f"f {each}" for each in faces)])
    start = """
    vertices, kept = {}, []
    for kind, *numbers in map(str.split, open("mesh.obj")):
        if kind == "v":
            vertices[int(numbers[0])] = 1"""
    return start + tail


def an_error_on_a_line_that_the_first_records_never_reach():
    return faces_after_their_vertices("""
            continue
        try:
            kept.append(b"x" * 50_000 * (1 + range(len(vertices))[max(map(int, numbers))] // 10**6))
        except IndexError:
            pass
    """)


def a_loop_that_keeps_nothing():
    return faces_after_their_vertices("""
    for kind, *numbers in map(str.split, open("mesh.obj")):
        if kind == "f" and all(int(number) in vertices for number in numbers):
            kept.append(b"x" * 50_000)
    """)


def ways_after_their_nodes():
    ways = ("".join(f'<nd ref="{n * 10 + k}"/>' for k in range(10)) for n in range(1000))
    nodes = (f'<node id="{n}" lat="50.1" lon="8.2"/>' for n in range(10_000))
    lines("map.xml", ["<osm>", *nodes, *(f"<way>{way}</way>" for way in ways), "</osm>"])
    return """
    from xml.etree import ElementTree
    root = ElementTree.parse("map.xml").getroot()
    known = {node.get("id") for node in root.iter("node")}
    ways = [way for way in root.iter("way") if all(nd.get("ref") in known for nd in way)]
    tiles = b"x" * 100_000 * len(ways)
    """


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (ways_after_their_nodes, "kept nothing at prep.py:6"),
        pytest.param(
            an_error_on_a_line_that_the_first_records_never_reach,
            "IndexError at prep.py:9",
            marks=pytest.mark.slow,
        ),
        (a_loop_that_keeps_nothing, "prep.py:9 kept nothing"),
        (rows_padded_to_a_full_batch, "prep.py:4 pads"),
        (a_logged_error, "it caught ValueError at prep.py:5"),
        (a_child_that_fails, "ended with status 1"),
        (an_error_on_every_sample, "Leave out max_sample"),
    ],
)
def test_work_that_no_sample_does_is_unknown(tmp_path, monkeypatch, forecast_of, make, why):
    found, _ = forecast_and_peak(tmp_path, monkeypatch, forecast_of, make)
    assert found["verdict"] == "unknown"
    assert why in found["reason"]


@pytest.mark.parametrize(
    ("code", "lines_run", "is_empty"),
    [
        ("kept = rows[rows.price > 0]", {1}, True),
        ("kept = [row for row in read() if row]\nprint(len(kept))", {1, 2}, True),
        ("kept = []", {1}, False),
        ("kept = [row for row in rows if not row]\nassert not kept", {1, 2}, False),
        ("kept = set(rows)\nif kept:\n    raise ValueError(kept)", {1, 2}, False),
        ("kept = list(rows)\nwhile kept:\n    kept.pop()", {1, 2, 3}, False),
        ("for row in rows:\n    if row:\n        kept.append(row)", {1, 2}, True),
        ("for r in rows:\n    try: f(r)\n    except OSError:\n        kept.add(r)", {1, 2}, False),
        ("for r in rows:\n    out.write(r)\n    if not r:\n        kept.add(r)", {1, 2, 3}, False),
    ],
)
def test_a_list_of_errors_is_no_filter_that_kept_nothing(tmp_path, code, lines_run, is_empty):
    (tmp_path / "prep.py").write_text(code)
    finished_frames = FinishedFrame(str(tmp_path / "prep.py"), lines_run, {"rows": 100, "kept": 0})
    assert bool(empty_locations(SimpleNamespace(finished_frames=[finished_frames]))) == is_empty
