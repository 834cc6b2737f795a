"""Which files of a folder hold records, and what a record is: for a scan, a sample and a build."""

import dataclasses
import io
import json
import random
import tarfile

import h5py
import numpy as np
import pandas as pd
import pytest
from sampling import largest_sample, names_under, records_of

import memguard
from memguard._corpus import scanning

CONTENTS = {"pdf": b"%PDF-1.7", "jpg": b"\xff\xd8\xff\0", "jsonl": b"1\n", "csv": b"n\n1\n"}
PDFS, PICTURES = ([f"doc{n:03}.{end}" for n in range(100)] for end in ("pdf", "jpg"))


def write(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(CONTENTS.get(name.rpartition(".")[2], b"some text\n"))
    return [folder / name for name in sorted(names)]


@pytest.mark.parametrize("count", [1, 5, 50])
def test_documents_of_any_kind_are_all_records(tmp_path, count):
    others = [f"{end}{n}.{end}" for n in range(count) for end in ("txt", "html")]
    paths = write(tmp_path, PDFS + others)
    assert records_of(tmp_path) == paths
    assert memguard.scan(tmp_path).lines == len(paths)


def test_auxiliary_files_are_left_out_and_reported(tmp_path, caplog):
    paths = write(tmp_path, PICTURES)
    write(tmp_path, ["doc001.txt", "classes.txt", "README.md", "data.yaml", ".hidden.jpg"])
    (tmp_path / "train.csv").write_text("\n".join(["file", *PICTURES]))
    assert records_of(tmp_path) == paths
    found = memguard.scan(tmp_path)
    assert (found.lines, found.findings[-1].code) == (100, "left_out")
    assert found.findings[-1].message in caplog.text
    assert all(word in caplog.text for word in ("README.md", "train.csv", ".hidden", "1 more"))


@pytest.mark.parametrize(
    ("names", "odd", "kind", "count"),
    [
        (PICTURES, "notes.txt", "files", 101),
        (PDFS, "sales.csv", "files", 101),
        (PDFS, "sales.csv", "rows", 1),
        (["a.csv", "b.csv"], "logo.jpg", "rows", 2),
        (["a.jsonl"], "metadata.jsonl", "rows", 2),
        ([f"{n}.txt" for n in range(60)], "prep.py", "lines", 61),
        (["a.csv"], "notes.txt", "rows", 1),
    ],
)
def test_a_file_that_may_be_data_needs_an_option(tmp_path, names, odd, kind, count):
    write(tmp_path / "in", [*names, odd])
    with pytest.raises(memguard.InputError, match=rf"{odd}.*records="):
        records_of(tmp_path / "in")
    assert len(records_of(tmp_path / "in", records=kind)) == count
    assert odd in names_under(largest_sample(tmp_path, tmp_path / "in", None))


@pytest.mark.parametrize("count", [2, 49, 50])
def test_arrays_give_rows_however_many_they_are(tmp_path, count):
    paths = [tmp_path / f"{n:02}.npy" for n in range(count)]
    for number, path in enumerate(paths):
        np.save(path, [2 * number, 2 * number + 1])
    assert records_of(tmp_path) == [*range(2 * count)]
    assert records_of(tmp_path, records="files") == paths
    assert [memguard.scan(tmp_path, records=r).lines for r in (None, "files")] == [2 * count, count]
    np.save(paths[0], np.zeros((2, 3)))
    with pytest.raises(memguard.InputError, match=r"differ in shape.*records='files'"):
        records_of(tmp_path)


def test_arrays_named_as_splits_are_not_columns(tmp_path):
    np.save(tmp_path / "train.npy", [1, 2])
    np.save(tmp_path / "test.npy", [3, 4])
    assert records_of([tmp_path / "train.npy", tmp_path / "test.npy"]) == [1, 2, 3, 4]


def test_a_short_split_in_hdf5_is_data_and_a_lookup_table_is_reported(tmp_path, caplog):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["train/x"], file["test/x"], file["classes"] = range(500), range(3), ["a", "b"]
    assert records_of(tmp_path / "a.h5")[499:501] == [{"train/x": 499}, {"test/x": 0}]
    assert "/classes" in caplog.text


def test_sparks_scratch_is_no_data_and_a_table_with_a_log_is_refused(tmp_path):
    frame = pd.DataFrame({"n": range(100)})
    (tmp_path / "_temporary" / "0").mkdir(parents=True)
    for name in ("part-0.parquet", "_temporary/0/part-0.parquet"):
        frame.to_parquet(tmp_path / name)
    assert len(records_of(tmp_path)) == memguard.scan(tmp_path).lines == 100
    for log, kind in [("metadata/snap-1.avro", "Iceberg"), ("_delta_log/0.json", "Delta")]:
        write(tmp_path, [log])
        for read in (records_of, memguard.scan):
            with pytest.raises(memguard.InputError, match=f"{kind} table"):
                read(tmp_path)


def test_a_named_index_and_partitions_are_columns(tmp_path):
    frame = pd.DataFrame({"id": ["p", "q"], "year": [9, 10], "kind": ["1", "a/b"]})
    rows = frame.to_dict("records")
    assert records_of(frame.set_index("id")) == rows
    frame.to_parquet(tmp_path / "run=1", partition_cols=["kind", "year"])
    assert records_of(tmp_path / "run=1") == rows
    write(tmp_path / "text", ["year=9/a.csv"])
    assert records_of(tmp_path / "text") == [{"n": 1, "year": 9}]


def test_links_whose_content_would_be_missing_are_refused(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("a.txt"), io.BytesIO())
        link = tarfile.TarInfo("b.txt")
        link.type, link.linkname = tarfile.LNKTYPE, "a.txt"
        archive.addfile(link)
    with pytest.raises(memguard.InputError, match=r"'b\.txt' is a link.*unpack it"):
        records_of(tmp_path / "a.tar")
    (tmp_path / "b.tar").symlink_to("gone")
    with pytest.raises(memguard.InputError, match=r"b\.tar: this link is broken"):
        records_of(tmp_path)


def test_names_of_missing_files_are_records_only_on_request(tmp_path):
    names = ["gone.jsonl", "/My Drive/lost.jsonl.gz"]
    with pytest.raises(memguard.InputError, match=r"gone\.jsonl: no such file.*records='items'"):
        records_of(names)
    assert records_of(names, records="items") == names
    assert records_of(paths := write(tmp_path, ["a.jpg"])) == paths


def test_many_small_files_are_scanned_as_each_is_alone(tmp_path, monkeypatch):
    draw = random.Random(0)
    pieces = [b"a", b"word ", b"\n", b"\r\n", b"\r", *map(str.encode, "é語😀"), b"\xff"]
    for number in range(300):
        content = b"some text" + b"".join(draw.choices(pieces, k=draw.randrange(12)))
        name, content = draw.choice(
            [
                *[("txt", content)] * 5,
                ("txt", b""),
                ("csv", b"\xef\xbb\xbf" + content),
                ("txt", "wide\n".encode("utf-16")),
                ("txt", content * 8000),
                ("jsonl", b'{"a": 1}\n{"b": 2}'),
                ("json", json.dumps([{"a": 1}] * 3).encode()),
            ]
        )
        (tmp_path / f"{number}.{name}").write_bytes(content)
    quick = memguard.scan(tmp_path)
    monkeypatch.setattr(scanning, "_MANY_FILES", 1000)
    assert dataclasses.asdict(quick) == dataclasses.asdict(memguard.scan(tmp_path))
    monkeypatch.undo()
    (tmp_path / "cut.jsonl").write_text('{"a": 1}\n{"a": {"b": 2}')
    with pytest.raises(memguard.InputError, match=r"cut\.jsonl: it is truncated"):
        memguard.scan(tmp_path)
