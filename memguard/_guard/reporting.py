"""Makes a guard's report: while it runs, when it has ended or was stopped, and for its record."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from types import FrameType

from memguard._guard.scope import Scope, Settings, Verdict
from memguard._guard.usage import Usage
from memguard._host.declared import slurm_kills_by_rss
from memguard._profile import compose, snapshots
from memguard._profile.diagnosis import LARGE_ALLOCATION_FROM_BYTES, Evidence, diagnosed
from memguard._profile.events import Variable
from memguard._profile.frames import Location
from memguard._profile.history import History, Moment
from memguard._profile.report import Reading, Report
from memguard._profile.source import Sources
from memguard._profile.spilling import with_spilling
from memguard._sizes import MIB
from memguard._spill.library import Failure

_RAN_OVER_FROM_BYTES = 8 * MIB


def variables_in(
    frames: Iterable[FrameType], *others: Mapping[str, object], is_quick: bool = False
) -> list[Variable]:
    """`frames` are this thread's or have ended, and come innermost first."""
    found = snapshots.largest([*snapshots.namespaces(frames), *others], is_quick=is_quick)
    return [Variable(*each) for each in found]


def at_peak(settings: Settings, usage: Usage) -> Report:
    history = usage.event_log.history()
    history.drop_unnamed_lines()
    report = _report(settings, usage, history, history.peak, usage.needed_bytes, Sources())
    return with_spilling(report, usage.spilled, usage.peak_bytes)


def at_present(settings: Settings, usage: Usage) -> Report:
    """For the poller, which has no time to parse the user's files."""
    history = usage.event_log.compact()
    return _report(settings, usage, history, history.now(), usage.latest.used_bytes, None)


def at_stop(scope: Scope, verdict: Verdict, raised_at: Location | None) -> Report:
    usage, history, sources = scope.usage, scope.usage.event_log.history(), Sources()
    history.left_since_snapshot.clear()  # the stopped frames were sized
    report = _report(scope.settings, usage, history, history.peak, usage.needed_bytes, sources)
    location = _responsible_line(report, history, verdict, raised_at) or scope.owner.location
    budget = scope.settings.budget
    is_large = verdict.requested_bytes >= LARGE_ALLOCATION_FROM_BYTES
    report = report._replace(
        location=str(location) if location else None,
        stopped=True,
        requested=verdict.requested_bytes * is_large,
    )
    evidence = Evidence(
        line=location
        and compose.line_at(location, history, history.peak.bytes_by_line.get(location, 0)),
        is_budget_relative=budget.source.startswith("+") and not budget.is_detected,
        advice=scope.stop.advice if scope.stop else None,
        offloaded=scope.stop.offloaded if scope.stop else None,
        tree=usage.at_peak,
        grown_bytes=sum(history.peak.bytes_by_line.values()),
    )
    spilled = usage.spilled
    if not scope.is_spilling:
        spilled = spilled._replace(failure=Failure.NONE)
    elif verdict.is_refused and not spilled.failure:
        spilled = spilled._replace(failure=Failure.DISK_FULL)
    report = diagnosed(report, evidence, sources)
    return with_spilling(report, spilled, usage.peak_bytes, verdict.location)


def _responsible_line(
    report: Report, history: History, verdict: Verdict, raised_at: Location | None
) -> Location | None:
    """A trip may be raised well after the line that caused it, as at the end of a `with`."""
    if verdict.requested_bytes >= LARGE_ALLOCATION_FROM_BYTES:
        asker, size_bytes = history.large_allocation
        return (
            (asker if size_bytes == verdict.requested_bytes else None)
            or raised_at
            or verdict.location
        )
    if sum(line.bytes for line in report.lines) <= report.workers:
        return verdict.location or raised_at
    has_run_over = report.peak > report.budget + _RAN_OVER_FROM_BYTES
    return (history.crossed_at if has_run_over else None) or history.peak.location


def _report(
    settings: Settings,
    usage: Usage,
    history: History,
    moment: Moment,
    used_bytes: int,
    sources: Sources | None,
) -> Report:
    baseline_bytes = usage.at_entry.used_bytes
    timeline = compose.readings(history.timeline, history.labels)
    timeline.append(Reading(round(usage.seconds, 4), usage.latest.used_bytes, None))
    return Report(
        peak=used_bytes,
        location=str(moment.location) if moment.location else None,
        lines=compose.within(compose.lines_of(moment, history), used_bytes - baseline_bytes),
        variables=compose.variables_of(moment, usage.event_log.last_variables, history, sources),
        baseline=baseline_bytes,
        workers=max(moment.others_bytes - usage.at_entry.others_bytes, 0),
        budget=settings.budget.bytes,
        seconds=usage.seconds,
        timeline=[each._replace(bytes=min(each.bytes, usage.needed_bytes)) for each in timeline],
        slurm_peak=usage.peak_rss_bytes * slurm_kills_by_rss(os.environ),
    )
