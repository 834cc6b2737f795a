"""Samples of files. Each has the form of what was given: a path, a folder or a list of paths."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from memguard._corpus.description import Input
from memguard._corpus.scan import Scan
from memguard._forecast.result import Unit
from memguard._forecast.samples import Pooled, Tables
from memguard._forecast.sampling.pool import USUAL, Form, Pool
from memguard._forecast.sampling.side_files import copy_side_file
from memguard._forecast.sampling.tables import Table


class SampleFolder:
    """Lays out a sample. Everything in it is a copy, so a trial cannot reach a real file by it."""

    def __init__(self, given: Any, described: Input, tables: Sequence[Table]) -> None:
        self.described, self.tables = described, tables
        self._is_list = not isinstance(given, (str, os.PathLike))
        in_tables = {path for table in tables for path in table.paths}
        # Parquet's _metadata has the offsets of the real row groups.
        self._side_files = [
            path
            for path in (() if tables[0].format == "files" else described.listing)
            if path not in in_tables and os.path.basename(path) != "_metadata"
        ]
        self._given = list(given) if self._is_list else [given]
        self.label = f"{len(given):,} files" if self._is_list else os.fspath(given)

    def make(self, counts: Mapping[Files, int], folder: str, form: Form) -> object:
        """With so many records of each table in `counts`, and the other tables whole."""

        def place(path: str) -> str:
            sample_path = self._sample_path(path, folder)
            os.makedirs(os.path.dirname(sample_path), exist_ok=True)
            return sample_path

        for files, count in counts.items():
            files.pool.write(count, place, form)
            if form.is_mirrored:
                _mirror([self._sample_path(path, folder) for path in files.table.paths])
        sampled = [files.table for files in counts]
        for table in self.tables:
            for path in () if table in sampled else table.paths:
                shutil.copyfile(path, place(path))
        for path in self._side_files:
            copy_side_file(path, place(path))
        paths = [
            type(given)(path) if isinstance(given, PurePath) else path
            for given, (_, path) in zip(self._given, self.pairs(folder), strict=True)
            if not self._is_list or os.path.exists(path)
        ]
        return paths if self._is_list else paths[0]

    def pairs(self, folder: str, table: Table | None = None) -> list[tuple[str, str]]:
        paths = map(os.path.abspath, table.paths if table else self.described.given)
        return [(path, self._sample_path(path, folder)) for path in paths]

    def _sample_path(self, path: str, folder: str) -> str:
        return os.path.join(folder, os.path.abspath(path)[len(self.described.top) :].lstrip(os.sep))


def _mirror(paths: list[str]) -> None:
    written = sorted(filter(os.path.exists, paths), key=os.path.getsize)
    for path in written[1:]:
        if os.path.splitext(path)[1] == os.path.splitext(written[0])[1]:
            shutil.copyfile(written[0], path)


class Files(Pooled):
    """One table of the input is sampled, and any others are whole."""

    unit: Unit = "bytes"

    def __init__(self, folder: SampleFolder, table: Table, pool: Pool) -> None:
        super().__init__(pool, table.scan)
        self.folder, self.table = folder, table
        self.total, self.label = pool.total_bytes, folder.label

    def make(self, count: int, folder: str, form: Form = USUAL) -> object:
        return self.folder.make({self: count}, folder, form)

    def pairs(self, folder: str) -> list[tuple[str, str]]:
        return self.folder.pairs(folder)

    def sampled_pairs(self, folder: str) -> list[tuple[str, str]]:
        return self.folder.pairs(folder, self.table if len(self.folder.tables) > 1 else None)


class FileTables(Tables[Files]):
    def __init__(self, folder: SampleFolder, tables: Sequence[Files], scan: Scan | None) -> None:
        super().__init__(tables, folder.label, scan)
        self.folder = folder
        for files in tables:
            paths = files.table.paths
            files.label = paths[0] + (f" and {len(paths) - 1:,} more" if len(paths) > 1 else "")

    def make(self, count: int, folder: str, form: Form = USUAL) -> object:
        return self.folder.make(self._counts(count), folder, USUAL)

    def pairs(self, folder: str) -> list[tuple[str, str]]:
        return self.folder.pairs(folder)
