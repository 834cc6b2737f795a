"""The options that every build on disk takes, checked before any work."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from memguard._display.progress import progress
from memguard._errors import InputError
from memguard._sizes import parse_budget


@dataclass(frozen=True, kw_only=True)
class Options:
    """How a build runs. These may all change between a run and the one that resumes it."""

    budget: int | str | None
    workers: int | str | None
    client: Any
    overwrite: bool
    on_error: str
    max_items: int
    progress: bool

    def __post_init__(self) -> None:
        if self.budget is not None:
            parse_budget(self.budget)
        if self.on_error not in ("raise", "skip"):
            raise InputError(f"on_error must be 'raise' or 'skip', not {self.on_error!r}")
        check_count("max_items", self.max_items)
        if self.workers not in (None, "auto"):
            check_count("workers", self.workers, "'auto' or ")
        if self.workers is not None and self.client is not None:
            raise InputError("give workers or client, not both: a cluster has its own workers")

    @contextmanager
    def shown(self, label: str, unit: str = "bytes") -> Iterator[Callable[..., None]]:
        if not self.progress:
            yield lambda *_: None
            return
        with progress(label, unit=unit) as report:
            yield report


def out_folder(out: Any) -> Path:
    text = os.fsdecode(out)
    if not text or "://" in text:
        raise InputError(f"out={text!r} is not a local path: give a folder on a mounted disk")
    folder = Path(text).expanduser().absolute()
    try:
        str(folder).encode()
    except UnicodeEncodeError:
        raise InputError(
            f"{str(folder)!r} is not UTF-8, so `datasets` could not open it: choose another out"
        ) from None
    return folder


def check_count(name: str, value: Any, other: str = "") -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or operator.index(value) < 1:
        raise InputError(f"{name} must be {other}a positive integer, not {value!r}")
    return int(operator.index(value))
