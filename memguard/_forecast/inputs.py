"""What the user gave as `data`: whole at once, and as samples when they are needed."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from typing import Any

from memguard._corpus.description import Input, describe, names_files
from memguard._corpus.options import InputOptions
from memguard._corpus.readers.base import RecordSource
from memguard._corpus.readers.dataset import DatasetReader
from memguard._corpus.readers.lines import TextRecords
from memguard._corpus.scan import Scan, combined
from memguard._corpus.scanning import scan_readers
from memguard._corpus.source import NoRecords, regular_size
from memguard._display.progress import progress as shown_progress
from memguard._errors import InputError
from memguard._forecast.samples import Counts, Items, Samples, Whole, check_sequence
from memguard._forecast.sampling.sampler import Sampler
from memguard._forecast.sampling.shards import Shard, measure_shards
from memguard._forecast.sampling.tables import readers_of, tables_to_sample
from memguard._forecast.sampling.text import TextReader
from memguard._forecast.table_samples import DatasetRows, Files
from memguard._host.release import release_memory
from memguard._host.usage import own_usage_bytes
from memguard._resize.batches import item_bytes
from memguard._sizes import GIB, KIB, MIB, parse_budget

_DEFAULT_SHARE = 0.25  # beyond that, the trials together would cost more than the build
_MIN_DEFAULT = {"bytes": 16 * KIB, "items": 8}  # or a tiny input would give too few trials
_MAX_SAMPLE = {"bytes": 128 * MIB, "items": 2_000_000}
# With records as large as videos, the byte limit may leave too few for a series of trials.
_MIN_RECORDS, _AIMED_RECORDS = 8, 32
_MAX_COPIED_BYTES = GIB
_SETTINGS_EXTENSIONS = (".yaml", ".yml", ".toml", ".cfg", ".ini", ".py")


@dataclasses.dataclass
class Data:
    given: Any
    scratch: str
    max_sample: int | str | None
    is_scanned: bool
    seed: int
    options: InputOptions
    is_progress_shown: bool

    def __post_init__(self) -> None:
        """`stored_bytes` is the size of what a run on the whole input is given."""
        data, datasets = self.given, sys.modules.get("datasets")
        self.imported_bytes = 0  # taken by the libraries that sampling imported into this process
        self.described: Input | None = None
        self._splits: list[DatasetReader] = []
        self._is_count = hasattr(data, "__index__") and not hasattr(data, "__len__")
        if names_files(data, self.options):
            options = dataclasses.replace(self.options, is_for_samples=True)
            self.described = described = describe(data, options)
            self.stored_bytes = sum(map(regular_size, described.listing))
            is_list = not isinstance(data, (str, os.PathLike))
            label = f"{len(data):,} files" if is_list else os.fspath(data)
            self.whole = Whole(data, label, self.stored_bytes, described.given)
        elif isinstance(data, tuple(getattr(datasets, n, ()) for n in ("Dataset", "DatasetDict"))):
            named = data.items() if isinstance(data, dict) else [("the dataset", data)]
            self._splits = [DatasetReader(each, str(name)) for name, each in named]
            if not self._splits:
                raise InputError("the DatasetDict is empty, so there is nothing to forecast")
            self.stored_bytes = sum(each.stored_bytes for each in self._splits)
            count = sum(len(each.user_object) for each in self._splits)
            self.whole = Whole(data, f"{count:,} items", count)
        elif self._is_count and not isinstance(data, bool):
            if (count := operator.index(data)) < 1:
                raise InputError(f"{count} is not a size: give the number of items, above 0")
            self.stored_bytes, self.whole = 0, Whole(count, f"n = {count:,}", count)
        else:
            check_sequence(data)
            self.stored_bytes = item_bytes(data)
            self.whole = Whole(data, f"{len(data):,} items", len(data))
        _sample_limit(self.max_sample, 1, self.whole.unit)  # reject a bad value before any work

    @functools.cached_property
    def readers(self) -> Sequence[RecordSource]:
        return readers_of(self.described) if self.described else self._splits

    @property
    def is_plain_text(self) -> bool:
        with suppress(InputError, ImportError):
            return bool(self.described) and all(each.format == "text" for each in self.readers)
        return False

    def quick_scan(self) -> Scan | None:
        """Scan the input, but only if it is text, for which that is as quick as reading it."""
        with suppress(InputError, ImportError):
            if self.is_scanned and all(isinstance(each, TextRecords) for each in self.readers):
                return combined(scan_readers(self.readers, None)) if self.readers else None
        return None

    @functools.cached_property
    def samples(self) -> Samples:
        """All tables get the same share. Raises `InputError` if sampling is impossible."""
        if self._is_count:
            total = self.whole.total
            return Counts(total, _sample_limit(self.max_sample, total, "count"))
        if not self.described and not self._splits:
            limit = _sample_limit(self.max_sample, len(self.given), "items")
            return Items(self.given, limit, self.seed)
        if self.described and all(p.endswith(_SETTINGS_EXTENSIONS) for p in self.described.given):
            raise _only_settings(self.whole.label)
        libraries, before_bytes = _loaded_libraries(), own_usage_bytes()
        with shown_progress("Scanning") if self.is_progress_shown else nullcontext() as report:
            shards = measure_shards(self.readers, self.seed, report, scan=self.is_scanned)
        if _loaded_libraries() != libraries:
            release_memory(collect=False)
            self.imported_bytes = max(own_usage_bytes() - before_bytes, 0)
        if not any(shard.count for shard in shards):
            if shards[0].reader.title in ("JSON object", "XML file"):
                raise _only_settings(self.whole.label)
            path = shards[0].reader.path
            raise InputError(f"{path}: it holds no records. Check the step that wrote it")
        tables = tables_to_sample([p for p in shards if p.count or p.reader.format != "json"])
        samples = self._samples_of([shard for table in tables for shard in table], "all")
        samples.scan = _scan_of(shards)
        if len(tables) > 1:
            samples.tables = [self._samples_of(each, str(n)) for n, each in enumerate(tables)]
        return samples

    def _samples_of(self, shards: Sequence[Shard], name: str) -> Samples:
        path, scan = os.path.join(self.scratch, f"sampler-{name}"), _scan_of(shards)
        if self.described:
            side_files = () if self.described.is_by_files else self.described.aux_files
            is_saved = any(each.endswith("state.json") for each in side_files)
            sampler = Sampler(shards, self._limit_bytes(shards), self.seed, path, is_saved)
            return Files(self.given, self.described, sampler, scan)
        assert scan
        max_rows = _sample_limit(self.max_sample, sum(shard.count for shard in shards), "items")
        sampler = Sampler(shards, self._limit_bytes(shards, max_rows), self.seed, path, True)
        return DatasetRows(self.given, self._splits, sampler, scan, max_rows)

    def _limit_bytes(self, shards: Sequence[Shard], max_rows: int = 0) -> int:
        total_bytes, count = sum(p.total_bytes for p in shards), sum(p.count for p in shards)
        if all(isinstance(shard.reader, TextReader) for shard in shards):
            return _sample_limit(self.max_sample, total_bytes, "bytes")
        # The limit is on the bytes that are copied, and media are far smaller than their decoded
        # size.
        gain = total_bytes / max(total_bytes - sum(p.reader.decoded_bytes for p in shards), 1)
        min_count = max(_MIN_RECORDS, min(_AIMED_RECORDS, _DEFAULT_SHARE * count))
        min_bytes = min(min_count * total_bytes / count, _MAX_COPIED_BYTES * gain)
        max_bytes = int(max(_MAX_SAMPLE["bytes"] * gain, min_bytes))
        if max_rows:  # be generous, since the real limit is on rows
            spare_bytes = max(shard.heaviest[0] for shard in shards)
            return min(math.ceil(1.5 * max_rows * total_bytes / count) + spare_bytes, max_bytes)
        limit_bytes = _sample_limit(self.max_sample, total_bytes, "bytes", max_bytes)
        return int(max(limit_bytes, min_bytes)) if self.max_sample is None else limit_bytes


def _loaded_libraries() -> set[str]:
    return sys.modules.keys() & {"numpy", "pyarrow", "pandas"}


def _scan_of(shards: Sequence[Shard]) -> Scan | None:
    scans = [each.scan for shard in shards for each in (shard, *shard.aligned)]
    return combined([each for each in scans if each]) if all(scans) else None


def _only_settings(label: str) -> NoRecords:
    return NoRecords(
        f"{label} holds no long list of records, so it cannot be sampled. If it holds settings, "
        "give the data that the build reads as the input"
    )


def _sample_limit(
    value: int | str | None, total: int, unit: str, ceiling: int | None = None
) -> int:
    if value is None:
        limit = max(int(total * _DEFAULT_SHARE), _MIN_DEFAULT.get(unit, _MIN_DEFAULT["items"]))
    elif (isinstance(value, int) or (unit != "bytes" and str(value).isdigit())) and int(value) > 0:
        limit = int(value)
    else:
        try:
            spec = parse_budget(value)
        except (TypeError, ValueError):
            spec = None
        if spec is None or not (spec.kind == "share" or spec.kind == unit == "bytes"):
            example = "'20MB'" if unit == "bytes" else "a number of items"
            raise InputError(f"max_sample={value!r} is not a limit: write '4%' or {example}")
        limit = int(spec.amount * total if spec.kind == "share" else spec.amount)
    return min(limit, total, ceiling or _MAX_SAMPLE.get(unit, total))
