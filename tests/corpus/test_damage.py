"""Damaged, hostile and huge inputs: an error that names the file, and never a short result."""

import bz2
import gzip
import io
import json
import lzma
import random
import sys
import tarfile
import zipfile

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard
from sampling import largest_sample
from support import MIB, ROOT, TOKENIZER, run_cli, run_python

import memguard

COUNT = 300
TABLE = pa.table({"id": range(COUNT), "text": [f"row {n} " * (n % 9) for n in range(COUNT)]})
LINES = b"".join(b"line %d\n" % n for n in range(COUNT))
PACKERS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstandard.compress}


def write_arrow(path, start):
    with start(path, TABLE.schema) as writer:
        writer.write_table(TABLE, max_chunksize=20)


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("id", data=np.arange(COUNT), chunks=(50,), compression="gzip")


def write_tar(path, mode="w"):
    with tarfile.open(path, mode) as archive:
        for number in range(COUNT):
            header = tarfile.TarInfo(f"{number}.txt")
            header.size = 4
            archive.addfile(header, io.BytesIO(b"text"))


def write_zip(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(COUNT):
            archive.writestr(f"{number}.txt", "text" * number)


WRITERS = {
    "a.parquet": lambda path: pq.write_table(TABLE, path, row_group_size=100),
    "a.arrow": lambda path: write_arrow(path, pa.ipc.new_file),
    "a.arrows": lambda path: write_arrow(path, pa.ipc.new_stream),
    "a.json": lambda path: path.write_text(json.dumps(TABLE.to_pylist(), indent=1)),
    "a.npy": lambda path: np.save(path, np.ones((COUNT, 3))),
    "a.h5": write_hdf5,
    "a.tar": write_tar,
    "a.tar.gz": lambda path: write_tar(path, "w:gz"),
    "a.zip": write_zip,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_cut_anywhere_is_refused(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    content, draw = path.read_bytes(), random.Random(0)
    assert memguard.scan(path).lines == COUNT
    # Past its end mark, a tar is only padding.
    end = len(content.rstrip(b"\0")) if name == "a.tar" else len(content)
    cuts = {0, 1, 8, end - 1, end - 8, *draw.sample(range(end), 40)}
    cuts |= {512 * n for n in range(1, 8) if 512 * n < end}  # between a tar's members
    cuts |= {at for at in range(0, end, 8) if content.startswith(b"\xff" * 4, at)}  # or batches
    for cut in sorted(cuts):
        path.write_bytes(content[:cut])
        with pytest.raises(memguard.InputError, match=rf"{name}: .*\. [A-Z]"):
            memguard.scan(path)


@pytest.mark.parametrize("name", WRITERS)
def test_a_changed_byte_is_refused_or_loses_no_record(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    content, draw = path.read_bytes(), random.Random(0)
    for at in draw.sample(range(len(content)), 25):
        path.write_bytes(content[:at] + bytes([content[at] ^ 0x55]) + content[at + 1 :])
        try:
            assert memguard.scan(path).lines == COUNT, at
        except memguard.InputError as error:
            assert str(error).startswith(str(path))


@pytest.mark.parametrize("ending", PACKERS)
def test_every_stream_of_a_compressed_file_is_read_or_refused(tmp_path, ending):
    path, stream = tmp_path / f"a.{ending}", PACKERS[ending](LINES)
    padding = b"\x50\x2a\x4d\x18\x04\0\0\0skip" if ending == "zst" else bytes(70_000)
    path.write_bytes(stream + padding + PACKERS[ending](b"") + stream + padding)
    assert memguard.scan(path).lines == 2 * COUNT
    damaged = [stream[:cut] for cut in {*range(1, 20), *range(1, len(stream), 7), len(stream) - 1}]
    damaged += [b"?" + stream[1:], stream[:12] + b"damage" + stream[18:], b"trailing text\n"]
    for second in damaged:
        path.write_bytes(stream + second)
        with pytest.raises(memguard.InputError, match="truncated or damaged"):
            memguard.scan(path)


@pytest.mark.slow
def test_tokenize_file_gets_every_stream_or_publishes_nothing(tmp_path):
    path, stream = tmp_path / "a.xz", lzma.compress(LINES * 50)
    options = {"block_size": 16, "progress": False}
    path.write_bytes(stream + bytes(4) + stream)
    assert (
        len(memguard.tokenize_file(path, TOKENIZER, out=tmp_path / "all", **options)) == 100 * COUNT
    )
    path.write_bytes(stream + b"?" + stream[1:])
    with pytest.raises(memguard.InputError, match="damaged"):
        memguard.tokenize_file(path, TOKENIZER, out=tmp_path / "short", **options)
    assert not (tmp_path / "short" / "state.json").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[]", "no records"),
        ("[1, 2,]", "in item 3"),
        ("[1 2]", "in item 1: a comma is missing"),
        ("[1] x", "more follows"),
        ("[" * 200_000 + "]" * 200_000, "nested more deeply"),
        ('[1, "' + "x" * 17 * MIB + '"]', "item 2 is longer than 16"),
    ],
    ids=range(6),
)
def test_bad_json_arrays(tmp_path, text, cause):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(memguard.InputError, match=cause):
        memguard.scan(tmp_path / "a.json")


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_pointer_of_git_lfs_is_not_taken_for_the_data(tmp_path, name):
    (tmp_path / name).write_text(
        "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"
    )
    with pytest.raises(memguard.InputError, match="git lfs pull"):
        memguard.scan(tmp_path / name)


def test_json_as_deep_as_python_reads_is_sampled(tmp_path):
    deep = "[" * 500 + "]" * 500
    (tmp_path / "a.json").write_text(f"[1,{deep}]")
    assert largest_sample(tmp_path, tmp_path / "a.json").read_text() == f"[1,{deep}]"


def test_folders_and_groups_are_at_most_100_deep(tmp_path):
    deep = tmp_path.joinpath("in", *"d" * 100)
    (deep / "d").mkdir(parents=True)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["d/" * 101 + "x"] = [1, 2]
    for path in ("in", "a.h5"):
        with pytest.raises(memguard.InputError, match="over 100 deep"):
            memguard.scan(tmp_path / path)
    (deep / "d").rmdir()
    (deep / "a.txt").write_text("text")
    assert memguard.scan(tmp_path / "in").lines == 1


def test_an_archive_that_expands_past_the_limit_is_refused_unread(tmp_path):
    header = tarfile.TarInfo("zeros")
    header.size = 1025 * MIB
    (tmp_path / "a.tar.gz").write_bytes(gzip.compress(header.tobuf() + bytes(MIB)))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("zeros", b"")
        archive.infolist()[0].file_size = 1025 * MIB
    for name in ("a.tar.gz", "a.zip"):
        with pytest.raises(memguard.InputError, match=r"expands to over 1(\.0+)? GiB"):
            memguard.scan(tmp_path / name)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


def test_pickles_and_links_to_other_files_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.array([Trap()]), allow_pickle=True)
    with pytest.raises(memguard.InputError, match="pickled objects"):
        memguard.scan(tmp_path / "a.npy")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = h5py.ExternalLink("b.h5", "/x")
    with pytest.raises(memguard.InputError, match="/x lies in another file"):
        memguard.scan(tmp_path / "a.h5")


def test_one_damaged_shard_fails_its_folder_in_one_line(tmp_path):
    for name, content in (("b.parquet", b""), ("b.parquet", b"<html>Not found</html>")):
        pq.write_table(TABLE, tmp_path / "a.parquet")
        (tmp_path / name).write_bytes(content)
        outcome = run_cli("estimate", tmp_path)
        assert (outcome.status, outcome.stderr.count("\n"), name in outcome.stderr) == (2, 1, True)


@pytest.mark.parametrize(
    ("name", "library"), [("a.parquet", "pyarrow"), ("a.h5", "h5py"), ("a.npy", "numpy")]
)
def test_a_missing_library_is_named(tmp_path, monkeypatch, name, library):
    WRITERS[name](tmp_path / name)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ImportError, match=f"file needs {library}: pip install {library}"):
        memguard.scan(tmp_path / name)


