"""Untidy inputs, read record by record: the right records, or a word about the doubt."""

import io
import tarfile

import numpy as np
import pandas as pd
import pytest
from sampling import records_of

import memguard

pytestmark = pytest.mark.filterwarnings("error::memguard.MemguardWarning")


def read(tmp_path, text, name="a.csv", **options):
    (tmp_path / name).write_text(text, "utf-8", "surrogateescape")
    return records_of(tmp_path / name, **options)


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("a,b\n1,2,\n3,4,\n", {"a": [1, 3], "b": [2, 4]}),
        ("a,b\nx,1,2\ny,3,4\n", {"Unnamed: 0": ["x", "y"], "a": [1, 3], "b": [2, 4]}),
        ("text\nhello; you\n\nfoo; bar\n", {"text": ["hello; you", "foo; bar"]}),
        ('n\tt\n1\t"Hi\n2\tso" ok\n3\t"x" y\n', {"n": [1, 2, 3], "t": ['"Hi', 'so" ok', '"x" y']}),
        ('id\ttext\n1\t"a\n""b"""\n', {"id": [1], "text": ['a\n"b"']}),
        ('a,b\n1,5" nail\n2,"x" y\n', {"a": [1, 2], "b": ['5" nail', "x y"]}),
        ("id,n\n9007199254740993,1\n1.5,1.5\n", {"id": ["9007199254740993", "1.5"], "n": [1, 1.5]}),
        ("a,b\n1,2\n  \n3,4\n", {"a": [1, 3], "b": [2, 4]}),
        ("sep=;\nx,y;b\n1;2\n", {"x,y": [1], "b": [2]}),
    ],
)  # fmt: skip
def test_untidy_tables(tmp_path, text, columns):
    rows = zip(*columns.values(), strict=True)
    assert read(tmp_path, text) == [dict(zip(columns, row, strict=True)) for row in rows]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('a,b\n1,"oops\n2,y\n3,z\n', "a quote in row 1 "),
        ('a,b\n1,x\n2,"one\n3,"two" more\n', "a quote in row 2 "),
        ('a,b\n1,x\n2,"cut sh', "a quote in row 2 "),
        ("a,b\n1,x,y\n2,z\n3,z\n", "3 fields"),
    ],
)
def test_a_table_that_would_lose_or_shift_values_is_refused(tmp_path, text, cause):
    with pytest.raises(memguard.InputError, match=cause):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "doubt"), [("My report\na;b\n1;2\n", "for a title"), ("7,cat\n8,dog\n", "first row")]
)
def test_a_guess_about_the_header_is_told(tmp_path, text, doubt):
    with pytest.warns(memguard.MemguardWarning, match=doubt):
        assert len(read(tmp_path, text)) == 1


def test_bad_records_fail_alone_where_they_may_be_skipped(tmp_path):
    assert read(tmp_path, '{"a": 1}\n {"a": 2}\n{"a', "a.jsonl", skips=True) == [{"a": 1}, {"a": 2}]
    assert read(tmp_path, "café\nx\udcff\nok\n", "a.txt", skips=True) == ["café", "ok"]


def test_a_named_index_and_partitions_are_columns(tmp_path):
    frame = pd.DataFrame({"id": ["p", "q"], "year": [9, 10], "kind": ["1", "a/b"]})
    rows = frame.to_dict("records")
    assert records_of(frame.set_index("id")) == rows
    frame.to_parquet(tmp_path / "run=1", partition_cols=["kind", "year"])
    assert records_of(tmp_path / "run=1") == rows


def test_what_is_left_out_is_told(tmp_path, caplog):
    for name in ("a.jsonl", "metadata.jsonl"):
        (tmp_path / name).write_text("1\n")
    assert records_of(tmp_path) == [1]
    assert "metadata.jsonl" in caplog.text
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("a.txt"), io.BytesIO())
        link = tarfile.TarInfo("b.txt")
        link.type, link.linkname = tarfile.LNKTYPE, "a.txt"
        archive.addfile(link)
    with pytest.warns(memguard.MemguardWarning, match=r"b\.txt"):
        assert len(records_of(tmp_path / "a.tar")) == 1


def test_lists_of_missing_files_one_picture_and_splits(tmp_path):
    with pytest.warns(memguard.MemguardWarning, match=r"gone\.jsonl: no such file"):
        assert records_of(["gone.jsonl", "lost.jsonl"]) == ["gone.jsonl", "lost.jsonl"]
    (tmp_path / "a.png").write_bytes(bytes(100))
    assert records_of([tmp_path / "a.png"]) == [tmp_path / "a.png"]
    np.save(tmp_path / "train.npy", [1, 2])
    np.save(tmp_path / "test.npy", [3, 4])
    assert records_of([tmp_path / "train.npy", tmp_path / "test.npy"]) == [1, 2, 3, 4]
