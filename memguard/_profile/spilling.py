"""What spilling changes in a report."""

from __future__ import annotations

from memguard._profile.report import Report
from memguard._spill.budget import Spilled
from memguard._spill.words import why_stopped


def with_spilling(report: Report, spilled: Spilled, peak_bytes: int) -> Report:
    """`report` is of the job's memory in RAM and on disk alike. `peak_bytes` was in RAM."""
    if spilled.peak_disk_bytes:
        report = report._replace(
            peak=peak_bytes,
            needed=max(report.peak, spilled.peak_need_bytes),
            spilled=spilled.peak_disk_bytes,
            spill_seconds=min(spilled.lost_s, report.seconds),
        )
    if report.stopped and spilled.failure:
        report = report._replace(advice=[why_stopped(spilled, report.suggested_limit)])
    return report
