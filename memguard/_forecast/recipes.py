"""Chooses and sets up a recipe: a common build, for users who have only a file."""

from __future__ import annotations

import os
from collections.abc import Mapping

from memguard._corpus.scan import Scan
from memguard._corpus.source import Format, Source
from memguard._forecast import recipe_builds
from memguard._forecast.builds import FunctionBuild
from memguard._forecast.samples import Files

LABELS = {
    "lines": "reading and splitting",
    "tokenize": "reading, splitting and tokenizing",
    "bpe": "BPE training",
    "csv": "pandas.read_csv",
    "jsonl": "json.loads of every line",
}
FORMATS: dict[str, Format] = {"csv": "csv", "jsonl": "jsonl"}


def default_recipe(first_file: Source) -> str:
    return "lines" if first_file.format == "text" else first_file.format


def recipe_build(
    name: str, keywords: Mapping[str, object], files: Files, scan: Scan | None
) -> FunctionBuild:
    sources = files.pool.sources
    codecs = [each.encoding for each in scan.files or [scan]] if scan else map(_codec, sources)
    pairs = zip((os.sep + name for name in files.names), codecs, strict=True)
    encodings = dict(sorted(pairs, key=lambda pair: -len(pair[0])))
    keywords = {"encodings": encodings, **keywords}
    return FunctionBuild(getattr(recipe_builds, name), LABELS[name], keywords, is_recipe=True)


def _codec(source: Source) -> str:
    codec = source.codec or "utf-8"
    if not source.mark:
        return codec
    return "utf-8-sig" if codec == "utf-8" else codec[:6]
