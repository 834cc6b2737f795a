"""What a file's name says of it."""

from __future__ import annotations

import posixpath
import re

_COMPRESSED_ENDINGS = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd")
_SIDE_NAME = re.compile(
    r"(?i)(readme|licen[cs]e)(\..*)?|metadata\.(csv|jsonl|parquet)|dataset_(infos?|dict)\.json"
    r"|state\.json|_(success|committed_.*|started_.*|(common_)?metadata)"
)


def stem_and_ending(name: str) -> tuple[str, str]:
    """Such as ("a", "csv") for a.CSV.gz."""
    stem, ending = posixpath.splitext(name)
    if ending.lower() in _COMPRESSED_ENDINGS:
        stem, ending = posixpath.splitext(stem)
    return stem, ending[1:].lower()


def is_side_name(name: str) -> bool:
    """Whether a file of this name describes the data beside it, and holds no records."""
    return bool(_SIDE_NAME.fullmatch(name))


def unnumbered(path: str) -> str:
    """The same for all the shards of a table."""
    return re.sub(r"\d+", "", path)
