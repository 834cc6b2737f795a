"""Which kind of failure a stop was, and the step that fits. With no evidence there is no advice."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from memguard._places import Place
from memguard._profile.remedies import REMEDIES, remedies_for
from memguard._profile.report import Kind, Line, Report
from memguard._profile.source import Sources, Statement, is_one_batch
from memguard._sizes import MIB, format_bytes

_MUCH = 0.4  # of the growth
_SUSPECT_FROM = 0.2
LARGE_REQUEST_FROM_BYTES = 2 * MIB  # a smaller one is just the last of many
_RAN_OVER_FROM_BYTES = 16 * MIB  # a stop between bytecodes comes sooner
_MOST_REMEDIES = 2
_LAZY_CALLS = frozenset({"zeros", "empty", "zeros_like", "empty_like", "recv", "bytes"})


class Evidence(NamedTuple):
    """What is known of a stop, besides its report."""

    line: Line | None = None  # where it came
    is_budget_relative: bool = False  # such as "+500MB", so that what came before took no room
    is_refused: bool = False
    is_killed: bool = False
    is_unhooked: bool = False  # the line grew by an allocator that is not Python's or an array's
    advice: str | None = None  # from an adapter that knows the library


class _Case(NamedTuple):
    report: Report
    evidence: Evidence
    top: Statement  # of the line that holds the most, if that is much
    stop: Statement

    @property
    def growth_bytes(self) -> int:
        return self.report.peak - self.report.baseline

    @property
    def need_bytes(self) -> int:
        return self.growth_bytes + self.report.requested


class _Finding(NamedTuple):
    kind: Kind
    measured: str
    step: str


def diagnosed(report: Report, evidence: Evidence, sources: Sources) -> Report:
    need_bytes = report.peak - report.baseline + report.requested
    suspects = [line for line in report.lines if line.bytes >= _SUSPECT_FROM * need_bytes]
    statements = {
        line: sources.statement(Place(line.file, line.number))
        for line in filter(None, (*suspects, evidence.line))
    }
    top = statements[suspects[0]] if suspects else Statement()
    case = _Case(report, evidence, top, statements[evidence.line] if evidence.line else Statement())
    finding = next(filter(None, (test(case) for test in _TESTS)), None)
    # The stopped line may be only the last straw.
    is_stop_to_blame = _large_request(case) or _native_call(case)
    blamed = [evidence.line, *suspects] if is_stop_to_blame else [*suspects]
    keys = [key for line in blamed if line for key in remedies_for(line, statements[line])]
    remedies = [REMEDIES[key].advice for key in dict.fromkeys(keys)][:_MOST_REMEDIES]
    remedies = [evidence.advice] if evidence.advice else remedies
    if finding is None:
        return dataclasses.replace(report, advice=remedies)
    is_replaced = remedies and finding.kind in ("large_request", "heavy_batch", "native_call")
    first = finding.measured if is_replaced else f"{finding.measured} {finding.step}"
    return dataclasses.replace(report, kind=finding.kind, advice=[first, *remedies])


def _workers(case: _Case) -> _Finding | None:
    if 2 * case.report.workers <= case.need_bytes:
        return None
    return _Finding(
        "workers",
        f"Worker processes took {format_bytes(case.report.workers)}.",
        "Start fewer of them (num_proc, num_workers, max_workers), or give each less at a time.",
    )


def _held_from_before(case: _Case) -> _Finding | None:
    report = case.report
    if case.evidence.is_budget_relative or report.baseline < 1.5 * case.need_bytes:
        return None
    measured = f"{format_bytes(report.baseline)} was held before the block began"
    least_bytes = max(_SUSPECT_FROM * report.baseline, 1.2 * case.growth_bytes)
    if names := [f"`{each.name}`" for each in report.variables if each.bytes >= least_bytes]:
        step = "Delete what is no longer needed first."
        return _Finding("held_from_before", f"{measured}, much of it by {', '.join(names)}.", step)
    step = "Free some first, or give a budget such as '+500MB', which counts from the present use."
    return _Finding("held_from_before", f"{measured}.", step)


def _pile(case: _Case) -> str | None:
    """The name of what results are collected in, or '' if it has none."""
    if case.growth_bytes < _MUCH * case.need_bytes:
        return None
    added_to = case.top.added_to_nearby | case.stop.added_to_nearby
    for each in case.report.variables:
        is_the_growth = _MUCH * case.growth_bytes <= each.bytes <= 1.5 * case.growth_bytes
        if is_the_growth and each.name in added_to and " of " in each.kind:
            return each.name
    if case.top.adds_to and 2 * case.report.requested < case.need_bytes + case.growth_bytes // 4:
        is_repeated = case.top.is_in_loop or "[" not in case.top.text.partition("=")[0]
        return case.top.adds_to if is_repeated else None
    if case.top.collects_over and not is_one_batch(case.top.collects_over):
        return case.top.assigned or ""
    return None


def _piling_up(case: _Case) -> _Finding | None:
    if (name := _pile(case)) is None or is_one_batch(name):
        return None
    return _Finding(
        "piling_up",
        f"Results pile up in {f'`{name}`' if name else 'one collection'}, so smaller batches would "
        "not help.",
        "Write them to disk as they are made, as memguard.map_to_disk does.",
    )


def _heavy_batch(case: _Case) -> _Finding | None:
    is_at_stop = case.stop.is_about_a_batch and _large_request(case)
    if not (case.top.is_about_a_batch or is_at_stop):
        return None
    return _Finding(
        "heavy_batch",
        f"The work on one batch needs {format_bytes(case.need_bytes)} or more.",
        "Use smaller batches: memguard.downsize, memguard.map_batches or `memguard run --downsize` "
        "finds a size that fits.",
    )


def _large_request(case: _Case) -> _Finding | None:
    size_bytes = case.report.requested
    if size_bytes < max(LARGE_REQUEST_FROM_BYTES, case.need_bytes / 4):
        return None
    step = "Make that value in smaller pieces (memguard.downsize finds a size), or keep it on disk."
    is_sized_read = "read" in case.stop.calls and "read()" not in case.stop.text
    if case.evidence.is_refused and (is_sized_read or case.stop.calls & _LAZY_CALLS):
        step += " If most of it would never be touched, use guard(gate=False)."
    return _Finding(
        "large_request", f"One request for {format_bytes(size_bytes)} did not fit.", step
    )


def _native_call(case: _Case) -> _Finding | None:
    report, evidence = case.report, case.evidence
    over_bytes = report.peak - report.budget
    if not evidence.is_killed and over_bytes >= _RAN_OVER_FROM_BYTES:
        return _Finding(
            "native_call",
            f"A native call went {format_bytes(over_bytes)} over before it could be stopped.",
            "Give it less at a time. Under memguard.isolated it is stopped at the budget.",
        )
    is_one_call = case.stop.calls and not (case.stop.is_in_loop or case.stop.collects_over)
    if evidence.line and evidence.is_unhooked and is_one_call and case.top == case.stop:
        measured = f"One native call took {format_bytes(evidence.line.bytes)} and had not finished."
        return _Finding("native_call", measured, "Give it less at a time.")
    return None


# The first that finds something names the failure.
_TESTS: tuple[Callable[[_Case], _Finding | None], ...] = (
    _workers,
    _held_from_before,
    _piling_up,
    _heavy_batch,
    _large_request,
    _native_call,
)
