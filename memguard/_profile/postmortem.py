"""The report of a process that died, from its record."""

from __future__ import annotations

from memguard._locations import parse_location
from memguard._profile import compose
from memguard._profile.diagnosis import Evidence, diagnosed
from memguard._profile.record import Record
from memguard._profile.report import Line, Reading, Report, from_dict
from memguard._profile.source import Sources
from memguard._sizes import MIB, format_bytes

_REMARKED_FROM_SHARE = 0.1  # of the last reading


def last_report(record: Record) -> Report | None:
    """None if the record has no report, as is the case for those of version 0.1.0."""
    try:
        stored = from_dict(record.report) if record.report else None
    except (KeyError, TypeError):
        stored = None
    if stored is None:
        return None
    report = _brought_up_to_date(stored, record)._replace(failed=True)
    if record.is_likely_oom:
        line = Line(*parse_location(report.location), "", 0) if report.location else None
        line = next((each for each in report.lines if line and each[:2] == line[:2]), line)
        evidence = Evidence(line, is_budget_relative=True, is_killed=True)
        report = diagnosed(report._replace(stopped=True), evidence, Sources())
    if record.used - stored.peak < _REMARKED_FROM_SHARE * record.used:
        return report
    rest = "is attributed to the line that grew last" if record.grown_at else "is unexplained"
    counted = f"Lines and variables were last counted at {format_bytes(stored.peak)}."
    return report._replace(advice=[*report.advice, f"{counted} The rest {rest}."])


def _brought_up_to_date(report: Report, record: Record) -> Report:
    """The watchdog updates the usage and its line more often than Python updates the report."""
    location, added_bytes = record.grown_at, record.used - report.peak
    if added_bytes < MIB:
        return report._replace(peak=max(report.peak, record.used))
    last = Reading(report.seconds, record.used, location and str(location))
    report = report._replace(peak=record.used, timeline=[*report.timeline, last])
    if not location:
        return report
    lines = {line[:2]: line for line in report.lines}
    line = lines.get(location) or Line(*location, location.text, 0)
    lines[location] = line._replace(bytes=line.bytes + added_bytes)
    return report._replace(location=str(location), lines=compose.largest(lines.values()))
