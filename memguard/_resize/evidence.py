"""What the user's variables tell of a failed attempt: how far it got, and what it left behind."""

from __future__ import annotations

import collections
import functools
import operator
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import FrameType, FunctionType, MethodType, SimpleNamespace, TracebackType
from typing import cast

from memguard._profile import origins, survey
from memguard._profile.notes import Variable
from memguard._profile.report import Report
from memguard._resize.plan import Progress

# Only these are measured, since the `len` of any other type may run the user's code.
_COLLECTIONS = (list, dict, set, bytearray, collections.deque)
_ITERATORS: tuple[type, ...] = (type(iter(range(0))), type(iter([])), type(iter(())))
_MOST_MEMBERS = 50  # of a dict or an object that is looked into

Lengths = dict[tuple[str, int], int]  # by a collection's name and id


def stopped_variables(trace: TracebackType | None) -> tuple[dict[str, int], tuple[int, ...]]:
    """The lengths of the block's collections, and what its loops had left. Ask before the guard
    clears the frames. Only a loop whose iterator is a variable shows, as a generator's does."""
    frames = [frame for frame, _ in traceback.walk_tb(trace)][::-1]
    pairs = [pair for space in survey.namespaces(frames) for pair in list(space.items())]
    lengths = {name: length for name, each in pairs if (length := _length(each))}
    return lengths, tuple(operator.length_hint(v) for _, v in pairs if type(v) in _ITERATORS)


def progress(
    lengths: Mapping[str, int], left_counts: tuple[int, ...], report: Report | None
) -> Progress:
    variable = holder(report)
    return Progress(lengths.get(variable.name) if variable else None, left_counts)


def progress_in(report: Report | None) -> Progress:
    """For an attempt in another process, whose report describes a collection as "list of 1,200".

    That was some time before the stop, so the count is scaled up to all of the growth.
    """
    variable = holder(report)
    if not report or not variable or not (found := re.match(r"\w+ of ([\d,]*\d)", variable.kind)):
        return Progress()
    count = int(found[1].replace(",", ""))
    return Progress(count * (report.peak - report.baseline) // max(variable.bytes, 1))


def holder(report: Report | None) -> Variable | None:
    """The variable that holds most of what a stopped attempt took."""
    if not report:
        return None
    growth_bytes = report.peak - report.baseline
    fitting = (v for v in report.variables if 0.5 * growth_bytes <= v.bytes <= 1.5 * growth_bytes)
    return next(fitting, None)


def outer_lengths(surroundings: object) -> Lengths:
    """Of the collections that the code of a frame or a function can add to."""
    found = {}
    for name, value in _outer_variables(surroundings):
        for path, member in (("", value), *_members(value)):
            if (length := _length(member)) is not None:
                found[name + path, id(member)] = length
    return found


def grown(before: Lengths, after: Lengths) -> list[tuple[str, int]]:
    """The name of each collection that has grown, and by how many items, the most first."""
    by_id = {key[1]: (key[0], after[key] - n) for key, n in before.items() if after.get(key, 0) > n}
    return sorted(by_id.values(), key=lambda each: -each[1])


def _outer_variables(surroundings: object) -> Iterator[tuple[str, object]]:
    if isinstance(surroundings, FrameType):
        spaces = survey.namespaces([surroundings])
        yield from (pair for space in spaces for pair in _public(space))
    elif isinstance(surroundings, functools.partial):
        yield from ((f"argument {at + 1}", v) for at, v in enumerate(surroundings.args))
        yield from surroundings.keywords.items()
        yield from _outer_variables(surroundings.func)
    elif isinstance(surroundings, MethodType):
        yield "self", surroundings.__self__
        yield from _outer_variables(surroundings.__func__)
    elif isinstance(surroundings, FunctionType):
        code = surroundings.__code__
        if origins.is_users(code.co_filename):
            yield from _public(surroundings.__globals__)
        for name, cell in zip(code.co_freevars, surroundings.__closure__ or (), strict=True):
            try:
                yield name, cell.cell_contents
            except ValueError:  # it is not bound
                continue


def _public(space: Mapping[str, object]) -> list[tuple[str, object]]:
    return [(name, value) for name, value in list(space.items()) if str(name)[:1] != "_"]


def _members(value: object) -> list[tuple[str, object]]:
    """A dict of columns, or an object of the user's, may hold the collection."""
    form, kind = "[{!r}]", type(value)
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    if (
        kind is SimpleNamespace
        or kind.__module__ == "__main__"
        or (file and origins.is_users(file))
    ):
        with suppress(AttributeError):  # it has slots
            form, value = ".{}", object.__getattribute__(value, "__dict__")
    if not issubclass(type(value), dict) or (_length(value) or 0) > _MOST_MEMBERS:
        return []
    items = list(dict.items(cast("dict[object, object]", value)))
    return [(form.format(key), each) for key, each in items if type(key) in (str, int)]


def _length(value: object) -> int | None:
    kind = next((each for each in _COLLECTIONS if issubclass(type(value), each)), None)
    return kind.__len__(value) if kind else None  # type: ignore[arg-type]
