"""The user's options for an input. Each overrides what is detected from the files."""

from __future__ import annotations

import codecs
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from memguard._errors import InputError

Format = Literal[
    "text", "csv", "jsonl", "json", "xml", "parquet", "arrow", "npy", "hdf5", "netcdf", "tar",
    "zip", "files",
]  # fmt: skip
Header = bool | Sequence[str] | None
RecordKind = Literal["lines", "rows", "files", "items"]

_TABLE_OPTIONS = ("sep", "skip_rows", "header")


@dataclass(frozen=True, kw_only=True)
class InputOptions:
    encoding: str | None = None
    errors: str = "strict"
    sep: str | None = None
    skip_rows: int | None = None
    header: Header = None
    records: RecordKind | None = None
    # Users do not set these.
    skips_bad_records: bool = False  # bad bytes or a cut-off end then fail one record, not the file
    format: Format | None = None  # set by a recipe, which reads every file in this format
    is_for_samples: bool = False  # a sample of a document or a matrix must stay valid
    names_in_use: Collection[str] = ()  # by the function; a first row with one of them is a header

    def __post_init__(self) -> None:
        if self.encoding is not None:
            codec_name(self.encoding)
        if self.errors not in ("strict", "replace", "ignore"):
            raise InputError(
                f"errors must be 'strict', 'replace' or 'ignore', not {self.errors!r}. It is for "
                "bytes that cannot be decoded; for records that fail, there is on_error"
            )
        if self.records not in (None, *get_args(RecordKind)):
            raise InputError(
                f"records must be 'lines', 'rows', 'files' or 'items', not {self.records!r}"
            )
        if self.sep in ("\\t", "tab"):  # as it is typed in a shell
            object.__setattr__(self, "sep", "\t")
        if self.sep is not None and not _is_separator(self.sep):
            raise InputError(f"sep must be one ASCII character, such as ';', not {self.sep!r}")
        if self.skip_rows is not None and (type(self.skip_rows) is not int or self.skip_rows < 0):
            raise InputError(f"skip_rows must be an integer of 0 or more, not {self.skip_rows!r}")
        if self.header is not None and not isinstance(self.header, bool):
            object.__setattr__(self, "header", _checked_names(self.header))
        if self.table_options and self.records not in (None, "rows"):
            name = next(iter(self.table_options))
            raise InputError(f"{name}= is for tables: leave it out, or records={self.records!r}")

    @property
    def table_options(self) -> dict[str, Any]:
        """The table options that were given."""
        return {name: each for name in _TABLE_OPTIONS if (each := getattr(self, name)) is not None}

    def settings(self) -> dict[str, Any]:
        """The options that identify a build. The rest count through `changed_interpretations`."""
        return {"encoding": self.encoding, "errors": self.errors}


def codec_name(encoding: str) -> str:
    try:
        "".encode(encoding)
    except (LookupError, TypeError, ValueError):
        raise InputError(f"{encoding!r} is not an encoding: give one such as 'cp1252'") from None
    name = codecs.lookup(encoding).name.removesuffix("-sig")
    # Lines are found in the bytes, before they are decoded. EBCDIC's would be missed.
    if not name.startswith(("utf-16", "utf-32")) and "\r\n".encode(name) != b"\r\n":
        raise InputError(f"lines in {name} do not end as in ASCII: convert the file to UTF-8")
    return name


def _is_separator(sep: object) -> bool:
    return isinstance(sep, str) and len(sep) == 1 and sep.isascii() and sep not in '"\r\n\0'


def _checked_names(header: Any) -> tuple[str, ...]:
    names = tuple(header) if isinstance(header, (list, tuple)) else ()
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"header must be True, False or a list of names, not {header!r}")
    if len(set(names)) < len(names):
        raise InputError(f"header={list(names)} has a name twice: give each column its own")
    return names
