"""Wrote the folders beside it, with memguard 0.1.0 (commit ebc36a0) on the path.

The tokenizer is no library's, since a fingerprint would change with that library's version.
"""

import shutil
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

import memguard

HERE = Path(__file__).parent
BUILDS = {
    "finished": {"block_size": 4},
    "unfinished": {"block_size": 5},
    "packed": {"block_size": 7, "pack": True},
    "unfinished_packed": {"block_size": 9, "pack": True},
}


class WordTokenizer:
    init_kwargs: ClassVar = {}
    get_special_tokens_mask = None

    def __init__(self, stop_at=None):
        self.stop_at, self.seen = stop_at, []

    def get_vocab(self):
        return {}

    def __call__(self, texts, add_special_tokens=True, verbose=False):
        self.seen += [word for text in texts for word in text.split()[:1]]
        if self.stop_at in self.seen:
            raise KeyboardInterrupt
        rows = [[zlib.crc32(word.encode()) % 999 for word in text.split()] for text in texts]
        return {"input_ids": [[1000, *row, 1001] if add_special_tokens else row for row in rows]}


def lines():
    """Few tokens in over 3 MiB, so that there are several parts, and they are tiny."""
    return [f"line{n} é {'x' * (30_000 + n)} {n % 7} end" for n in range(120)]


def write_inputs(folder):
    """The second part runs from one file into the next, whose encoding and line ends differ."""
    paths = [Path(folder, "a.txt"), Path(folder, "b.txt")]
    paths[0].write_bytes("\n\n".join(lines()[:50]).encode())
    paths[1].write_bytes("\r\n".join(lines()[50:]).encode("utf-16"))
    return paths


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for name, options in BUILDS.items():
            shutil.rmtree(HERE / name, ignore_errors=True)
            tokenizer = WordTokenizer("line100" if name.startswith("un") else None)
            with suppress(KeyboardInterrupt):
                memguard.tokenize_file(write_inputs(scratch), tokenizer, out=HERE / name, **options)
