"""Turns what the user gave as `data` into samples."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from memguard._corpus.pool import Pool, estimated_bytes
from memguard._corpus.scan import scan_sources
from memguard._corpus.source import Format, list_files, open_source
from memguard._display.progress import progress as shown_progress
from memguard._errors import InputError
from memguard._forecast.samples import Counts, Files, Items, Samples, check_sequence
from memguard._sizes import KIB, MIB, parse_budget

_DEFAULT_SHARE = 0.04
_LEAST_DEFAULT = {"bytes": 16 * KIB, "items": 8}  # or a tiny input would give too few trials
_MOST_SAMPLE = {"bytes": 128 * MIB, "items": 2_000_000}


def samples_of(
    data: Any,
    scratch: str,
    *,
    max_sample: int | str | None,
    scan: bool,
    seed: int,
    encoding: str | None,
    format: Format | None,
    progress: bool,
) -> Samples:
    if _names_files(data):
        sources = [open_source(path, encoding, format) for path in list_files(data)]
        _sample_limit(max_sample, 1, "bytes")  # refuse a bad one before a long scan
        with ExitStack() as stack:
            found = scan_sources(sources, _reporter(stack, progress, "Scanning")) if scan else None
        total_bytes = found.bytes if found else sum(map(estimated_bytes, sources))
        limit_bytes = _sample_limit(max_sample, total_bytes, "bytes")
        pool = Pool(sources, found, limit_bytes, seed, os.path.join(scratch, "pool"))
        with ExitStack() as stack:
            pool.fill(_reporter(stack, progress, "Sampling"))
        return Files(data, pool, seed, found)
    if hasattr(data, "__index__") and not hasattr(data, "__len__") and not isinstance(data, bool):
        if (total := operator.index(data)) < 1:
            raise InputError(f"{total} is not a size: give the number of items, above 0")
        return Counts(total, _sample_limit(max_sample, total, "count"))
    check_sequence(data)
    return Items(data, _sample_limit(max_sample, len(data), "items"), seed)


def _names_files(data: Any) -> bool:
    """A list of strings is a list of files if its first and last name one."""
    if isinstance(data, (str, os.PathLike)):
        return True
    ends = [data[0], data[-1]] if isinstance(data, (list, tuple)) and data else [None]
    return all(isinstance(end, os.PathLike) for end in ends) or any(
        isinstance(end, str) and os.path.isfile(end) for end in ends
    )


def _sample_limit(value: int | str | None, total: int, unit: str) -> int:
    if value is None:
        limit = max(int(total * _DEFAULT_SHARE), _LEAST_DEFAULT.get(unit, _LEAST_DEFAULT["items"]))
    elif (isinstance(value, int) or (unit != "bytes" and str(value).isdigit())) and int(value) > 0:
        limit = int(value)
    else:
        try:
            spec = parse_budget(value)
        except (TypeError, ValueError):
            spec = None
        if (
            spec is None
            or spec.kind not in ("share", "bytes")
            or (spec.kind, unit != "bytes") == ("bytes", True)
        ):
            example = "'20MB'" if unit == "bytes" else "a number of items"
            raise InputError(f"max_sample={value!r} is not a limit: write '4%' or {example}")
        limit = int(spec.amount * total if spec.kind == "share" else spec.amount)
    return min(limit, total, _MOST_SAMPLE.get(unit, total))


def _reporter(stack: ExitStack, is_shown: bool, label: str) -> Callable[..., object]:
    return stack.enter_context(shown_progress(label)) if is_shown else lambda *_: None
