"""Wrote the folders beside it, with commit 953a24f on the path and Python 3.11.

A function's hash holds its bytecode, so only on 3.11 is `hashed` the same build. The others are
named by a fingerprint, or use no library's tokenizer.
"""

import json
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from tokenizing.format_1.make import WordTokenizer

import memguard

HERE = Path(__file__).parent
NAMES = {f"name{n}": n for n in range(1200)}
ROWS = [{"n": n % 100, "text": f"line{n} of text"} for n in range(120)]


def note(records):
    """The file `stop` ends the build late, and `calls` lists the records that were passed."""
    with open("calls", "a") as calls:
        calls.writelines(f"{each['text']}\n" for each in records)
    if os.path.exists("stop") and ROWS[100] in records:
        raise KeyboardInterrupt


def describe(records):
    note(records)
    return [{**each, "id": NAMES[f"name{each['n']}"], "half": each["n"] / 2} for each in records]


def picture(records):
    note(records)
    return [{"image": Image.new("L", (1, 1), each["n"])} for each in records]


def repeat(records):
    note(records)
    return {"ids": [[each["n"]] * 3 for each in records]}


def build(name, out):
    """In the working folder."""
    Path("in.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in ROWS))
    if name == "tokens":
        tokenizer = WordTokenizer("line100" if os.path.exists("stop") else None)
        return memguard.tokenize_file("in.jsonl", tokenizer, field="text", block_size=4, out=out)
    if name == "typed":  # the input's hash is of its bytes, which depend on pyarrow's version
        return memguard.map_to_disk(describe, HERE / "in.parquet", out=out, fingerprint="1")
    if name == "hashed":
        return memguard.map_to_disk(describe, "in.jsonl", out=out)
    function, pack = (picture, None) if name == "images" else (repeat, 4)
    return memguard.map_to_disk(function, "in.jsonl", out=out, fingerprint="1", pack=pack)


BUILDS = ("hashed", "typed", "images", "packed", "tokens")

if __name__ == "__main__":
    schema = pa.schema({"n": pa.int8(), "text": pa.string()})
    pq.write_table(pa.Table.from_pylist(ROWS, schema), HERE / "in.parquet")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for state in ("finished", "unfinished"):
            for name in BUILDS:
                shutil.rmtree(out := HERE / f"{state}_{name}", ignore_errors=True)
                with suppress(KeyboardInterrupt):
                    build(name, out)
            Path("stop").touch()
