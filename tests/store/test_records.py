"""What the function is given, for each kind of input."""

import csv
import gzip
import io
import json
import random
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import memguard
from memguard._corpus.options import InputOptions
from memguard._corpus.records import Cursor, load, open_records
from memguard._corpus.source import ignore_progress

ROWS = [{"id": n, "text": f'é "{n}",\n' + "word " * (n % 90)} for n in range(3000)]
LINES = [f"{n} é " + "word " * (n % 90) if n % 50 else "" for n in range(1, 3000)]
LINES[700], LINES[701] = "x y" * 300_000, "-" * 600_000


def written(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def as_csv(folder):
    text = io.StringIO()
    writer = csv.DictWriter(text, ["id", "text"], delimiter=";")
    writer.writeheader()
    writer.writerows(ROWS)
    return written(folder / "a.csv", "\ufeff" + text.getvalue()), ROWS


def as_parquet(folder):
    for number, rows in enumerate((ROWS[:1700], ROWS[:0], ROWS[1700:])):
        table = pa.Table.from_pylist(rows, pa.Table.from_pylist(ROWS).schema)
        pq.write_table(table, folder / f"{number}.parquet", row_group_size=400)
    written(folder / "README.md", "about")
    return folder, ROWS


def as_arrow(folder, start=pa.ipc.new_stream, codec=None):
    table, options = pa.Table.from_pylist(ROWS), pa.ipc.IpcWriteOptions(compression=codec)
    with start(str(folder / "a.arrow"), table.schema, options=options) as writer:
        writer.write_table(table, 250)
    return folder / "a.arrow", ROWS


def as_dataset(folder, is_saved=False):
    import datasets

    dataset = datasets.Dataset.from_list(ROWS[::-1]).select([*range(2999, -1, -1)])
    if is_saved:
        dataset.save_to_disk(str(folder), num_shards=3)
    return folder if is_saved else dataset, ROWS


def as_arrays(folder, names):
    for name, values in zip(names, (np.arange(50), np.arange(50, 100)), strict=True):
        np.save(folder / name, values)
    columns = [{"x": n, "y": n + 50} for n in range(50)]
    return folder, columns if "x" in names else [*range(100)]


def as_hdf5(folder):
    import h5py

    with h5py.File(folder / "a.h5", "w") as file:
        file["id"], file["text"] = np.arange(3000), [row["text"] for row in ROWS]
    return folder / "a.h5", ROWS


def as_archive(folder, name):
    members = {f"in/{n}.{end}": b"%d" % n for n in range(40) for end in ("mask.png", "txt")}
    if name.endswith("zip"):
        with zipfile.ZipFile(folder / name, "w") as archive:
            for member, content in members.items():
                archive.writestr(member, content)
    else:
        with tarfile.open(folder / name, "w:gz") as archive:
            for member, content in members.items():
                archive.add(written(folder / member, content), member)
    contents = [(f"in/{n}", b"%d" % n) for n in range(40)]
    return folder / name, [{"__key__": key, "mask.png": c, "txt": c} for key, c in contents]


def as_media(folder, is_listed=False):
    """Both classes number their files alike, and a caption or a table is no record."""
    paths = [folder / kind / f"{n:03}.jpg" for kind in ("cat", "dog") for n in range(150)]
    for path in paths:
        written(path, b"\xff\xd8\xff" + bytes(50))
    written(folder / "cat" / "001.txt", "a cat")
    written(folder / "metadata.csv", "file_name\n")
    return (paths[::-1], paths[::-1]) if is_listed else (folder, paths)


def as_frame(folder):
    import pandas

    return pandas.DataFrame(ROWS, index=range(3000, 0, -1)), ROWS


JSONL = "\n".join(map(json.dumps, ROWS))
INPUTS = {
    "text": lambda f: (written(f / "a.txt", "\n".join(LINES)), LINES),
    "crlf": lambda f: (written(f / "a.txt", "\ufeff" + "\r\n".join(LINES) + "\r\n"), LINES),
    "gzip": lambda f: (written(f / "a.gz", gzip.compress("\r".join(LINES).encode(), 1)), LINES),
    "utf16": lambda f: (written(f / "a.txt", "\n".join(LINES).encode("utf-16")), LINES),
    "jsonl": lambda f: (written(f / "a.jsonl", JSONL + "\n"), ROWS),
    "json": lambda f: (written(f / "a.json", json.dumps(ROWS, indent=1, ensure_ascii=False)), ROWS),
    "csv": as_csv,
    "parquet": as_parquet,
    "arrow_stream": as_arrow,
    "arrow_file": lambda f: as_arrow(f, pa.ipc.new_file, "zstd"),
    "dataset": as_dataset,
    "saved": lambda f: as_dataset(f, is_saved=True),
    "npy_columns": lambda f: as_arrays(f, "xy"),
    "npy_shards": lambda f: as_arrays(f, ["a1", "a2"]),
    "hdf5": as_hdf5,
    "tar": lambda f: as_archive(f, "a.tar.gz"),
    "zip": lambda f: as_archive(f, "a.zip"),
    "media": as_media,
    "listed_media": lambda f: as_media(f, is_listed=True),
    "list": lambda f: (ROWS, ROWS),
    "count": lambda f: (2000, [*range(2000)]),
    "frame": as_frame,
}


def records_of(data):
    opened = open_records(data, InputOptions(), "")
    opened.count(ignore_progress)
    return opened, load([*Cursor(opened).spans(0, opened.total)])


@pytest.mark.parametrize("kind", INPUTS)
def test_any_range_can_be_read_in_any_order(kind, tmp_path):
    data, expected = INPUTS[kind](tmp_path)
    opened, records = records_of(data)
    assert records == expected
    cursor, randomly = Cursor(opened), random.Random(0)
    for _ in range(12):
        start = randomly.randrange(opened.total)
        stop = min(start + randomly.choice((1, 30, 900)), opened.total)
        assert load([*cursor.spans(start, stop)]) == expected[start:stop]
    assert opened.location_of(opened.total - 1)


def test_a_csv_column_has_one_type_in_all_its_files(tmp_path):
    written(tmp_path / "1.csv", "n,zip,late,ok,n\n1,10115,1,true,a\n\n2,20095,2,FALSE\n")
    written(tmp_path / "2.csv", "n,zip,late,ok,n\n,01067,2.5,,\n")
    names = ("n", "zip", "late", "ok", "n.1")
    rows = [
        (1, "10115", 1.0, True, "a"),
        (2, "20095", 2.0, False, None),
        (None, "01067", 2.5, None, ""),
    ]
    assert repr(records_of(tmp_path)[1]) == repr([dict(zip(names, r, strict=True)) for r in rows])


def test_out_may_lie_in_the_input_and_can_be_an_input_itself(tmp_path):
    written(tmp_path / "a.txt", "one\ntwo\n")
    for _ in range(2):
        built = memguard.map_to_disk(lambda lines: {"t": lines}, tmp_path, out=tmp_path / "out")
    assert records_of(tmp_path / "out")[1] == built.to_list() == [{"t": "one"}, {"t": "two"}]
    assert memguard.scan(tmp_path / "out").lines == 2


def test_splits_stay_splits(tmp_path):
    import datasets

    splits = {"train": ROWS[:5], "test": ROWS[5:7]}
    given = datasets.DatasetDict({k: datasets.Dataset.from_list(v) for k, v in splits.items()})
    for _ in range(2):
        memguard.map_to_disk(list, given, out=tmp_path)
    assert {k: v.to_list() for k, v in datasets.load_from_disk(str(tmp_path)).items()} == splits


@pytest.mark.parametrize(
    ("data", "kind", "words"),
    [
        (iter([1]), TypeError, "make it a list"),
        ([], memguard.InputError, "empty"),
        (Path("absent.txt"), memguard.InputError, "no such file"),
    ],
)
def test_an_input_that_cannot_be_used_leaves_nothing(data, kind, words, tmp_path):
    with pytest.raises(kind, match=words):
        memguard.map_to_disk(list, data, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("out", "words"), [("s3://bucket/out", "mounted disk"), ("caf\udce9/out", "not UTF-8")]
)
def test_an_out_that_could_not_be_opened_is_refused_first(out, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(memguard.InputError, match=words):
        memguard.map_to_disk(list, ROWS, out=out)
    assert not list(tmp_path.iterdir())
