"""Samples of files and datasets. Each has the form of what was given."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from memguard._corpus.description import Input
from memguard._corpus.readers.dataset import DatasetReader
from memguard._corpus.scan import Scan
from memguard._forecast.result import Unit
from memguard._forecast.samples import Pooled
from memguard._forecast.sampling.pool import SPREAD, Drawn, Form, Pool
from memguard._forecast.sampling.side_files import copy_side_file


class Files(Pooled):
    """The pool's files are sampled, and any others are whole.

    Everything in a sample is a copy, so a trial cannot reach a real file by it.
    """

    unit: Unit = "bytes"

    def __init__(self, given: Any, described: Input, pool: Pool, scan: Scan | None) -> None:
        super().__init__(pool, scan)
        self._is_list, self._described = not isinstance(given, (str, os.PathLike)), described
        self._given = list(given) if self._is_list else [given]
        self._paths = [path for part in pool.parts for path in part.paths]
        more = f" and {len(self._paths) - 1:,} more" * (len(self._paths) > 1)
        self.total, self.label = pool.total_bytes, self._paths[0] + more
        sampled, is_by_files = set(self._paths), pool.parts[0].reader.format == "files"
        # Parquet's _metadata has the offsets of the real row groups.
        self._whole_paths = [
            path
            for path in (() if is_by_files else described.listing)
            if path not in sampled and os.path.basename(path) != "_metadata"
        ]

    def make(self, count: int, folder: str, form: Form = SPREAD) -> object:
        def place(path: str) -> str:
            sample_path = self._sample_path(path, folder)
            os.makedirs(os.path.dirname(sample_path), exist_ok=True)
            return sample_path

        self.pool.write(count, place, form)
        for path in self._whole_paths:
            copy_side_file(path, place(path))
        paths = [
            type(given)(path) if isinstance(given, PurePath) else path
            for given, (_, path) in zip(self._given, self.pairs(folder), strict=True)
            if not self._is_list or os.path.exists(path)
        ]
        return paths if self._is_list else paths[0]

    def pairs(self, folder: str) -> list[tuple[str, str]]:
        return [(path, self._sample_path(path, folder)) for path in self._described.given]

    def sampled_pairs(self, folder: str) -> list[tuple[str, str]]:
        paths = map(os.path.abspath, self._paths if self._whole_paths else self._described.given)
        return [(path, self._sample_path(path, folder)) for path in paths]

    def _sample_path(self, path: str, folder: str) -> str:
        below = os.path.abspath(path)[len(self._described.top) :]
        return os.path.join(folder, below.lstrip(os.sep))


class DatasetRows(Pooled):
    """Of a `Dataset` or a `DatasetDict`, counted in rows. Splits outside the pool are whole."""

    def __init__(
        self, data: Any, readers: Sequence[DatasetReader], pool: Pool, scan: Scan, most_rows: int
    ) -> None:
        self._data, self._readers = data, readers
        self._pinned_rows = len(pool.indexes(0))
        self._most_rows = max(most_rows - self._pinned_rows, most_rows // 2)
        super().__init__(pool, scan)
        self.total, self.label = pool.record_count, pool.parts[0].reader.path
        self.first_count = min(self.first_count, 1000)

    def most_for(self, form: Form) -> int:
        return min(self.pool.most_count(form), self._most_rows)

    def measure(self, count: int, form: Form = SPREAD) -> Drawn:
        drawn = self.pool.measure(count, form)
        return drawn._replace(size_bytes=drawn.record_count + self._pinned_rows)

    def make(self, count: int, folder: str, form: Form = SPREAD) -> object:
        paths = {each.path: f"{folder}/split-{n}.arrow" for n, each in enumerate(self._readers)}
        self.pool.write(count, paths.__getitem__, form)
        for reader in self._readers:
            if not os.path.exists(paths[reader.path]):
                reader.write_whole(paths[reader.path])
        splits = [reader.load(paths[reader.path]) for reader in self._readers]
        is_dict = isinstance(self._data, dict)
        return type(self._data)(zip(self._data, splits, strict=True)) if is_dict else splits[0]
