"""Chooses and sets up a recipe: a common build, for users who have only a file."""

from __future__ import annotations

import os
from collections.abc import Mapping

from memguard._corpus.options import Format
from memguard._corpus.readers.base import RecordSource
from memguard._corpus.readers.csv_rows import CsvRows
from memguard._corpus.readers.lines import TextRecords
from memguard._forecast import recipe_builds
from memguard._forecast.builds import FunctionBuild
from memguard._forecast.inputs import Data
from memguard._forecast.sampling.tables import table_numbers

LABELS = {
    "lines": "reading and splitting",
    "tokenize": "reading, splitting and tokenizing",
    "bpe": "BPE training",
    "csv": "pandas.read_csv",
    "jsonl": "json.loads of every line",
    "load": "loading all of it",
}
# These recipes read every file in one format, whatever its extension.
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
    "xml": "ElementTree.parse",
    "netcdf": "reading every variable",
    "npy": "numpy.load",
    "hdf5": "reading every dataset",
    "tar": "reading and decoding every member",
    "zip": "reading and decoding every member",
    "files": "reading and decoding every file",
}


def recipe_build(name: str | None, keywords: Mapping[str, object], data: Data) -> FunctionBuild:
    """With no `name`, the one that suits the input's format."""
    described = data.described
    assert described
    _ = data.samples  # report a damaged file by name, before the recipe's library fails on it
    formats = {reader.format for reader in data.readers}
    format = formats.pop() if len(formats) == 1 else ""
    name = name or _DEFAULTS.get(format, "load")
    how = {
        os.path.relpath(path, described.top): _how_to_read(reader, number)
        for reader, number in zip(data.readers, table_numbers(data.readers), strict=True)
        if format != "files"
        for path in reader.paths
    }
    label = _LOADING.get(format, LABELS[name]) if name == "load" else LABELS[name]
    return FunctionBuild(
        getattr(recipe_builds, name), label, {"how": how, **keywords}, is_recipe=True
    )


def _how_to_read(reader: RecordSource, table_number: int) -> recipe_builds.ReadPlan:
    encoding = reader.source.encoding if isinstance(reader, TextRecords) else ""
    csv_options: dict[str, object] = {}
    if isinstance(reader, CsvRows):
        syntax, skipped_lines, header, *_ = reader.dialect
        csv_options = {"sep": syntax.separator, "skipinitialspace": syntax.skips_spaces}
        csv_options |= {"skiprows": skipped_lines, "header": 0 if header else None}
    return recipe_builds.ReadPlan(table_number, reader.format, encoding, csv_options)
