"""The records of a folder of media, or of a list of such files: a `Path` for each."""

from __future__ import annotations

import functools
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from memguard._corpus.readers.base import Chunk, RecordSource
from memguard._corpus.source import regular_size


class Paths(RecordSource):
    """A run of files. Their names are packed, since a folder may hold millions.

    With `are_records` False, they only describe other files, which may be read with their help.
    """

    format, title = "files", "folder"

    def __init__(self, paths: list[str], *, are_records: bool = True) -> None:
        self.path, self._count = paths[0], len(paths) * are_records
        self._packed = zlib.compress(b"\0".join(map(os.fsencode, paths)), 1)

    @property
    def paths(self) -> list[str]:  # type: ignore[override]
        return [*map(os.fsdecode, zlib.decompress(self._packed).split(b"\0"))]

    def count_records(self) -> int:
        return self._count

    def records(self, start: int) -> Iterator[Chunk]:
        paths = self.paths
        yield Chunk([*map(regular_size, paths)], functools.partial(_load, paths))

    def told_names(self) -> list[str]:
        return self.paths

    def place_of(self, index: int) -> str:
        return f"the file {self.paths[index]}"


def _load(paths: list[str], start: int, stop: int) -> list[Any]:
    return [*map(Path, paths[start:stop])]
