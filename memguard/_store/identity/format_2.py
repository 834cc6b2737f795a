"""Detects files that are parsed differently than by the releases that wrote formats 1 and 2.

Those formats hashed only a file's bytes, and not how they were parsed. If the records are the same
today, the hash must stay the same so that old builds resume. Otherwise it must change. The strings
yielded here go into stored hashes.
"""

from __future__ import annotations

import collections
import csv
import re
from collections.abc import Iterator, Sequence

from memguard._corpus.names import stem_and_extension
from memguard._corpus.options import codec_name
from memguard._corpus.readers.base import RecordSource
from memguard._corpus.readers.csv_rows import CsvRows
from memguard._corpus.readers.lines import TextRecords
from memguard._corpus.splitting import Rows


def changed_interpretations(sources: Sequence[RecordSource]) -> Iterator[str]:
    """Describe how each counted source is parsed, if its records differ from format 2's."""
    for number, source in enumerate(sources):
        is_new = source.differs_from_format_2 or (
            number > 0 and _may_have_described(source, sources[0])
        )
        if isinstance(source, TextRecords) and source.source.bom and source.options.encoding:
            is_new |= not str(source.source.codec).startswith(codec_name(source.options.encoding))
        if not isinstance(source, CsvRows):
            yield from [f"{number} mended"] * is_new
            continue
        syntax, _, header, offset, names, *_ = source.dialect
        is_plain = header and not syntax.skips_spaces and source.types.are_plain()
        start = syntax.separator.encode(), offset
        head = source.source.head
        is_new |= syntax.separator == "\t" and bool(Rows(head[:offset], syntax).misquoted)
        if is_new or not is_plain or start != _table_start(head, source.path):
            yield repr((number, start, syntax.skips_spaces, bool(header), names))


def _may_have_described(run: RecordSource, first_run: RecordSource) -> bool:
    """Whether format 2 may have taken these text files for captions rather than records."""
    if run.format != "files" or not run.count_records():
        return False
    extensions = {stem_and_extension(path)[1] for path in run.paths}
    is_text = extensions <= {"txt", "md", "html", "xml", "csv", "tsv", "json", "jsonl", "parquet"}
    return is_text and not extensions.issuperset(stem_and_extension(p)[1] for p in first_run.paths)


def _table_start(head: bytes, path: str) -> tuple[bytes, int]:
    """The separator that format 2 guessed, and where its header ended. This must never change."""
    usual = b"\t" if stem_and_extension(path)[1] in ("tsv", "tab") else b","
    declared = re.match(rb"sep=([\t -!#-~])\r?[\r\n]", head)
    best, best_score = (declared[1], 1) if declared else (usual, 0), (0.0, False, 0)
    for separator in () if declared else (b",", b"\t", b";", b"|"):
        rows = [_fields(row, separator) for row in _first_rows(head, separator)]
        widths = collections.Counter(len(row) for row in rows if any(row) and len(row) > 1)
        if not widths:
            continue
        width, count = widths.most_common(1)[0]
        share, least = count / sum(map(any, rows)), max(2, (width - 1) / 2)
        is_header = (sum(map(bool, row)) >= least and len(row) >= width - 1 for row in rows)
        title_rows = next((index for index, found in enumerate(is_header) if found), 0)
        is_one_column = title_rows == 1 and separator != usual and re.match(rb'"?\w+"?[\r\n]', head)
        score = (round(share, 1), separator != b",", width)
        if share > 0.5 and not is_one_column and score > best_score:
            best, best_score = (separator, title_rows), score
    stored = _first_rows(head, best[0])
    header_at = next((n for n in range(best[1], len(stored)) if stored[n].strip()), 0)
    return best[0], sum(map(len, stored[: header_at + 1]))


def _first_rows(head: bytes, separator: bytes) -> list[bytes]:
    quoted = rb'(?<![^%s\r\n])"[^"]*(?:""[^"]*)*(?:"|\Z)' % re.escape(separator)
    rows = re.finditer(rb'(?!\Z)(?:[^"\r\n]+|%s|")*(?:\r\n|\n|\r|\Z)' % quoted, head)
    return [row[0] for _, row in zip(range(200), rows, strict=False)]


def _fields(row: bytes, separator: bytes) -> list[str]:
    try:
        fields = next(csv.reader([row.decode("latin-1")], delimiter=separator.decode()), [])
    except csv.Error:
        return []
    return [field.strip() for field in fields]
