"""What every form of a report says."""

from __future__ import annotations

import os
from string import ascii_lowercase
from typing import TYPE_CHECKING, NamedTuple

from memguard._places import cell_name, place_of
from memguard._sizes import MIB, format_bytes, limit_words

if TYPE_CHECKING:
    from memguard._display.results import Report

_SHOWN_FROM_SHARE = 0.01
_LONGEST_PATH = 28


class Entry(NamedTuple):
    bytes: int
    name: str
    detail: str = ""
    mark: str = ""  # the letter by which a chart refers to a line


def headline(report: Report) -> str:
    peak = f"{'Stopped at' if report.stopped else 'Peak'} {format_bytes(report.peak)}"
    where = f" at {short(report.location)}" if report.location else ""
    where = where.replace(" at ", " on ", 1) if report.stopped else where
    asked = f", asking for {format_bytes(report.requested)} more" if report.requested else ""
    top = report.variables[0] if report.variables else None
    is_most = top and 2 * top.bytes > report.peak - report.baseline > 0
    holder = f"; `{top.name}` holds most of it" if top and is_most else ""
    return f"{peak}{where}{asked}{holder}."


def limit(report: Report) -> str:
    ask = "It needs more than it got. Ask for at least" if report.stopped else "Ask for"
    return f"{ask} {limit_words(report.suggested_limit)}."


def short(location: str) -> str:
    """'prep.py:25', or 'cell In[3]:2'."""
    file, number = place_of(location)
    try:
        name = min(file, os.path.relpath(file), key=len)
    except (OSError, ValueError):  # the working folder is gone, or on another drive
        name = file
    name = name if len(name) <= _LONGEST_PATH else os.path.basename(name)
    return f"{cell_name(file) or name}:{number}"


def in_workers(count: int) -> str:
    return f" in {count} worker{'s' * (count > 1)}" if count else ""


def marks(report: Report) -> dict[str, str]:
    """A letter for each line that holds much of the peak, or that made an earlier rise."""
    return dict(zip([*_holding(report), *_passing(report)], ascii_lowercase, strict=False))


def sections(report: Report) -> list[tuple[str, list[Entry]]]:
    letters, least_bytes = marks(report), _least_bytes(report)
    lines: tuple[list[Entry], list[Entry]] = ([], [])
    for line in (line for line in report.lines if line.bytes >= least_bytes):
        location = f"{line.file}:{line.number}"
        name = short(location) + in_workers(line.workers)
        lines[bool(line.workers)].append(Entry(line.bytes, name, line.text, letters[location]))
    other_workers_bytes = report.workers - sum(line.bytes for line in report.lines if line.workers)
    other_workers_bytes = min(max(other_workers_bytes, 0), report.unexplained)
    lines[0].append(Entry(report.baseline, "from before the block"))
    lines[0].append(Entry(report.unexplained - other_workers_bytes, "unexplained"))
    lines[1].append(Entry(other_workers_bytes, "unexplained"))
    passing = [
        Entry(size_bytes, short(location), place_of(location).text, letters[location])
        for location, size_bytes in _passing(report).items()
    ]
    variables = [
        Entry(each.bytes, each.name, each.kind + in_workers(each.workers))
        for each in report.variables
    ]
    found = [
        ("Lines that hold the peak", lines[0] if report.lines or report.baseline else []),
        (f"Worker processes, {format_bytes(report.workers)}", lines[1]),
        ("Other lines, by their highest rise", passing),
        ("Largest variables (estimates)", variables),
    ]
    shown = [(title, [e for e in entries if e.bytes >= least_bytes]) for title, entries in found]
    return [(title, entries) for title, entries in shown if entries]


def _least_bytes(report: Report) -> float:
    return max(_SHOWN_FROM_SHARE * (report.peak - report.baseline), MIB)


def _holding(report: Report) -> dict[str, None]:
    least_bytes = _least_bytes(report)
    return {f"{e.file}:{e.number}": None for e in report.lines if e.bytes >= least_bytes}


def _passing(report: Report) -> dict[str, int]:
    """The lines that took much at some other time than the peak's."""
    highest: dict[str, int] = {}
    location, from_bytes, before_bytes = None, report.baseline, report.baseline
    for each in report.timeline:
        if each.location and each.location != location:
            location, from_bytes = each.location, before_bytes
        from_bytes, before_bytes = min(from_bytes, each.bytes), each.bytes
        if each.location:
            highest[each.location] = max(highest.get(each.location, 0), each.bytes - from_bytes)
    holding, least_bytes = _holding(report), 10 * _least_bytes(report)
    found = [
        (at, size) for at, size in highest.items() if at not in holding and size >= least_bytes
    ]
    return dict(sorted(found, key=lambda pair: -pair[1])[:3])
