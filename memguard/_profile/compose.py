"""Turns a `History` into the lines, variables and timeline of a report."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TypeVar

from memguard._locations import Location
from memguard._profile import origins
from memguard._profile.events import Variable
from memguard._profile.history import History, Moment
from memguard._profile.report import Line, Reading
from memguard._profile.source import Sources
from memguard._profile.timeline import Timeline
from memguard._sizes import MIB

_MOST_LISTED = 10
_LISTED_FROM_BYTES = MIB
_LONGEST_TEXT = 200
_ASSIGNMENT = r"([\w.]+) = "
_NAMED_FROM_BYTES = 4 * MIB
_LATER_WINS_FROM = 0.8  # of the earlier size; below that, the variable has shrunk since the peak
_MOST_OVER_ATTRIBUTED = 1.15  # the variables' estimates may exceed the lines' total by this factor
_MOST_BYTES_PER_EVENT = 16 * MIB  # the hooks log an event at least this often

_Sized = TypeVar("_Sized", Line, Variable)


def largest(found: Iterable[_Sized]) -> list[_Sized]:
    return sorted(found, key=lambda each: -each.bytes)[:_MOST_LISTED]


def line_at(location: Location, history: History, size_bytes: int) -> Line:
    library = origins.library_of(history.library_file(location))
    location = history.in_its_file(location)
    return Line(*location, location.text[:_LONGEST_TEXT], size_bytes, library)


def lines_of(moment: Moment, history: History) -> list[Line]:
    return largest(
        line_at(location, history, size_bytes)
        for location, size_bytes in moment.bytes_by_line.items()
        if location and size_bytes >= _LISTED_FROM_BYTES
    )


def within(lines: list[Line], growth_bytes: int) -> list[Line]:
    """Scales the lines down to the growth, which they exceed if older memory was freed."""
    total_bytes = sum(line.bytes for line in lines)
    if total_bytes <= growth_bytes:
        return lines
    scaled = [line._replace(bytes=line.bytes * growth_bytes // total_bytes) for line in lines]
    return [line for line in scaled if line.bytes >= _LISTED_FROM_BYTES]


def is_unhooked(location: Location, history: History) -> bool:
    """True if the line holds more than the allocations that the hooks saw there explain."""
    logged_bytes = history.allocation_counts[location] * _MOST_BYTES_PER_EVENT
    return (
        history.peak.bytes_by_line.get(location, 0) > logged_bytes
        and history.large_allocation[0] != location
    )


def variables_of(
    moment: Moment, later: Iterable[Variable], history: History, sources: Sources | None
) -> list[Variable]:
    """The variables in the snapshots at or after `moment`, and those that only the source names.

    No snapshot sees a value that is made just before its function returns, nor inside a native
    object. Such a value gets the name that its line assigns to, and the bytes that its line has
    retained.
    """
    sized = [*moment.variables, *later]
    opaque = {each.name: each.kind for each in sized if not each.bytes}
    found: dict[str, Variable] = {}
    for each in (each for each in sized if each.bytes):
        if each.name not in found or each.bytes > _LATER_WINS_FROM * found[each.name].bytes:
            found[each.name] = each
    held_bytes = sum(moment.bytes_by_line.values())
    spare_bytes = _MOST_OVER_ATTRIBUTED * held_bytes - sum(each.bytes for each in found.values())
    # `most_common(n)` would import heapq, and this runs on the guard's poller.
    for location, line_bytes in Counter(moment.bytes_by_line).most_common()[:_MOST_LISTED]:
        size_bytes = min(line_bytes, history.left_bytes[location])
        is_unseen = location in history.left_since_snapshot
        if location is None or size_bytes < _NAMED_FROM_BYTES or not (is_unseen or opaque):
            continue
        name = _assigned_on(history.in_its_file(location), sources)
        if name is None or not (is_unseen or name in opaque):
            continue
        added_bytes = size_bytes - (found[name].bytes if name in found else 0)
        if size_bytes / 2 < added_bytes <= spare_bytes:
            kind = ", ".join(filter(None, [opaque.get(name), f"made on line {location.number}"]))
            found[name] = Variable(name, size_bytes, kind)
            spare_bytes -= added_bytes
    return largest(found.values())


def _assigned_on(location: Location, sources: Sources | None) -> str | None:
    if sources is None:
        return match[1] if (match := re.match(_ASSIGNMENT, location.text)) else None
    statement = sources.statement(location)
    return None if statement.is_in_loop else statement.assigned


def readings(timeline: Timeline, labels: Mapping[Location | None, int]) -> list[Reading]:
    names = {label: str(location) if location else None for location, label in labels.items()}
    return [Reading(round(at_s, 4), size, names[label]) for at_s, size, label in timeline.labelled]
