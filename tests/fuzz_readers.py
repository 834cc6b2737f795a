"""What must hold of any bytes, for each parser that we wrote. The tests try a few mutations.

    python tests/fuzz_readers.py GROUP -max_total_time=120    # guided by coverage; needs atheris

A case is one byte that picks a file's name from the group, then the file's content.
"""

import bz2
import gzip
import io
import json
import lzma
import re
import sys
import tarfile
import tempfile
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import zstandard
from sampling import largest_sample, records_of

import memguard
from memguard._corpus.formats import open_file
from memguard._corpus.options import InputOptions
from memguard._sizes import parse_budget

TEXT = "one café\r\n\n中文 😀\rlast".encode()
TABLE = b'Title\n\nid;name;ok\n1;"a;\n""b""";true\r\n2.5;c;\n'
ITEMS = '[{"a": [1, -2.5e3, null]}, "é\\u00e9]", [], true]'
MEMBERS = {"d/1.txt": b"one", "d/1.bin": b"\0", "é" * 60 + ".bin": b"x" * 600, "README": b"r"}
DESCRIBED = [f"clips/{n}.bin" for n in range(6)]


def saved(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def tarred(format):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=format) as archive:
        for name, content in MEMBERS.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
        return file.getvalue() + bytes(1024)


def zipped(*codecs):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for (name, content), codec in zip(MEMBERS.items(), codecs, strict=True):
            archive.writestr(zipfile.ZipInfo(name), content, codec)
    return file.getvalue()


SEEDS = {
    "text": {
        "a.txt": TEXT,
        "wide.txt": TEXT.decode().encode("utf-16"),
        "a.csv": TABLE,
        "a.tsv": b'a\tb\n1\t"x\n2\ty"\n',
        "excel.csv": b"sep=|\na|b\n1|2\n",
        "a.jsonl": b'{"a": 1}\n\n[2]\n"x"',
        "a.gz": gzip.compress(TEXT, mtime=0) * 2,
        "a.bz2": bz2.compress(TEXT) * 2,
        "a.xz": lzma.compress(TEXT) * 2,
        "a.zst": zstandard.ZstdCompressor(write_checksum=True).compress(TEXT) * 2,
    },
    "arrays": {
        "a.json": ITEMS.encode(),
        "wide.json": ITEMS.encode("utf-16"),
        "a.npy": saved(np.ones((5, 2), "uint8")),
        "fields.npy": saved(np.zeros(3, [("a", "<i2"), ("b", "U1")])),
    },
    "archives": {
        "gnu.tar": tarred(tarfile.GNU_FORMAT),
        "pax.tar": tarred(tarfile.PAX_FORMAT),
        "a.zip": zipped(0, 8, 12, 14),
    },
    "metadata": {
        "metadata.csv": "\n".join(["file_name", *DESCRIBED]).encode(),
        "metadata.jsonl": b"\n".join(b'{"id": %d, "f": {"path": "x"}}' % n for n in range(6)),
        "labels.json": json.dumps([{"file": name} for name in DESCRIBED]).encode(),
        "list.txt": "\n".join(f"{name}|a word" for name in DESCRIBED).encode(),
        "README.md": b"---\ndataset_info:\n  splits:\n  - name: a\n---\n",
        "state.json": b'{"_data_files": []}',
    },
    "budgets": {"size": b"+1.5 GiB", "share": b"80%", "name": b"colab", "number": b"1e9"},
}


def check(group, case, folder):
    """Whatever is not refused with an `InputError` is whole, and can be sampled and loaded."""
    name, content = [*SEEDS[group]][sum(case[:1]) % len(SEEDS[group])], case[1:]
    if group == "budgets":
        check_budget(content.decode(errors="replace"))
        return
    if name.endswith(".tar"):
        content = with_checksums(content)
    with tempfile.TemporaryDirectory(dir=folder) as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        (inputs := Path(scratch, "in")).mkdir()
        (path := inputs / name).write_bytes(content)
        if group == "metadata":
            (inputs / "clips").mkdir()
            for described in DESCRIBED:
                (inputs / described).write_bytes(bytes(5000))
            path = inputs
        with suppress(memguard.InputError):
            found = memguard.scan(path)
            check_count(found, content)
            largest_sample(scratch, path, "60%")
        with suppress(memguard.InputError):
            records_of(path, skips=True)


def check_budget(text):
    try:
        budget = parse_budget(text)
    except ValueError as error:
        assert repr(text) in str(error)
    else:
        assert 0 < budget.amount < 2**63
        assert parse_budget(budget.text) == budget


def check_count(found, content):
    """Another library, where it can read the file, must find no more records."""
    count = None
    with suppress(Exception):
        count = count_by_others(found, content)
    if found.format == "json" and found.encoding == "" and not found.compression:
        assert count is not None or not content.isascii() or 0 in content, "json refuses it"
    # tarfile takes a damaged field for the end of the archive.
    assert count is None or found.lines == count or (found.format == "tar" and found.lines > count)


def count_by_others(found, content):
    if found.compression:
        unpack = {"gzip": gzip.decompress, "bz2": bz2.decompress, "xz": lzma.decompress}
        content = unpack[found.compression](content)
    if found.format == "json":
        return len(json.loads(content))
    if found.format == "npy":
        return len(np.load(io.BytesIO(content)))
    if found.format in ("text", "csv", "jsonl"):
        return len(content.decode(found.encoding).encode().splitlines())
    if found.format == "tar":
        with tarfile.open(fileobj=io.BytesIO(content)) as archive:
            names = archive.getnames()
    else:
        names = zipfile.ZipFile(io.BytesIO(content)).namelist()
    entries = open_file(found.path, InputOptions()).entries(lambda *_: None)
    return found.lines + len(names) - sum(1 for _ in entries)


def with_checksums(content):
    """Or hardly a mutation of a tar's header would get past its checksum."""
    blocks = re.findall(rb"(?s).{1,512}", content)
    for at, block in enumerate(blocks):
        if block[257:262] == b"ustar":
            total = sum(block[:148] + b" " * 8 + block[156:])
            blocks[at] = block[:148] + b"%06o\0 " % total + block[156:]
    return b"".join(blocks)


def seeds_of(group):
    return [bytes([number]) + content for number, content in enumerate(SEEDS[group].values())]


if __name__ == "__main__":
    import atheris

    with tempfile.TemporaryDirectory() as folder:
        (cases := Path(folder, "cases")).mkdir()
        for number, seed in enumerate(seeds_of(sys.argv[1])):
            (cases / str(number)).write_bytes(seed)
            check(sys.argv[1], seed, folder)  # so that all that it needs is imported
        for module in [each for name, each in sys.modules.items() if name.startswith("memguard._")]:
            holders = [module, *(each for each in vars(module).values() if isinstance(each, type))]
            for function in (each for holder in holders for each in vars(holder).values()):
                if type(function) is type(check) and function.__module__ == module.__name__:
                    atheris.instrument_func(function)
        arguments = [sys.argv[0], str(cases), "-timeout=10", *sys.argv[2:]]
        atheris.Setup(arguments, lambda case: check(sys.argv[1], case, folder))
        atheris.Fuzz()
