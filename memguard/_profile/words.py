"""A report's findings as the plain lines of an error's message."""

from __future__ import annotations

import re

from memguard._locations import Location, cell_name, in_workers, parse_location
from memguard._profile.events import Variable
from memguard._profile.report import Report
from memguard._sizes import MIB, format_bytes

_MOST_SHOWN = 3
_SHOWN_FROM_SHARE = 0.1
_UNEXPLAINED_FROM_BYTES = 16 * MIB
_CONTROL_CHARACTERS = r"[\x00-\x1f\x7f-\x9f]"


def describe(location: Location) -> str:
    text = location.text if len(location.text) <= 100 else location.text[:97] + "..."
    label = f"{cell_name(location.file) or location.file}, line {location.number}"
    return re.sub(_CONTROL_CHARACTERS, " ", f"{label}: {text}" if text else label)


def named(variables: list[Variable]) -> str:
    return ", ".join(
        f"`{each.name}` {format_bytes(each.bytes)} ({each.kind}{in_workers(each.workers)})"
        for each in variables[:_MOST_SHOWN]
    )


def findings(report: Report) -> list[str]:
    """Where it was stopped, and what held the memory."""
    growth_bytes = report.needed - report.baseline
    least_bytes = max(_SHOWN_FROM_SHARE * growth_bytes, MIB)
    shown = [f"  at {describe(parse_location(report.location))}"] if report.location else []
    for line in (line for line in report.lines[:_MOST_SHOWN] if line.bytes >= least_bytes):
        location = Location(line.file, line.number)
        where = "that line" if str(location) == report.location else describe(location)
        shown.append(f"  {format_bytes(line.bytes)}{in_workers(line.workers)} from {where}")
    own_bytes = report.unexplained - report.workers
    if report.lines and own_bytes >= max(2 * least_bytes, _UNEXPLAINED_FROM_BYTES):
        shown.append(f"  {format_bytes(own_bytes)} unexplained")
    if variables := [each for each in report.variables if each.bytes >= least_bytes]:
        shown.append(f"  variables: {named(variables)}")
    return shown
