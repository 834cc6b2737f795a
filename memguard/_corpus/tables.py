"""Tells the shards of one table from different tables, which a build may join."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Hashable, Sequence
from contextlib import suppress

from memguard._corpus import splitting
from memguard._corpus.names import unnumbered
from memguard._corpus.readers.base import Reader
from memguard._corpus.readers.npy import NpyReader
from memguard._corpus.scan import Scan
from memguard._corpus.source import OnProgress, Source
from memguard._corpus.text_scan import estimated_bytes, scan_sources

_MOST_TABLES = 16  # of one format; more are shards whose columns vary
_SNIFFED_LINES = 50


class Table:
    """Files that are sampled together. Call `measure` first."""

    paths: list[str]
    format: str
    stored_bytes: int
    total_bytes: int
    scan: Scan | None = None
    decoded_bytes = 0  # the part of the total that only decoding images and sound makes

    def measure(self, seed: int, on_progress: OnProgress | None, *, scan: bool = True) -> None:
        raise NotImplementedError


class TextTable(Table):
    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources, self.format = sources, sources[0].format
        self.paths = [source.path for source in sources]
        self.stored_bytes = sum(source.stored_bytes for source in sources)

    def measure(self, seed: int, on_progress: OnProgress | None, *, scan: bool = True) -> None:
        self.scan = scan_sources(self.sources, on_progress) if scan else None
        self.total_bytes = self.scan.bytes if self.scan else sum(map(estimated_bytes, self.sources))


class RecordTable(Table):
    """It is always scanned: only a whole pass finds its records."""

    def __init__(self, readers: Sequence[Reader], *, needs_every_file: bool = False) -> None:
        self._readers, self.needs_every_file = readers, needs_every_file
        self.paths = [path for reader in readers for path in reader.paths]
        self.format = readers[0].format
        self.stored_bytes = sum(reader.stored_bytes for reader in readers)

    def measure(self, seed: int, on_progress: OnProgress | None, *, scan: bool = True) -> None:
        from memguard._corpus.census import Census

        self.census = Census(self._readers, seed, on_progress)
        self.scan, self.total_bytes = self.census.scan, self.census.scan.bytes
        self.decoded_bytes = sum(reader.decoded_bytes for reader in self._readers)


def group_tables(files: Sequence[Source | Reader], *, needs_every_file: bool) -> list[Table]:
    """By format and columns, in the order in which each first appears."""
    by_format: dict[str, dict[Hashable, list[Source | Reader]]] = {}
    by_name: dict[str, Hashable] = {}
    for file in _with_arrays_joined(files):
        schema = None if len(files) == 1 else _schema(file)
        # Numbered files that share most of their columns are shards, some with optional ones.
        first = by_name.setdefault(unnumbered(file.path), schema)
        if isinstance(first, frozenset) and isinstance(schema, frozenset):
            schema = first if len(first & schema) > len(first | schema) / 2 else schema
        by_format.setdefault(file.format, {}).setdefault(schema, []).append(file)
    tables: list[Table] = []
    for by_schema in by_format.values():
        groups = list(by_schema.values())
        if len(groups) > _MOST_TABLES:
            groups = [sorted((file for group in groups for file in group), key=lambda f: f.path)]
        for group in groups:
            if sources := [file for file in group if isinstance(file, Source)]:
                tables.append(TextTable(sources))
            else:
                readers = [file for file in group if isinstance(file, Reader)]
                tables.append(RecordTable(readers, needs_every_file=needs_every_file))
    return tables


def _with_arrays_joined(files: Sequence[Source | Reader]) -> list[Source | Reader]:
    by_length: dict[int, NpyReader] = {}
    joined = []
    for file in files:
        if isinstance(file, NpyReader) and by_length.setdefault(file.row_count, file) is not file:
            by_length[file.row_count].join(file)
        else:
            joined.append(file)
    return joined


def _schema(file: Source | Reader) -> Hashable:
    if isinstance(file, Reader):
        return file.schema
    if file.format == "jsonl":
        keys: set[str] = set()
        for line in file.head.splitlines()[:_SNIFFED_LINES]:
            with suppress(ValueError, TypeError, RecursionError, AttributeError):
                keys.update(json.loads(line).keys())
        return frozenset(keys)
    if file.format != "csv":
        return None
    head = file.head
    table = splitting.sniff_table(head, file.path)
    first_rows = [
        row.strip().split(table.separator)
        for row in splitting.split_rows(head, table.separator)[table.title_rows :][:1]
    ]
    header = first_rows[0] if first_rows else []
    if any(re.fullmatch(rb'"?[-+]?[\d.]+"?', field) for field in header):
        # These are values, so only the names of the files can tell.
        return len(header), unnumbered(os.path.basename(file.path))
    return frozenset(field.strip(b'"') for field in header)
