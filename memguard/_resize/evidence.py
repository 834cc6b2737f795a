"""Estimates from the user's variables how far a failed attempt got."""

from __future__ import annotations

import collections
import operator
import re
import traceback
from collections.abc import Mapping
from types import TracebackType

from memguard._profile import snapshots
from memguard._profile.events import Variable
from memguard._profile.report import Report
from memguard._resize.plan import Progress

# Only these are measured, since the `len` of any other type may run the user's code.
_COLLECTIONS = (list, dict, set, bytearray, collections.deque)
_ITERATORS: tuple[type, ...] = (type(iter(range(0))), type(iter([])), type(iter(())))


def stopped_variables(trace: TracebackType | None) -> tuple[dict[str, int], tuple[int, ...]]:
    """The lengths of the block's collections, and how many items its loops had left.

    Call it before the guard clears the frames. Only a loop whose iterator is a variable shows, as
    in a generator expression.
    """
    frames = [frame for frame, _ in traceback.walk_tb(trace)][::-1]
    pairs = [pair for space in snapshots.namespaces(frames) for pair in list(space.items())]
    lengths = {name: length for name, each in pairs if (length := _length(each))}
    return lengths, tuple(operator.length_hint(v) for _, v in pairs if type(v) in _ITERATORS)


def progress(
    lengths: Mapping[str, int], left_counts: tuple[int, ...], report: Report | None
) -> Progress:
    variable = main_variable(report)
    return Progress(lengths.get(variable.name) if variable else None, left_counts)


def progress_in(report: Report | None) -> Progress:
    """For an attempt in another process, whose report describes a collection as "list of 1,200".

    That was some time before the stop, so the count is scaled up to all of the growth.
    """
    variable = main_variable(report)
    if not report or not variable or not (found := re.match(r"\w+ of ([\d,]*\d)", variable.kind)):
        return Progress()
    count = int(found[1].replace(",", ""))
    return Progress(count * (report.peak - report.baseline) // max(variable.bytes, 1))


def main_variable(report: Report | None) -> Variable | None:
    """The variable that holds most of what a stopped attempt took."""
    if not report:
        return None
    growth_bytes = report.peak - report.baseline
    fitting = (v for v in report.variables if 0.5 * growth_bytes <= v.bytes <= 1.5 * growth_bytes)
    return next(fitting, None)


def _length(value: object) -> int | None:
    kind = next((each for each in _COLLECTIONS if issubclass(type(value), each)), None)
    return kind.__len__(value) if kind else None  # type: ignore[arg-type]
