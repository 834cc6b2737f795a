"""What spilling changes in a report."""

from __future__ import annotations

from memguard._locations import Location
from memguard._profile.report import Report
from memguard._spill.budget import Spilled
from memguard._spill.library import Failure, why_missing
from memguard._spill.messages import why_stopped


def with_spilling(
    report: Report, spilled: Spilled, peak_bytes: int, running_at: Location | None = None
) -> Report:
    """`report` covers the job's memory both in RAM and on disk. `peak_bytes` is the peak in RAM."""
    if spilled.peak_disk_bytes:
        report = report._replace(
            peak=peak_bytes,
            needed=max(report.peak, spilled.peak_need_bytes),
            spilled=spilled.peak_disk_bytes,
            spill_seconds=min(spilled.lost_s, report.seconds),
        )
    if report.stopped and spilled.failure:
        report = report._replace(advice=[why_stopped(spilled, report.suggested_limit)])
    if report.stopped and spilled.failure is Failure.THRASHING and running_at:
        report = report._replace(location=str(running_at))  # which need not have grown at all
    return report


def with_spill_step(report: Report, how: str) -> Report:
    """Adds the advice to spill, after a stop without it. `how` is the option, such as "--spill"."""
    if not report.stopped or why_missing():
        return report
    start = "Or, to" if len(report.advice) > 1 else "To"
    step = f"{start} finish without editing the job by moving memory to disk, add {how}"
    return report._replace(advice=[*report.advice, step])