LARGE = {
    "one-group.parquet": """
        import pyarrow as pa, pyarrow.parquet as pq
        texts = pa.array([f"{n} " + "x" * 2000 for n in range(5000)])
        table = pa.table({"text": pa.chunked_array([texts] * 40)})
        pq.write_table(table, path, row_group_size=10**9, use_dictionary=False)
    """,
    "wide.parquet": """
        import numpy, pyarrow as pa, pyarrow.parquet as pq
        column = pa.array(numpy.arange(240_000.0))
        pq.write_table(pa.table({str(n): column for n in range(150)}), path)
    """,
    "one-line.json": """
        with open(path, "w") as file:
            file.writelines(["[", *[json.dumps({"text": "x" * 4000}) + ","] * 80_000, "1]"])
    """,
    "sparse.npy": """
        import numpy
        numpy.lib.format.open_memmap(path, "w+", "uint8", (1_100_000, 300))
    """,
}


SLOW = ("wide.parquet", "one-line.json")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in LARGE]
)
def test_a_file_larger_than_256_mib_is_sampled_in_less(tmp_path, name):
    run_python(f"\n        path = {name!r}{LARGE[name]}", cwd=tmp_path)
    code = f"""
    import sys
    sys.path.append({str(ROOT / "tests")!r})
    import sampling
    samples = sampling.open_samples(".", {name!r})
    report(total=samples.total, sample=memguard.scan(sampling.make(".", samples)).bytes)
    """
    outcome = run_python(code, cwd=tmp_path, measure=True)
    (tmp_path / name).unlink()
    assert outcome.facts["total"] > 256 * MIB > outcome.peak_bytes
    assert outcome.facts["sample"] == pytest.approx(0.04 * outcome.facts["total"], rel=0.02)
