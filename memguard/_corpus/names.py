"""What can be inferred from a file's name."""

from __future__ import annotations

import re

from memguard._corpus.options import Format

TEXT_FORMATS: dict[str, Format] = {
    "txt": "text",
    **dict.fromkeys(("csv", "tsv", "tab", "psv"), "csv"),
    **dict.fromkeys(("jsonl", "ndjson", "json"), "jsonl"),
}
# With these extensions, a file that lacks its magic bytes is reported as damaged.
BINARY_FORMATS: dict[str, Format] = {
    "parquet": "parquet", "pq": "parquet", "arrow": "arrow", "arrows": "arrow", "feather": "arrow",
    "npy": "npy", "h5": "hdf5", "hdf5": "hdf5", "tar": "tar", "tgz": "tar", "zip": "zip",
}  # fmt: skip
CODE_EXTENSIONS = ("py", "sh", "ipynb", "yaml", "yml", "toml", "cfg")
_COMPRESSED_EXTENSIONS = ("gz", "gzip", "bz2", "xz", "zst", "zstd")
_SPLIT_NAME = re.compile(r"(?<![a-z])(train|test|val|valid|validation|dev|eval)(?![a-z])")

# Whether a file of this name describes the data beside it, and holds no records.
is_aux_name = re.compile(
    r"(?i)(readme|licen[cs]e)(\..*)?|metadata\.(csv|jsonl|parquet)|dataset_(infos?|dict)\.json"
    r"|state\.json|_(success|committed_.*|started_.*|(common_)?metadata)|thumbs\.db|desktop\.ini"
).fullmatch


def stem_and_extension(name: str) -> tuple[str, str]:
    """Such as ("a", "csv") for a.CSV.gz."""
    stem, _, extension = name.rpartition(".")
    if not stem or "/" in extension:
        return name, ""
    extension = extension.lower()
    return stem_and_extension(stem) if extension in _COMPRESSED_EXTENSIONS else (stem, extension)


def unnumbered(path: str) -> str:
    """The path without digits, which is the same for all shards of a table."""
    return re.sub(r"\d+", "", path)


def without_split(name: str) -> str:
    """The name without digits and split names: the same for x_train and x_test."""
    return _SPLIT_NAME.sub("", unnumbered(name))
