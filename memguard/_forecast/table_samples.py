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
from memguard._forecast.samples import SampledRecords
from memguard._forecast.sampling.sampler import RANDOM, Sampler, SampleSize, Strategy
from memguard._forecast.sampling.side_files import copy_side_file


class Files(SampledRecords):
    """The sampler's files are sampled, and any others are whole.

    Everything in a sample is a copy, so a trial cannot reach a real file through it.
    """

    unit: Unit = "bytes"

    def __init__(self, given: Any, described: Input, sampler: Sampler, scan: Scan | None) -> None:
        super().__init__(sampler, scan)
        self._is_list, self._described = not isinstance(given, (str, os.PathLike)), described
        self._given = list(given) if self._is_list else [given]
        self._paths = [path for shard in sampler.shards for path in shard.paths]
        more = f" and {len(self._paths) - 1:,} more" * (len(self._paths) > 1)
        self.total, self.label = sampler.total_bytes, self._paths[0] + more
        sampled, is_by_files = set(self._paths), sampler.shards[0].reader.format == "files"
        # Parquet's _metadata has the offsets of the real row groups.
        self._whole_paths = [
            path
            for path in (() if is_by_files else described.listing)
            if path not in sampled and os.path.basename(path) != "_metadata"
        ]

    def make(self, count: int, folder: str, strategy: Strategy = RANDOM) -> object:
        def prepared_path(path: str) -> str:
            sample_path = self._sample_path(path, folder)
            os.makedirs(os.path.dirname(sample_path), exist_ok=True)
            return sample_path

        self.sampler.write(count, prepared_path, strategy)
        for path in self._whole_paths:
            copy_side_file(path, prepared_path(path))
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


class DatasetRows(SampledRecords):
    """Samples of a `Dataset` or a `DatasetDict`, in rows. Splits outside the sampler are whole."""

    def __init__(
        self,
        data: Any,
        readers: Sequence[DatasetReader],
        sampler: Sampler,
        scan: Scan,
        max_rows: int,
    ) -> None:
        self._data, self._readers = data, readers
        self._always_sampled_rows = len(sampler.indexes(0))
        self._max_rows = max(max_rows - self._always_sampled_rows, max_rows // 2)
        super().__init__(sampler, scan)
        self.total, self.label = sampler.record_count, sampler.shards[0].reader.path
        self.first_count = min(self.first_count, 1000)

    def max_count_for(self, strategy: Strategy) -> int:
        return min(self.sampler.max_count(strategy), self._max_rows)

    def measure(self, count: int, strategy: Strategy = RANDOM) -> SampleSize:
        drawn = self.sampler.measure(count, strategy)
        return drawn._replace(size_bytes=drawn.record_count + self._always_sampled_rows)

    def make(self, count: int, folder: str, strategy: Strategy = RANDOM) -> object:
        paths = {each.path: f"{folder}/split-{n}.arrow" for n, each in enumerate(self._readers)}
        self.sampler.write(count, paths.__getitem__, strategy)
        for reader in self._readers:
            if not os.path.exists(paths[reader.path]):
                reader.write_whole(paths[reader.path])
        splits = [reader.load(paths[reader.path]) for reader in self._readers]
        is_dict = isinstance(self._data, dict)
        return type(self._data)(zip(self._data, splits, strict=True)) if is_dict else splits[0]
