"""Distinguishes plain text from records with fields, so that JSON is not tokenized by mistake."""

from __future__ import annotations

import json
import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from memguard._corpus.options import InputOptions
from memguard._corpus.readers.base import Chunk
from memguard._corpus.readers.lines import Lines, check_text, decoded
from memguard._corpus.records import Cursor, Records, open_records
from memguard._corpus.source import ignore_progress, open_source, regular_size
from memguard._errors import InputError
from memguard._store.names import quoted_names

_PEEKED_RECORDS = 20


class Document(Lines):
    """A whole text file as one record."""

    def count_records(self) -> int:
        check_text(self.source, self.options)
        return 1

    def records(self, start: int) -> Iterator[Chunk]:
        yield Chunk([self.stored_bytes], self._load_all)

    def location_of(self, index: int) -> str:
        return f"the file {self.path}"

    def _load_all(self, _start: int, _stop: int) -> list[Any]:
        return [decoded(b"".join(self.source.chunks()), self.source, self.options)]


def open_texts(data: Any, options: InputOptions, out: str, is_shared: bool) -> Records:
    """The input as lines of text, or as whole files. If it has fields, the refusal names them."""
    is_table = hasattr(data, "column_names") or hasattr(data, "columns")
    if not is_table and not isinstance(data, (str, os.PathLike)):
        data = list(data)
        data = [*map(Path, data)] if all(isinstance(each, str) for each in data) else data
    if isinstance(data, Mapping):  # splits
        data = next(iter(data.values()), [])
    records = open_records(data, options, out, is_shared=is_shared)
    if options.records == "files":
        paths = (path for run in records.sources if run.count_records() for path in run.paths)
        sources = (open_source(path, options.encoding) for path in paths if regular_size(path))
        return Records([Document(source, options) for source in sources])
    lines = [each for each in records.sources if isinstance(each, Lines) and each.format == "text"]
    if lines:
        names, longest = [] if options.records else _json_fields(lines[0].source.head), ""
    else:
        records.count(ignore_progress)
        names = field_names(some := first_records(records))
        texts = (p for each in some if isinstance(each, Mapping) for p in each.items())
        longest, _ = max(texts, key=lambda pair: operator.length_hint(pair[1]), default=("", 0))
    if lines and not names:
        for each in lines:
            each.streams_long_lines = True
        return records
    first = records.sources[0]
    usual = (name for name in ("messages", "text", "content") if name in names)
    name, ways = next(usual, longest or "NAME"), []
    if names:
        rows = " with records='rows'" * bool(lines)
        ways.append(f"To tokenize one, name it: field={name!r} (--field {name}){rows}")
    if first.format in ("text", "csv", "jsonl", "json"):
        ways.append("To tokenize its lines as they stand, pass records='lines' (--records lines)")
    has = f"has the fields {quoted_names(names)}" if names else "is not plain text"
    fix = ". ".join(ways) or "Give files of text, or use map_to_disk"
    raise InputError(f"{first.path or 'the input'} {has}. {fix}")


def first_records(records: Records) -> list[Any]:
    """The first few records, without any that cannot be loaded."""
    found: list[Any] = []
    for span in Cursor(records).spans(0, min(records.total, _PEEKED_RECORDS)):
        for at in range(span.start, span.stop):
            with suppress(InputError):
                found += span.chunk.load(at, at + 1)
    return found


def field_names(some: Iterable[Any]) -> list[str]:
    return list({str(name): 0 for each in some if isinstance(each, Mapping) for name in each})


def _json_fields(head: bytes) -> list[str]:
    """The first record's fields if the file holds JSON, whatever its extension."""
    text = head.decode(errors="replace").lstrip().removeprefix("[").lstrip()
    with suppress(ValueError, RecursionError):
        return field_names([json.JSONDecoder().raw_decode(text)[0]])
    return []
