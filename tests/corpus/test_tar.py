"""The members of tar archives."""

import gzip
import io
import os
import subprocess
import tarfile

from fuzzing import FUZZ
from hypothesis import given
from hypothesis import strategies as st
from sampling import largest_sample

from memguard._corpus.formats import open_file
from memguard._corpus.options import InputOptions
from memguard._corpus.source import ignore_progress

NAMES = st.lists(st.sampled_from(["a", "é", "b" * 60, "c/", "\n", "\udcff"]), max_size=4)
TYPES = st.sampled_from([b"0", b"0", b"\0", b"1", b"2", b"5", b"6", b"7"])
FORMATS = st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT, tarfile.USTAR_FORMAT])
MEMBERS = st.tuples(NAMES, TYPES, FORMATS, st.sampled_from([0, 1, 512, 700]), st.booleans())


def stored(name_parts, kind, format, size_bytes, has_fine_time):
    header = tarfile.TarInfo(f"d/{''.join(name_parts)}x")
    header.type, header.mtime = kind, 1.5 if has_fine_time else 1
    header.size = size_bytes if header.isreg() else 0
    try:
        blocks = header.tobuf(format)
    except ValueError:  # too long a name for ustar
        blocks = header.tobuf()
    return blocks + (b"content" * 100)[: header.size] + bytes(-header.size % 512)


@FUZZ
@given(st.lists(MEMBERS, min_size=1, max_size=4), st.booleans(), st.sampled_from([0, 1, 9999]))
def test_members_are_those_that_tarfile_finds(tmp_path_factory, members, is_packed, read_bytes):
    content = b"".join(stored(*member) for member in members) + bytes(1024)
    path = tmp_path_factory.getbasetemp() / f"{os.getpid()}.tar"
    path.write_bytes(gzip.compress(content, 1) if is_packed else content)
    found = [
        (each.name, each.size_bytes, each.kind == "file" and each.open().read(read_bytes))
        for each in open_file(str(path), InputOptions()).entries(ignore_progress)
    ]
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        assert found == [
            (each.name, each.size, each.isreg() and archive.extractfile(each).read(read_bytes))
            for each in archive
        ]


def test_sparse_members_come_with_their_holes(tmp_path):
    contents = {f"{n}.bin": b"start" + bytes(100_000) + b"%d" % n for n in range(3)}
    for name, content in contents.items():
        with open(tmp_path / name, "wb") as file:
            file.write(content[:5])
            file.seek(len(content) - 1)
            file.write(content[-1:])
    for format in ("gnu", "pax"):
        command = ["tar", "--sparse", f"--format={format}", "-cf", "a.tar", *contents]
        subprocess.run(command, cwd=tmp_path, check=True)
        with tarfile.open(largest_sample(tmp_path, tmp_path / "a.tar", None)) as sample:
            assert {each.name: sample.extractfile(each).read() for each in sample} == contents
