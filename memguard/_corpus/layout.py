"""Works out what the given paths hold: tables, or whole files, and what stands beside them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from memguard._corpus.formats import open_file
from memguard._corpus.listing import Listing, with_companions
from memguard._corpus.options import Header, InputOptions, RecordKind
from memguard._corpus.progress import with_progress
from memguard._corpus.scan import Scan, combined
from memguard._corpus.source import OnProgress, PathLike
from memguard._corpus.tables import RecordTable, Table, group_tables
from memguard._errors import InputError

_MOST_FOLDER_NAMES = 1000


@dataclass
class Layout:
    given: list[str]  # absolute
    top: str  # the folder that a sample's folder stands for
    tables: list[Table]
    side_files: list[str] = field(default_factory=list)


def scan(
    path: PathLike | Sequence[PathLike],
    *,
    encoding: str | None = None,
    sep: str | None = None,
    skip_rows: int | None = None,
    header: Header = None,
    records: RecordKind | None = None,
    on_progress: OnProgress | None = None,
) -> Scan:
    """Read a file, several files or a folder, and count what matters for memory.

    `on_progress(done, total)` gets bytes on disk. Raises `InputError` for a file that is damaged,
    or in a format that cannot be read.
    """
    options = InputOptions(
        encoding=encoding, sep=sep, skip_rows=skip_rows, header=header, records=records
    )
    tables = open_layout(path, options).tables
    measure_tables(tables, 0, on_progress)
    found = scan_of(tables)
    assert found
    return found


def measure_tables(
    tables: Sequence[Table], seed: int, on_progress: OnProgress | None, *, scan: bool = True
) -> None:
    for table, report in with_progress(tables, on_progress):
        table.measure(seed, report, scan=scan)


def scan_of(tables: Sequence[Table]) -> Scan | None:
    scans = [table.scan for table in tables if table.scan]
    if len(scans) < len(tables):
        return None
    if len(scans) == 1:
        return scans[0]
    return combined([file for each in scans for file in each.files or [each]])


def open_layout(
    data: PathLike | Sequence[PathLike],
    options: InputOptions,
) -> Layout:
    encoding, text_format = options.encoding, options.format
    paths = [os.fspath(each) for each in ([data] if isinstance(data, (str, os.PathLike)) else data)]
    if not paths:
        raise InputError("no file was given")
    given = [os.path.abspath(path) for path in paths]
    top = os.path.commonpath([os.path.dirname(path) for path in given])
    if len(paths) == 1 and not os.path.isdir(paths[0]):
        file = open_file(paths[0], encoding, text_format)
        return Layout(given, top, group_tables([file], needs_every_file=False))
    listing = Listing(paths, encoding)
    if listing.are_whole_files and not text_format:
        from memguard._corpus.readers.files import FilesReader  # on use, as in formats.py

        root = given[0] if len(given) == 1 else top
        reader = FilesReader(root, lambda: with_companions(paths), listing.total_bytes)
        return Layout(given, top, [RecordTable([reader])])
    files, side_files = listing.open_files(text_format)
    is_saved = any(os.path.basename(path) == "state.json" for path in side_files)
    return Layout(given, top, group_tables(files, needs_every_file=is_saved), side_files)


def names_files(data: Any) -> bool:
    """Strings are paths if the first or last names a file, or if each of a few names something."""
    if isinstance(data, (str, os.PathLike)):
        return True
    ends = [data[0], data[-1]] if isinstance(data, (list, tuple)) and data else [None]
    if all(isinstance(end, os.PathLike) for end in ends):
        return True
    if any(isinstance(end, str) and os.path.isfile(end) for end in ends):
        return True
    is_few = isinstance(ends[0], str) and len(data) <= _MOST_FOLDER_NAMES
    return is_few and all(isinstance(each, str) and os.path.exists(each) for each in data)
