"""Tells the shards of one table from different tables, which a build may join."""

from __future__ import annotations

import collections
import os
from collections.abc import Hashable, Sequence

from memguard._corpus.description import Input
from memguard._corpus.names import stem_and_extension, unnumbered
from memguard._corpus.readers.base import RecordSource
from memguard._forecast.sampling.shards import Shard
from memguard._sizes import KIB

_MAX_TABLES = 16  # per format; more than that are taken for shards whose columns vary
# With this many arrays or documents, each may be one example, which must stay whole.
_MIN_WHOLE_FILES, _WHOLE_TITLES = 50, ("NumPy", "HDF5", "netCDF", "XML", "JSON object")
# A table this small is whole in every trial, as it is in the real run.
_LOOKUP_SHARE, _LOOKUP_BYTES = 0.02, 64 * KIB


def readers_of(described: Input) -> Sequence[RecordSource]:
    paths = [] if described.is_by_files or described.options.records else described.data_files
    by_extension = collections.defaultdict(list)
    for path in paths:
        by_extension[stem_and_extension(os.path.basename(path))[1]].append(path)
    commonest = max(by_extension.values(), key=len, default=[])
    firsts = described.open(commonest[:1]) if len(commonest) >= _MIN_WHOLE_FILES else []
    if any(each.title.startswith(_WHOLE_TITLES) for each in firsts):
        return [described.files_reader]
    return described.readers


def table_numbers(readers: Sequence[RecordSource]) -> list[int]:
    """Group the readers into tables by format and columns, and return each one's table number."""
    by_name: dict[str, Hashable] = {}
    keys = []
    for reader in readers:
        schema = None if len(readers) == 1 else reader.schema
        # Numbered files that share most of their columns are shards, some with optional ones.
        first = by_name.setdefault(unnumbered(reader.path), schema)
        if isinstance(first, frozenset) and isinstance(schema, frozenset):
            schema = first if len(first & schema) > len(first | schema) / 2 else schema
        keys.append((reader.format, schema))
    kinds = collections.Counter(format for format, _ in set(keys))
    keys = [(format, key if kinds[format] <= _MAX_TABLES else None) for format, key in keys]
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    return [numbers[key] for key in keys]


def tables_to_sample(shards: Sequence[Shard]) -> list[list[Shard]]:
    """The tables, largest first. A small file with no columns and its own name counts as one."""
    min_bytes = max(_LOOKUP_SHARE * sum(shard.total_bytes for shard in shards), _LOOKUP_BYTES)
    tables: dict[Hashable, list[Shard]] = {}
    for shard, key in zip(shards, table_numbers([each.reader for each in shards]), strict=True):
        is_apart = shard.reader.schema is None and shard.total_bytes < min_bytes
        name = unnumbered(shard.reader.path) if is_apart and len(shards) <= _MAX_TABLES else ""
        if name and sum(unnumbered(each.reader.path) == name for each in shards) > 1:
            name = ""
        tables.setdefault((key, name), []).append(shard)
    ranked = sorted(
        ((sum(p.total_bytes for p in each), n) for n, each in enumerate(tables.values()))
    )
    some = [number for size_bytes, number in ranked[::-1] if size_bytes >= min_bytes]
    return [[*tables.values()][number] for number in some or [ranked[-1][1]]]
