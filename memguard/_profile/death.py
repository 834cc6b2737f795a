"""The report of a process that died, from its record."""

from __future__ import annotations

import dataclasses

from memguard._places import place_of
from memguard._profile import compose
from memguard._profile.diagnosis import Evidence, diagnosed
from memguard._profile.record import Record
from memguard._profile.report import Line, Reading, Report, from_dict
from memguard._profile.source import Sources
from memguard._sizes import MIB


def last_report(record: Record) -> Report | None:
    """None for a record without one, as those of version 0.1.0 are.

    The watchdog goes on noting the use and the line while a native call keeps Python from
    renewing the report. What was added in that time goes to that line.
    """
    try:
        report = from_dict(record.report) if record.report else None
    except (KeyError, TypeError):
        report = None
    if report is None:
        return None
    line = None
    if (place := record.grown_at) and (added_bytes := record.used - report.peak) >= MIB:
        line = next((each for each in report.lines if each[:2] == place), None)
        others = [each for each in report.lines if each is not line]
        line = line or Line(*place, place.text, 0)
        line = line._replace(bytes=line.bytes + added_bytes)
        last = Reading(report.seconds, record.used, str(place))
        report = dataclasses.replace(
            report,
            peak=record.used,
            location=str(place),
            lines=compose.largest([*others, line]),
            timeline=[*report.timeline, last],
        )
    if not record.is_likely_of_memory:
        return report
    if not line and report.location:
        line = Line(*place_of(report.location), "", 0)
    evidence = Evidence(line, is_budget_relative=True, is_killed=True)
    return diagnosed(dataclasses.replace(report, stopped=True), evidence, Sources())
