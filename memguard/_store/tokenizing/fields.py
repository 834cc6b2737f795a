"""Tells plain text from records with fields, so that JSON's syntax is not tokenized unawares."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from memguard._corpus import splitting
from memguard._corpus.options import InputOptions
from memguard._corpus.readers.base import ignore_progress
from memguard._corpus.readers.lines import StreamedLines
from memguard._corpus.records import Cursor, Records, given_paths, open_records
from memguard._corpus.source import Source, list_files, open_source, open_text
from memguard._errors import InputError, MemguardWarning

_PEEKED_RECORDS, _MOST_NAMED_FIELDS = 20, 12


def lines_or_refusal(data: Any, options: InputOptions, out: str, is_shared: bool) -> Records:
    """The input as lines of text. If it has fields, a warning or the refusal names them."""
    given = [data] if isinstance(data, (str, os.PathLike)) else data
    try:
        if not hasattr(given, "column_names"):
            data = given = list(given)
        if type(given) is not list or not all(isinstance(e, (str, os.PathLike)) for e in given):
            raise InputError("the input is no path: name the text in it with field= (--field)")
        files = list_files(given_paths(given, out, is_shared=is_shared))
        inside_out = os.path.join(os.path.realpath(out), "memguard-")
        ours = [os.path.join(out, name) for name in ("state.json", "dataset_info.json")]
        sources = [
            open_source(file, options.encoding, "text")
            for file in files
            if not os.path.realpath(file).startswith(inside_out)
            and os.path.abspath(file) not in ours
        ]
    except InputError as refusal:
        names: list[str] = []
        with suppress(InputError, TypeError, ImportError):
            feed = open_records(data, options, out)
            feed.count(ignore_progress)
            names = field_names(first_records(feed))
        if not names:
            raise refusal from None
        raise InputError(f"the input has the fields {spelled(names)}. {_choose(names)}") from None
    for source in sources[:1]:
        if (found := _fields_in(source)) is not None:
            has = f"has the fields {spelled(found)}" if found else "holds JSON"
            warnings.warn(
                f"{source.path} {has}, and is tokenized as plain text, with all its syntax. "
                f"{_choose(found)}",
                MemguardWarning,
                stacklevel=3,
            )
    return Records([StreamedLines(source, options) for source in sources])


def first_records(feed: Records) -> list[Any]:
    """Those that can be loaded."""
    found: list[Any] = []
    for span in Cursor(feed).spans(0, min(feed.total, _PEEKED_RECORDS)):
        for at in range(span.start, span.stop):
            with suppress(InputError):
                found += span.chunk.load(at, at + 1)
    return found


def field_names(some: Iterable[Any]) -> list[str]:
    return list({str(name): 0 for each in some if isinstance(each, Mapping) for name in each})


def spelled(names: list[str]) -> str:
    more = ", ..." * (len(names) > _MOST_NAMED_FIELDS)
    return ", ".join(map(repr, names[:_MOST_NAMED_FIELDS])) + more


def _choose(names: list[str]) -> str:
    usual = (name for name in ("messages", "text", "content") if name in names)
    name = next(usual, names[0] if names else "text")
    return f"To tokenize one field, name it: field={name!r} (--field {name})"


def _fields_in(source: Source) -> list[str] | None:
    """By its content for JSON, whatever the file is called. None for plain text."""
    head = source.head.lstrip()
    if head.startswith((b"{", b"[")):
        text = head.decode(errors="replace").removeprefix("[").lstrip()
        with suppress(ValueError, RecursionError):
            if names := field_names([json.JSONDecoder().raw_decode(text)[0]]):
                return names
    format = open_text(source.path, source.codec).format
    if format != "csv":
        return [] if format == "jsonl" else None
    table = splitting.sniff_table(head, source.path)
    header = b"".join(splitting.split_rows(head, table.separator)[table.title_rows :][:1])
    return [
        each.strip(b'"\r\n ').decode(errors="replace") for each in header.split(table.separator)
    ]
