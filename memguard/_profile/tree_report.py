"""The report of a tree of profiled processes, from each one's history."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from memguard._host.tree import TreeUsage
from memguard._locations import Location, parse_location
from memguard._profile import compose
from memguard._profile.diagnosis import Evidence, diagnosed
from memguard._profile.events import Variable
from memguard._profile.history import History, Moment
from memguard._profile.report import Line, Reading, Report
from memguard._profile.source import Sources

_MOST_OVER_GROWTH = 1.5  # a worker's variable that is larger than this was inherited

_Sized = TypeVar("_Sized", Line, Variable)


class ProcessAtPeak(NamedTuple):
    """One process at the tree's peak."""

    history: History
    moment: Moment
    is_worker: bool


def explained(
    totals: Report, processes: list[ProcessAtPeak], tree: TreeUsage, last_location: Location | None
) -> Report:
    """`totals` with lines, variables and, after a stop, advice."""
    sources = Sources()
    own = [process.moment.own_bytes for process in processes if not process.is_worker]
    report = totals._replace(
        location=str(last_location) if last_location else None,
        lines=compose.within(_summed(map(_lines, processes)), totals.peak),
        variables=_variables(processes, sources),
        workers=max(totals.peak - sum(own), 0) if own and tree.process_count > 1 else 0,
    )
    evidence = Evidence(is_killed=True, tree=tree)
    # The process that has grown the most tells where the peak came.
    if largest := max(processes, key=_growth_bytes, default=None):
        history, moment, is_worker = largest
        is_waiting = not is_worker and 2 * report.workers > report.peak  # for workers with no lines
        report = report._replace(timeline=[_located(each, history) for each in report.timeline])
        if (
            location := (history.latest_location if is_waiting else None)
            or moment.location
            or last_location
        ):
            held_bytes, (allocating_line, allocation_bytes) = (
                moment.bytes_by_line.get(location, 0),
                history.large_allocation,
            )
            is_unfilled = (
                report.stopped and allocating_line == location and allocation_bytes > held_bytes
            )
            text = str(history.in_its_file(location))
            report = report._replace(location=text, requested=allocation_bytes * is_unfilled)
            evidence = evidence._replace(
                line=compose.line_at(location, history, held_bytes),
                is_unhooked=compose.is_unhooked(location, history),
                advice=history.advice.get(location),
            )
    return diagnosed(report, evidence, sources) if report.stopped else report


def _growth_bytes(process: ProcessAtPeak) -> int:
    return sum(size_bytes for line, size_bytes in process.moment.bytes_by_line.items() if line)


def _located(reading: Reading, history: History) -> Reading:
    if not reading.location:
        return reading
    return reading._replace(location=str(history.in_its_file(parse_location(reading.location))))


def _lines(process: ProcessAtPeak) -> list[Line]:
    lines = compose.lines_of(process.moment, process.history)
    return [line._replace(workers=int(process.is_worker)) for line in lines]


def _variables(processes: list[ProcessAtPeak], sources: Sources) -> list[Variable]:
    """The main process comes first."""
    groups: list[list[Variable]] = []
    for history, moment, is_worker in processes:
        later = history.variables
        if is_worker:  # a fork also has its parent's variables, which it did not make
            inherited = {each.name for group in groups[:1] for each in group if not each.workers}
            most_bytes = _MOST_OVER_GROWTH * sum(moment.bytes_by_line.values())
            at_peak, later = (
                tuple(v for v in found if v.name not in inherited and v.bytes <= most_bytes)
                for found in (moment.variables, later)
            )
            moment = moment._replace(variables=at_peak)
        named = compose.variables_of(moment, later, history, sources)
        groups.append([each._replace(workers=int(is_worker)) for each in named])
    return _summed(groups)


def _summed(groups: Iterable[list[_Sized]]) -> list[_Sized]:
    """Merges the entries that several workers have for the same line or name."""
    sums: dict[object, _Sized] = {}
    for each in (each for group in groups for each in group):
        key = (each[:2] if isinstance(each, Line) else each[0], bool(each.workers))
        if old := sums.get(key):
            each = old._replace(bytes=old.bytes + each.bytes, workers=old.workers + each.workers)
        sums[key] = each
    return compose.largest(sums.values())
