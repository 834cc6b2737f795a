"""Chooses the reader of a file."""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any

from memguard._corpus import json_shape
from memguard._corpus.names import stem_and_ending
from memguard._corpus.options import InputOptions
from memguard._corpus.readers.base import Reader
from memguard._corpus.source import (
    Format,
    NotText,
    Source,
    open_text,
    refuse_json_document,
    sniff,
)
from memguard._errors import InputError

# A file whose first bytes are lost is still known by these, and is reported as damaged.
BY_ENDING: dict[str, Format] = {
    "parquet": "parquet", "pq": "parquet", "arrow": "arrow", "arrows": "arrow", "feather": "arrow",
    "npy": "npy", "h5": "hdf5", "hdf5": "hdf5", "tar": "tar", "tgz": "tar", "zip": "zip",
}  # fmt: skip
# Each is imported on use: together they would take a fifth of the time of a large scan of text.
_READERS: dict[Format, str] = {
    "json": "json_array.JsonArrayReader",
    "parquet": "parquet.ParquetReader",
    "arrow": "arrow.ArrowReader",
    "npy": "npy.NpyReader",
    "hdf5": "hdf5.Hdf5Reader",
    "tar": "tar.TarReader",
    "zip": "zip.ZipReader",
}
# These are zip archives too, but their members are not records.
_DOCUMENTS = {
    **dict.fromkeys(("xlsx", "xlsm", "ods"), ("a spreadsheet", "Save it as CSV")),
    **dict.fromkeys(("docx", "pptx", "odt", "epub"), ("a document", "Give a folder of such files")),
    **dict.fromkeys(("pt", "pth", "ckpt", "bin"), ("a pickle", "Load it, and give its items")),
    "npz": ("several arrays in an archive", "Save each as .npy, and give the folder"),
}


def open_file(path: str, encoding: str | None, text_format: Format | None) -> Source | Reader:
    """With a `text_format`, the file must be lines of text, and is taken for that format."""
    packing, format = sniff(path)
    ending = stem_and_ending(os.path.basename(path))[1]
    if os.path.getsize(path):
        format = format or BY_ENDING.get(ending)
    if text_format or not format:
        source = open_text(path, encoding, text_format)
        if source.format == "jsonl":
            if not text_format and json_shape.is_array(source.head):
                return _reader("json", source)
            refuse_json_document(source)
        return source
    if format == "tar":
        return _reader(format, path, packing)
    if format == "zip" and ending in _DOCUMENTS:
        raise NotText(
            "{}: this is {}, which cannot be sampled. {}".format(path, *_DOCUMENTS[ending])
        )
    if packing:
        raise InputError(f"{path}: this is {format} inside {packing}. Unpack it first")
    return _reader(format, path)


def is_plain_lines(path: str, options: InputOptions) -> bool:
    """Whether the file can be cut after any line feed, into files that can each be read alone."""
    source = open_file(path, options.encoding, None)
    return isinstance(source, Source) and source.format != "csv" and source.can_seek


def _reader(format: Format, *arguments: Any) -> Reader:
    module, name = _READERS[format].split(".")
    reader: Reader = getattr(import_module(f"memguard._corpus.readers.{module}"), name)(*arguments)
    return reader
