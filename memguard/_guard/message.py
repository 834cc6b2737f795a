"""The text of a guard's errors and warnings."""

from __future__ import annotations

from collections.abc import Sequence

from memguard._errors import BudgetExceeded
from memguard._guard import callers
from memguard._guard.scope import Scope, Verdict
from memguard._host.limits import OVERRULE_HINT
from memguard._profile import words
from memguard._profile.diagnosis import LARGE_ALLOCATION_FROM_BYTES, RAN_OVER_FROM_BYTES
from memguard._profile.events import Variable
from memguard._profile.report import Report
from memguard._sizes import MIB, format_bytes

STILL_HELD_FROM_BYTES = 32 * MIB


def headline(scope: Scope, verdict: Verdict) -> str:
    used = format_bytes(verdict.used_bytes)
    budget = scope.settings.budget
    limit = f"the budget of {format_bytes(budget.bytes)} ({budget.source})"
    if verdict.reason == "system":
        limit = f"what is free under {verdict.system_source}, before reaching {limit}"
    if verdict.requested_bytes >= LARGE_ALLOCATION_FROM_BYTES:
        requested = format_bytes(verdict.requested_bytes)
        needed_bytes = verdict.used_bytes + verdict.requested_bytes
        is_explained = verdict.reason == "system" or needed_bytes >= scope.settings.threshold_bytes
        untouched = "" if is_explained else " and more allocated but not yet filled"
        return f"asked for {requested} more with {used} in use{untouched}, which is over {limit}"
    if verdict.reason == "system":
        return f"{used} in use, and about to run out of {limit}"
    is_over = verdict.used_bytes > budget.bytes
    return f"{used} in use, {'over' if is_over else 'at'} {limit}"


def stop_error(
    scope: Scope, verdict: Verdict, report: Report, remarks: Sequence[str] = ()
) -> BudgetExceeded:
    peak_bytes = report.peak if scope.is_spilling else report.needed
    if peak_bytes > report.budget:  # a native call went on after the verdict
        verdict = verdict._replace(used_bytes=max(verdict.used_bytes, peak_bytes))
    lines = [headline(scope, verdict), *words.findings(report), *_about_workers(scope), *remarks]
    if callers.untested_versions and verdict.used_bytes > report.budget + RAN_OVER_FROM_BYTES:
        versions = " or ".join(callers.untested_versions)
        lines.append(
            f"memguard is not tested with {versions}, so it lets more of their calls run to the "
            "end. `memguard limits` has the details."
        )
    if report.spilled and not scope.is_spilling:
        held = format_bytes(report.spilled)
        lines.append(f"{held} of it was spilled to disk until the block could be stopped.")
    return _error("\n".join([*lines, *report.advice]), scope, verdict, report)


def still_held(held_bytes: int, variables: list[Variable], report: Report) -> str:
    """What has not gone back to the OS after a stop."""
    start = f"{format_bytes(held_bytes)} is still held"
    holders = [each for each in variables if held_bytes / 5 <= each.bytes <= 2 * held_bytes]
    if holders:
        return f"{start}, by {words.named(holders)}."
    imports = [line for line in report.lines if line.text.startswith(("import ", "from "))]
    if 2 * sum(line.bytes for line in imports) > held_bytes:
        return f"{start}, by the libraries that the block imported."
    library = next((line.library for line in report.lines[:1] if line.library), "a library")
    return f"{start}, but by none of your variables: {library} may be caching it."


def _about_workers(scope: Scope) -> list[str]:
    if scope.stop and scope.stop.ended_workers_bytes and not scope.stop.offloaded:
        held = format_bytes(scope.stop.ended_workers_bytes)
        return [f"Worker processes held {held} and were ended, so their pool must be made anew."]
    added_bytes = scope.usage.others_growth_bytes
    if added_bytes < STILL_HELD_FROM_BYTES:
        return []
    return [f"Child processes that were left running have taken {format_bytes(added_bytes)}."]


def entry_error(scope: Scope, verdict: Verdict, report: Report) -> BudgetExceeded:
    lines = [f"already exceeded on entry: {headline(scope, verdict)}"]
    lines += [f"  variables: {words.named(report.variables)}"] if report.variables else []
    lines.append(
        "A budget covers the whole process. Free some memory, or give one such as '+500MB', "
        "which counts from the present memory usage."
    )
    return _error("\n".join(lines), scope, verdict, report)


def _error(text: str, scope: Scope, verdict: Verdict, report: Report) -> BudgetExceeded:
    is_detected = verdict.reason == "system" or scope.settings.budget.rests_on_limit
    return BudgetExceeded(
        f"{text}\n{OVERRULE_HINT}" if is_detected else text,
        budget=scope.settings.budget.bytes,
        used=verdict.used_bytes,
        requested=verdict.requested_bytes,
        reason=verdict.reason,
        source=scope.settings.budget.source,
        location=report.location,
        report=report,
    )
