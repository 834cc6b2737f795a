"""Tells the shards of one table from different tables, which a build may join."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from memguard._corpus.description import Input
from memguard._corpus.names import unnumbered
from memguard._corpus.readers.base import Reader, RecordSource
from memguard._corpus.readers.lines import TextRecords
from memguard._corpus.readers.npy import NpyReader
from memguard._corpus.scan import Scan, combined
from memguard._corpus.scanning import scan_readers
from memguard._corpus.source import OnProgress
from memguard._forecast.sampling.candidates import Candidates
from memguard._forecast.sampling.pool import Pool
from memguard._forecast.sampling.record_pool import RecordPool
from memguard._forecast.sampling.text_pool import TextPool, estimated_bytes

_MOST_TABLES = 16  # of one format; more are shards whose columns vary
_WHOLE_ARRAYS_FROM = 50  # so many arrays may be an example each, whose shape must stay


class Table:
    """Files that are sampled together. Call `measure` first."""

    total_bytes: int
    scan: Scan | None = None
    decoded_bytes = 0  # the part of the total that only decoding images and sound makes

    def __init__(self, readers: Sequence[RecordSource], needs_every_file: bool) -> None:
        self.format, self._needs_every_file = readers[0].format, needs_every_file
        self.paths = [path for reader in readers for path in reader.paths]
        self.stored_bytes = sum(reader.stored_bytes for reader in readers)
        self._texts = [reader for reader in readers if isinstance(reader, TextRecords)]
        self._others = [reader for reader in readers if isinstance(reader, Reader)]

    @property
    def is_text(self) -> bool:
        return bool(self._texts)

    def measure(self, seed: int, on_progress: OnProgress | None, *, scan: bool) -> None:
        """Only text can go without a scan: other formats need a whole pass to find records."""
        if not self.is_text:
            self._candidates = Candidates(self._others, seed, on_progress)
            self.scan = self._candidates.scan
            self.decoded_bytes = sum(reader.decoded_bytes for reader in self._others)
        elif scan:
            self.scan = combined(scan_readers(self._texts, on_progress))
        self.total_bytes = self.scan.bytes if self.scan else sum(map(estimated_bytes, self._texts))

    def pool(self, limit_bytes: int, seed: int, path: str) -> Pool:
        if self.is_text:
            return TextPool(self._texts, self.scan, limit_bytes, seed, path)
        every = self._needs_every_file
        return RecordPool(self._candidates, limit_bytes, seed, path, needs_every_file=every)


def tables_of(described: Input) -> list[Table]:
    """A whole file holds whole rows, so many arrays are drawn by files whichever a record is."""
    paths = [] if described.is_by_files or described.options.records else described.data_files
    if sum(path.lower().endswith((".npy", ".h5", ".hdf5")) for path in paths) >= _WHOLE_ARRAYS_FROM:
        return [Table([described.files_reader], needs_every_file=False)]
    is_saved = not described.is_by_files and any(
        p.endswith("state.json") for p in described.side_files
    )
    return group_tables(described.readers, needs_every_file=is_saved)


def group_tables(readers: Sequence[RecordSource], *, needs_every_file: bool) -> list[Table]:
    """By format and columns, in the order in which each first appears."""
    by_format: dict[str, dict[Hashable, list[RecordSource]]] = {}
    by_name: dict[str, Hashable] = {}
    for reader in _with_arrays_aligned(readers):
        schema = None if len(readers) == 1 else reader.schema
        # Numbered files that share most of their columns are shards, some with optional ones.
        first = by_name.setdefault(unnumbered(reader.path), schema)
        if isinstance(first, frozenset) and isinstance(schema, frozenset):
            schema = first if len(first & schema) > len(first | schema) / 2 else schema
        by_format.setdefault(reader.format, {}).setdefault(schema, []).append(reader)
    tables: list[Table] = []
    for by_schema in by_format.values():
        groups = list(by_schema.values())
        if len(groups) > _MOST_TABLES:
            groups = [sorted((each for group in groups for each in group), key=lambda r: r.path)]
        tables += [Table(group, needs_every_file) for group in groups]
    return tables


def scan_of(tables: Sequence[Table]) -> Scan | None:
    scans = [table.scan for table in tables if table.scan]
    if len(scans) < len(tables):
        return None
    if len(scans) == 1:
        return scans[0]
    return combined([file for each in scans for file in each.files or [each]])


def _with_arrays_aligned(readers: Sequence[RecordSource]) -> list[RecordSource]:
    """Arrays of one length, such as features and labels, keep the same rows."""
    by_length: dict[int, list[NpyReader]] = {}
    for reader in readers:
        if isinstance(reader, NpyReader):
            by_length.setdefault(reader.row_count, []).append(reader)
    others = [reader for reader in readers if not isinstance(reader, NpyReader)]
    return [*others, *(first.joined(rest) for first, *rest in by_length.values())]
