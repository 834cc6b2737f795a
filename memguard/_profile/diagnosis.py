"""Which kind of failure a stop was, and the step that fits. With no evidence there is no advice."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from memguard._places import Place
from memguard._profile.notes import Variable
from memguard._profile.remedies import PILE_REMEDIES, REMEDIES, remedies_for
from memguard._profile.report import Kind, Line, Report
from memguard._profile.source import Sources
from memguard._profile.statement import Statement
from memguard._sizes import MIB, format_bytes

_MUCH = 0.4  # of the growth
_SUSPECT_FROM = 0.2  # of the need: a line that holds this much is searched for known calls
LARGE_REQUEST_FROM_BYTES = 2 * MIB  # a smaller one is just the last of many
_RAN_OVER_FROM_BYTES = 16 * MIB  # a stop between bytecodes comes sooner
_MOST_REMEDIES = 2
_ONE_BATCH = r"(?i)(range\()?\w*(batch|chunk)(_?size)?\b(\[.*\])?\)?"
_CACHE_TYPE = "_lru_cache_wrapper"
_UPPER_BOUND = r"\b(max_rows|buffering|bufsize|buffer_size)=|\bcopyfileobj\("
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
        return report._replace(advice=remedies)
    is_replaced = remedies and finding.kind in ("large_request", "heavy_batch", "native_call")
    first = finding.measured if is_replaced else f"{finding.measured} {finding.step}"
    return report._replace(kind=finding.kind, advice=[first, *remedies])


def _workers(case: _Case) -> _Finding | None:
    if 2 * case.report.workers <= case.need_bytes:
        return None
    return _Finding(
        "workers",
        f"Worker processes took {format_bytes(case.report.workers)}.",
        "Start fewer of them (num_proc, num_workers, max_workers, n_jobs), or give each "
        "less at a time.",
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


def _is_one_batch(expression: str) -> bool:
    """`batch` and `range(batch_size)` are, and `batches` is not."""
    return bool(re.fullmatch(_ONE_BATCH, expression))


def _pile(case: _Case) -> Variable | None:
    """What results are collected in. Its name is '' if it has none."""
    if case.growth_bytes < _MUCH * case.need_bytes:
        return None
    top, added_to = case.top, case.top.added_to_in_source | case.stop.added_to_in_source
    for each in case.report.variables:
        is_the_growth = _MUCH * case.growth_bytes <= each.bytes <= 1.5 * case.growth_bytes
        can_grow = " of " in each.kind or _type_of(each) in PILE_REMEDIES
        if is_the_growth and can_grow and (each.name in added_to or _type_of(each) == _CACHE_TYPE):
            return each
    # A request as large as all that came before is one value, not the next of many.
    if top.adds_to and case.report.requested < 1.25 * case.growth_bytes:
        is_repeated = top.is_in_loop or "[" not in top.text.partition("=")[0]
        return Variable(top.adds_to, 0) if is_repeated else None
    if top.collects_over and not _is_one_batch(top.collects_over):
        return Variable(top.assigned or "", 0)
    return None


def _type_of(variable: Variable) -> str:
    return variable.kind.partition(" ")[0].rstrip(",")


def _piling_up(case: _Case) -> _Finding | None:
    if (pile := _pile(case)) is None or _is_one_batch(pile.name):
        return None
    name = f"`{pile.name}`" if pile.name else "one collection"
    return _Finding(
        "piling_up",
        f"Results pile up in {name}, so smaller batches would not help.",
        PILE_REMEDIES.get(_type_of(pile), PILE_REMEDIES["list"]),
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
    is_upper_bound = is_sized_read or re.search(_UPPER_BOUND, case.stop.text)
    if case.evidence.is_refused and (is_upper_bound or case.stop.calls & _LAZY_CALLS):
        step += " If most of it would never be touched, use guard(gate=False)."
    ending = ", and was stopped as it was being filled." if case.evidence.is_killed else "."
    measured = f"One request for {format_bytes(size_bytes)} did not fit{ending}"
    return _Finding("large_request", measured, step)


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
