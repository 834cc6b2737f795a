"""Samples of a `datasets.Dataset` or a `DatasetDict`, counted in rows."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from memguard._corpus.readers.dataset import DatasetReader
from memguard._forecast.samples import Pooled, Tables
from memguard._forecast.sampling.pool import USUAL, Drawn, Form, Pool
from memguard._forecast.sampling.tables import Table


class Splits:
    """Puts a sample together. A lone dataset is one split."""

    def __init__(self, data: Any, readers: Sequence[DatasetReader]) -> None:
        self._data, self._readers = data, {reader.path: reader for reader in readers}

    def make(self, counts: Mapping[DatasetRows, int], folder: str, form: Form) -> object:
        """With so many rows of each table in `counts`, and the other splits whole."""
        paths = {
            name: os.path.join(folder, f"split-{n}.arrow") for n, name in enumerate(self._readers)
        }
        for rows, count in counts.items():
            rows.pool.write(count, paths.__getitem__, form)
        sampled = {name for rows in counts for name in rows.table.paths}
        for name in self._readers.keys() - sampled:
            self._readers[name].write_whole(paths[name])
        splits = [reader.load(paths[name]) for name, reader in self._readers.items()]
        is_dict = isinstance(self._data, dict)
        return type(self._data)(zip(self._data, splits, strict=True)) if is_dict else splits[0]


class DatasetRows(Pooled):
    def __init__(self, splits: Splits, table: Table, pool: Pool, most_rows: int) -> None:
        super().__init__(pool, table.scan)
        self._splits, self.table = splits, table
        self.total = int(pool.record_count)
        self.label = f"{self.total:,} items"
        self._pinned_rows = len(pool.drawn_sizes(0, USUAL))
        self.most_count = min(self.most_count, max(most_rows - self._pinned_rows, most_rows // 2))
        self.first_count = min(self.first_count, self.most_count, 1000)

    def measure(self, count: int, form: Form = USUAL) -> Drawn:
        drawn = self.pool.measure(count, form)
        return drawn._replace(size_bytes=drawn.record_count + self._pinned_rows)

    def make(self, count: int, folder: str, form: Form = USUAL) -> object:
        return self._splits.make({self: count}, folder, form)


class DatasetTables(Tables[DatasetRows]):
    def __init__(self, splits: Splits, tables: Sequence[DatasetRows]) -> None:
        super().__init__(tables, f"{sum(rows.total for rows in tables):,} items", None)
        self._splits = splits

    def make(self, count: int, folder: str, form: Form = USUAL) -> object:
        return self._splits.make(self._counts(count), folder, USUAL)
