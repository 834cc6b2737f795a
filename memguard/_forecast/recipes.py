"""Chooses and sets up a recipe: a common build, for users who have only a file."""

from __future__ import annotations

import os
from collections.abc import Mapping

from memguard._corpus.source import Format, Source
from memguard._corpus.tables import TextTable
from memguard._forecast import recipe_builds
from memguard._forecast.builds import FunctionBuild
from memguard._forecast.file_samples import Files, FileTables

LABELS = {
    "lines": "reading and splitting",
    "tokenize": "reading, splitting and tokenizing",
    "bpe": "BPE training",
    "csv": "pandas.read_csv",
    "jsonl": "json.loads of every line",
    "load": "loading all of it",
}
# What a recipe takes every file for, whatever it is called.
FORMATS: dict[str, Format] = {
    "lines": "text",
    "tokenize": "text",
    "bpe": "text",
    "csv": "csv",
    "jsonl": "jsonl",
}
_DEFAULTS = {"text": "lines", "csv": "csv", "jsonl": "jsonl"}
_LOADING = {
    "parquet": "pandas.read_parquet",
    "arrow": "reading into an Arrow table",
    "json": "json.load",
    "npy": "numpy.load",
    "hdf5": "reading every dataset",
    "tar": "reading and decoding every member",
    "zip": "reading and decoding every member",
    "files": "reading and decoding every file",
}


def recipe_build(
    name: str | None, keywords: Mapping[str, object], files: Files | FileTables
) -> FunctionBuild:
    """With no `name`, the one that suits the input's format."""
    tables = files.layout.tables
    formats = {table.format for table in tables}
    format = formats.pop() if len(formats) == 1 else ""
    name = name or _DEFAULTS.get(format, "load")
    encodings: dict[str, str] = {}
    for table in tables:
        if isinstance(table, TextTable):
            scan = table.scan
            codecs = (
                [each.encoding for each in scan.files or [scan]]
                if scan
                else map(_codec, table.sources)
            )
            names = (os.sep + os.path.relpath(path, files.layout.top) for path in table.paths)
            encodings.update(zip(names, codecs, strict=True))
    keywords = {
        "encodings": dict(sorted(encodings.items(), key=lambda pair: -len(pair[0]))),
        **keywords,
    }
    label = LABELS[name]
    if name == "load":
        keywords, label = (
            {**keywords, "is_by_files": format == "files"},
            _LOADING.get(format, label),
        )
    return FunctionBuild(getattr(recipe_builds, name), label, keywords, is_recipe=True)


def _codec(source: Source) -> str:
    codec = source.codec or "utf-8"
    if not source.mark:
        return codec
    return "utf-8-sig" if codec == "utf-8" else codec[:6]
