"""Turns what the user gave as `data` into samples."""

from __future__ import annotations

import math
import operator
import os
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from memguard._corpus.description import describe, names_files
from memguard._corpus.options import InputOptions
from memguard._corpus.progress import with_progress
from memguard._corpus.readers.dataset import DatasetReader
from memguard._corpus.source import OnProgress
from memguard._display.progress import progress as shown_progress
from memguard._errors import InputError
from memguard._forecast.dataset_samples import DatasetRows, DatasetTables, Splits
from memguard._forecast.file_samples import Files, FileTables, SampleFolder
from memguard._forecast.samples import Counts, Items, Samples, check_sequence
from memguard._forecast.sampling.pool import Pool
from memguard._forecast.sampling.tables import Table, group_tables, scan_of, tables_of
from memguard._sizes import GIB, KIB, MIB, parse_budget

_DEFAULT_SHARE = 0.25  # beyond that, the trials together would cost more than the build
_MOST_DEFAULT_RECORDS = 1_000_000  # each takes memory and time to draw
_LEAST_DEFAULT = {"bytes": 16 * KIB, "items": 8}  # or a tiny input would give too few trials
_MOST_SAMPLE = {"bytes": 128 * MIB, "items": 2_000_000}
# Of records as large as videos, the ceiling on bytes may leave too few for a series of trials.
_LEAST_RECORDS, _AIMED_RECORDS = 8, 32
_MOST_COPIED_BYTES = GIB
# A table this small is whole in every trial, which is as true to the real run as can be.
_LOOKUP_SHARE, _LOOKUP_BYTES = 0.02, 64 * KIB


def samples_of(
    data: Any,
    scratch: str,
    *,
    max_sample: int | str | None,
    scan: bool,
    seed: int,
    options: InputOptions,
    progress: bool,
) -> Samples:
    draw = _Draw(scratch, max_sample, seed, progress)
    if names_files(data, options):
        described = describe(data, options)
        folder = SampleFolder(data, described, tables := tables_of(described))
        parts = [Files(folder, table, pool) for table, pool in draw.pools(tables, "bytes", scan)]
        return parts[0] if len(parts) == 1 else FileTables(folder, parts, scan_of(tables))
    datasets: Any = sys.modules.get("datasets")
    if hasattr(datasets, "DatasetDict") and isinstance(
        data, (datasets.Dataset, datasets.DatasetDict)
    ):
        named = data.items() if isinstance(data, dict) else [("the dataset", data)]
        readers = [DatasetReader(each, str(name)) for name, each in named]
        if not readers:
            raise InputError("the DatasetDict is empty, so there is nothing to forecast")
        splits = Splits(data, readers)
        drawn = draw.pools(group_tables(readers, needs_every_file=True), "items", scan)
        rows = [DatasetRows(splits, table, pool, draw.most_items(table)) for table, pool in drawn]
        return rows[0] if len(rows) == 1 else DatasetTables(splits, rows)
    if hasattr(data, "__index__") and not hasattr(data, "__len__") and not isinstance(data, bool):
        if (total := operator.index(data)) < 1:
            raise InputError(f"{total} is not a size: give the number of items, above 0")
        return Counts(total, _sample_limit(max_sample, total, "count"))
    check_sequence(data)
    return Items(data, _sample_limit(max_sample, len(data), "items"), seed)


@dataclass
class _Draw:
    scratch: str
    max_sample: int | str | None
    seed: int
    is_progress_shown: bool

    def pools(self, tables: Sequence[Table], unit: str, scan: bool) -> list[tuple[Table, Pool]]:
        """A filled pool for each table that is large enough to sample."""
        _sample_limit(self.max_sample, 1, unit)  # refuse a bad one before a long scan
        with self._progress("Scanning") as report:
            for table, its_report in with_progress(tables, report):
                table.measure(self.seed, its_report, scan=scan)
        sizes = [table.total_bytes for table in tables]
        least_bytes = min(max(_LOOKUP_SHARE * sum(sizes), _LOOKUP_BYTES), max(sizes))
        pools = []
        for number, table in enumerate(tables):
            if table.total_bytes >= least_bytes:
                limit_bytes = self._limit_bytes(table, unit)
                if self.max_sample is None and table.scan:
                    share = _MOST_DEFAULT_RECORDS / table.scan.lines
                    limit_bytes = min(limit_bytes, math.ceil(share * table.total_bytes))
                pool = table.pool(
                    limit_bytes, self.seed, os.path.join(self.scratch, f"pool-{number}")
                )
                with self._progress("Sampling") as report:
                    pool.fill(report)
                pools.append((table, pool))
        return pools

    def most_items(self, table: Table) -> int:
        assert table.scan
        return _sample_limit(self.max_sample, table.scan.lines, "items")

    def _limit_bytes(self, table: Table, unit: str) -> int:
        total_bytes = table.total_bytes
        if table.is_text or not table.scan:
            return _sample_limit(self.max_sample, total_bytes, unit)
        # The ceiling is on what is copied, and compressed media take far less than their size.
        gain = total_bytes / max(total_bytes - table.decoded_bytes, 1)
        count, mean_bytes = table.scan.lines, total_bytes / table.scan.lines
        least_bytes = max(_LEAST_RECORDS, min(_AIMED_RECORDS, _DEFAULT_SHARE * count)) * mean_bytes
        least_bytes = min(least_bytes, _MOST_COPIED_BYTES * gain)
        most_bytes = int(max(_MOST_SAMPLE["bytes"] * gain, least_bytes))
        if unit == "items":
            # With room to spare, since the limit that counts is on rows.
            spare_bytes = table.scan.longest_line_bytes
            return min(
                math.ceil(1.5 * self.most_items(table) * mean_bytes) + spare_bytes, most_bytes
            )
        limit_bytes = _sample_limit(self.max_sample, total_bytes, unit, most_bytes)
        return int(max(limit_bytes, least_bytes)) if self.max_sample is None else limit_bytes

    def _progress(self, label: str) -> AbstractContextManager[OnProgress | None]:
        return shown_progress(label) if self.is_progress_shown else nullcontext()


def _sample_limit(value: int | str | None, total: int, unit: str, most: int | None = None) -> int:
    if value is None:
        limit = max(int(total * _DEFAULT_SHARE), _LEAST_DEFAULT.get(unit, _LEAST_DEFAULT["items"]))
    elif (isinstance(value, int) or (unit != "bytes" and str(value).isdigit())) and int(value) > 0:
        limit = int(value)
    else:
        try:
            spec = parse_budget(value)
        except (TypeError, ValueError):
            spec = None
        if (
            spec is None
            or spec.kind not in ("share", "bytes")
            or (spec.kind, unit != "bytes") == ("bytes", True)
        ):
            example = "'20MB'" if unit == "bytes" else "a number of items"
            raise InputError(f"max_sample={value!r} is not a limit: write '4%' or {example}")
        limit = int(spec.amount * total if spec.kind == "share" else spec.amount)
    return min(limit, total, most or _MOST_SAMPLE.get(unit, total))
