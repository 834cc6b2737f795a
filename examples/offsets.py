"""Indexing a file of over 4 GiB raises OverflowError. Memory is not the cause."""

import argparse
import tempfile
from array import array
from pathlib import Path

import memguard


def write_sparse_text(path: Path, size_gib: float) -> Path:
    """Mostly holes, so that it takes little disk."""
    with path.open("wb") as file:
        file.write(b"a line of text\n" * 50_000)
        for offset in range(2**20, int(size_gib * 2**30), 2**20):
            file.seek(offset)
            file.write(b"\n")
    return path


def index_lines(path: Path, type_code: str) -> "array[int]":
    offsets = array(type_code, [0])
    with path.open("rb", buffering=2**20) as file:
        for line in file:
            offsets.append(offsets[-1] + len(line))
    return offsets


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--text", type=Path, help="your own file")
parser.add_argument("--gib", type=float, default=5.6, help="of sample text, without --text")
options = parser.parse_args()

with tempfile.TemporaryDirectory() as scratch, memguard.guard("+100MB"):
    path = options.text or write_sparse_text(Path(scratch, "corpus.txt"), options.gib)
    for finding in memguard.scan(path).findings:
        if finding.code == "offsets_32_bit":
            print(f"Finding: {finding.message}")
    try:
        index_lines(path, "I")
    except OverflowError as error:
        print(f"With 32-bit offsets: OverflowError: {error}")
    print(f"Finished: 64-bit offsets, up to {index_lines(path, 'Q')[-1]:,}.")
