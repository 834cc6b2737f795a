"""`memguard.scan`: one pass over a whole input."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence

from memguard._corpus.description import Input, describe
from memguard._corpus.findings import Finding
from memguard._corpus.formats import text_format
from memguard._corpus.names import BINARY_FORMATS, stem_and_extension
from memguard._corpus.options import Header, InputOptions, RecordKind
from memguard._corpus.progress import with_progress
from memguard._corpus.readers.base import Reader, RecordSource
from memguard._corpus.readers.lines import TextRecords
from memguard._corpus.scan import Scan, combined
from memguard._corpus.source import OnProgress, PathLike
from memguard._corpus.text_scan import scan_if_small, scan_text
from memguard._errors import InputError

_MANY_FILES = 100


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

    The options are those of `map_to_disk`. `on_progress(done, total)` gets bytes on disk. Raises
    `InputError` for a file that is damaged, or in a format that cannot be read.
    """
    options = InputOptions(
        encoding=encoding, sep=sep, skip_rows=skip_rows, header=header, records=records
    )
    described = describe(path, options)
    if described.is_by_files:
        described.files_reader.is_sampled = False
    found = combined(_file_scans(described, on_progress))
    refuse_if_empty(found)
    if described.is_by_files:  # a sample draws the files of one stem together, as one
        found = dataclasses.replace(found, lines=described.files_reader.count_records())
    if left_out := described.left_out():
        found = dataclasses.replace(
            found, findings=(*found.findings, Finding("left_out", left_out))
        )
    return found


def scan_readers(readers: Sequence[RecordSource], on_progress: OnProgress | None) -> list[Scan]:
    return [
        scan_text(each.source, report)
        if isinstance(each, TextRecords)
        else scan_records(each, report)
        for each, report in with_progress(readers, on_progress)
    ]


def scan_records(
    reader: RecordSource,
    on_progress: OnProgress,
    on_sizes: Callable[[list[int], int], object] | None = None,
) -> Scan:
    """`on_sizes` gets the sizes of some records, and the index of the first."""
    assert isinstance(reader, Reader)
    count = total_bytes = longest_bytes = longest_index = 0
    with reader.reading():
        for sizes in filter(None, reader.sizes(on_progress)):
            if (max_bytes := max(sizes)) > longest_bytes:
                longest_bytes, longest_index = max_bytes, count + sizes.index(max_bytes)
            if on_sizes:
                on_sizes(sizes, count)
            count, total_bytes = count + len(sizes), total_bytes + sum(sizes)
    return Scan(
        path=reader.path,
        bytes=total_bytes,
        lines=count,
        longest_line_bytes=longest_bytes,
        longest_line_number=longest_index + 1,
        encoding="",
        format=reader.format,
        compression=reader.compression,
        stored_bytes=reader.stored_bytes,
        char_bytes=1,
        widest_line_number=None,
        longest_path=reader.path,
        widest_path=reader.path,
        findings=tuple(Finding(*item) for item in reader.findings.items()),
        record_name=reader.record_name,
        longest_name=reader.name_of(longest_index) if count else None,
    )


def refuse_if_empty(found: Scan) -> None:
    if not found.lines:
        path = (found.files or [found])[0].path
        raise InputError(f"{path}: it holds no records. Check the step that wrote it")


def _file_scans(described: Input, on_progress: OnProgress | None) -> list[Scan]:
    """Among many files, small plain-text ones bypass the readers, which are ten times slower."""
    options, paths = described.options, [] if described.is_by_files else described.data_files
    if len(paths) < _MANY_FILES or options.encoding or options.table_options:
        return scan_readers(described.readers, on_progress)
    format_of = functools.cache(lambda end: end not in BINARY_FORMATS and text_format(end, options))
    scans: dict[str, Scan] = {}
    done_bytes = 0
    for number, path in enumerate(paths, 1):
        if (format := format_of(stem_and_extension(path)[1])) and (
            found := scan_if_small(path, format)
        ):
            scans[path], done_bytes = found, done_bytes + found.bytes
            if on_progress and not number % _MANY_FILES:
                on_progress(done_bytes, done_bytes * len(paths) // number)
    readers = described.open(path for path in paths if path not in scans)
    scans.update((each.path, each) for each in scan_readers(readers, on_progress))
    if not scans:
        raise described.refusal_as_empty()
    return [scans[path] for path in paths if path in scans]
