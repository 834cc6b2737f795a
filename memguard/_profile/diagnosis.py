"""Diagnoses a stop from what was measured, and gives the fix that follows from it.

Advice is one statement of the cause, and then any steps. An entry that starts with two spaces is
code. Names in the user's code decide nothing. tests/profile/test_advice.py follows each step to the
letter.
"""

from collections.abc import Callable
from typing import NamedTuple

from memguard._host.tree import TreeUsage
from memguard._locations import Location
from memguard._profile.events import Variable
from memguard._profile.report import Kind, Line, Report
from memguard._profile.sizing import CACHE_TYPE, OF_SLICES, RARELY_HIT, WITH_GRAPHS
from memguard._profile.source import Sources, Statement
from memguard._sizes import MIB, format_bytes

LARGE_ALLOCATION_FROM_BYTES = 2 * MIB  # a smaller one is just the last of many
RAN_OVER_FROM_BYTES = 16 * MIB  # a stop between bytecodes comes sooner
_MUCH = 0.25  # of the growth plus the failed allocation
_MOST_OVER_GROWTH = 1.5  # a larger variable is from before, or was sized badly


class Evidence(NamedTuple):
    """What is known of a stop, besides its report."""

    line: Line | None = None  # where the stop came
    is_budget_relative: bool = False  # such as "+500MB", so that earlier usage does not count
    is_killed: bool = False
    is_unhooked: bool = False  # the line grew by an allocator that is not Python's or an array's
    advice: str | None = None  # from code that knows the library, with a line for each entry
    offloaded: str | None = None  # the work that a child of memguard's was doing
    tree: TreeUsage | None = None  # at the peak
    grown_bytes: int = 0  # more than the peak shows, if the block began by freeing older memory


class _Case(NamedTuple):
    report: Report
    evidence: Evidence
    top: Line | None  # the line that holds the most
    top_statement: Statement
    stop_statement: Statement

    @property
    def growth_bytes(self) -> int:
        return max(self.report.peak - self.report.baseline, self.evidence.grown_bytes)

    @property
    def need_bytes(self) -> int:
        return self.growth_bytes + self.report.requested

    @property
    def grown(self) -> list[Variable]:
        """The variables that the growth can be in."""
        most_bytes = _MOST_OVER_GROWTH * self.growth_bytes
        return [each for each in self.report.variables if each.bytes <= most_bytes]

    @property
    def main_variable(self) -> Variable | None:
        """The variable with most of the growth, unless the stopped line was about to replace it."""
        least_bytes = max(self.growth_bytes / 2, _MUCH * self.need_bytes)
        found = (each for each in self.grown if each.bytes >= least_bytes)
        return next((each for each in found if each.name != self.stop_statement.assigned), None)

    @property
    def is_by_library_calls(self) -> bool:
        """Whether the growth came from library calls that have returned, and not a running one."""
        is_repeated = self.top_statement.is_in_loop and not self.top_statement.has_comprehension
        is_most = self.top and self.top.library and 2 * self.top.bytes >= self.need_bytes
        # If so, the line rebuilds a large value each time, and the new one has no name yet.
        made = (each for each in self.grown if each.name == self.top_statement.assigned)
        is_remade = any(each.bytes >= _MUCH * self.need_bytes for each in made)
        return bool(is_repeated and is_most and not is_remade)


class _Finding(NamedTuple):
    kind: Kind | None
    cause: str
    step: str = ""


def diagnosed(report: Report, evidence: Evidence, sources: Sources) -> Report:
    top = report.lines[0] if report.lines else None
    statements = [
        sources.statement(Location(line.file, line.number)) if line else Statement()
        for line in (top, evidence.line)
    ]
    case = _Case(report, evidence, top, *statements)
    unknown = _Finding(None, "memguard could not tell what holds the memory.")
    kind, cause, step = next(filter(None, (check(case) for check in _CHECKS)), unknown)
    return report._replace(kind=kind, advice=[cause, *(evidence.advice or step).splitlines()])


def _named(variable: Variable) -> str:
    return f"`{variable.name}` ({variable.kind.partition(', ')[0]})"


def _is_collection(variable: Variable) -> bool:
    return " of " in variable.kind.partition(", ")[0]


def _offloaded(case: _Case) -> _Finding | None:
    if not case.evidence.offloaded or 2 * case.report.workers < case.growth_bytes:
        return None
    size = format_bytes(case.report.workers)
    cause = f"One native call took {size} for {case.evidence.offloaded}, and had not ended."
    return _Finding("native_call", cause)


def _copied_pages(case: _Case) -> _Finding | None:
    copied_bytes = case.evidence.tree.copied_bytes if case.evidence.tree else 0
    if copied_bytes < max(_MUCH * case.need_bytes, case.report.workers / 2):
        return None
    cause = (
        f"Forked workers hold {format_bytes(copied_bytes)} of copies of their parent's memory. "
        "Even reading a Python object copies its page, because its reference count changes."
    )
    read = (each for each in case.report.variables if 16 * each.bytes >= copied_bytes)
    example = "".join([f", such as `{each.name}`," for each in read if not each.workers][:1])
    step = f"Keep what they only read{example} in NumPy or Arrow arrays, not in lists or dicts."
    return _Finding("copied_pages", cause, step)


def _workers(case: _Case) -> _Finding | None:
    tree, size = case.evidence.tree, format_bytes(case.report.workers)
    if 2 * case.report.workers <= case.need_bytes or (tree and tree.process_count < 2):
        return None
    if not tree or tree.sibling_count < 2:
        return _Finding("workers", f"Child processes took {size}.")
    cause = f"{tree.sibling_count} child processes running in parallel took {size}."
    step = (
        "If they are a pool's workers, start fewer. This changes the result if it depends on the "
        "number of workers, as it does with one random seed per worker."
    )
    return _Finding("workers", cause, step)


def _held_from_before(case: _Case) -> _Finding | None:
    report = case.report
    if case.evidence.is_budget_relative or report.baseline < 1.5 * case.need_bytes:
        return None
    cause = f"{format_bytes(report.baseline)} was in use before the block began."
    least_bytes = max(report.baseline / 5, 1.2 * case.growth_bytes)
    old = [each for each in report.variables if each.bytes >= least_bytes]
    held = "".join(f" `{each.name}` holds {format_bytes(each.bytes)}." for each in old)
    step = f"If it is no longer needed, free it first: del {old[0].name}" if old else ""
    return _Finding("held_from_before", cause + held, step)


def _held_by_a_variable(case: _Case) -> _Finding | None:
    if (main_variable := case.main_variable) is None:
        return None
    holds = f"{_named(main_variable)} holds {format_bytes(main_variable.bytes)}"
    if OF_SLICES in main_variable.kind:
        cause = f"{holds}, in slices that keep the whole of their arrays alive."
        step = "Copy each slice that you keep: .copy() in NumPy and pandas, .clone() in torch."
        return _Finding("pinned_by_slices", cause, step)
    if main_variable.kind.startswith(CACHE_TYPE):
        cause = f"The cache of `{main_variable.name}` holds {format_bytes(main_variable.bytes)}."
        # Never for a cache that is hit often: a memoized recursion would then take forever.
        step = "It is rarely hit, so limit its size: functools.lru_cache(maxsize=32)."
        return _Finding("piling_up", cause, step * (RARELY_HIT in main_variable.kind))
    if _is_collection(main_variable):
        return _Finding("piling_up", f"{holds}.")
    if case.top and case.is_by_library_calls:
        return _Finding("library", f"{holds}. {_taken_in_calls(case.top)}.")
    return _large_allocation(case) or _unnamed(case) or _Finding("piling_up", f"{holds}.")


def _taken_in_calls(line: Line) -> str:
    size = format_bytes(line.bytes)
    return f"The calls to {line.library} on line {line.number} took {size} and did not free it"


def _autograd(case: _Case) -> _Finding | None:
    kept = next((each for each in case.report.variables if WITH_GRAPHS in each.kind), None)
    if kept is None or not case.top_statement.is_in_loop or _large_allocation(case):
        return None
    cause = f"The tensors in {_named(kept)} keep their autograd graphs alive."
    step = "If you do not need their gradients, store .item() of a scalar, or else .tolist()."
    return _Finding("autograd", cause, step)


def _large_allocation(case: _Case) -> _Finding | None:
    size_bytes = case.report.requested
    if size_bytes < max(LARGE_ALLOCATION_FROM_BYTES, _MUCH * case.need_bytes):
        return None
    ending = ", and was stopped while being filled." if case.evidence.is_killed else "."
    cause = f"A single allocation of {format_bytes(size_bytes)} did not fit{ending}"
    return _Finding("large_request", cause)


def _native_call(case: _Case) -> _Finding | None:
    evidence, stop = case.evidence, case.stop_statement
    over_bytes = case.report.peak - case.report.budget
    if not evidence.is_killed and over_bytes >= RAN_OVER_FROM_BYTES:
        cause = f"A native call went {format_bytes(over_bytes)} over the budget before it returned."
        return _Finding("native_call", cause)
    is_once = not (stop.is_in_loop or stop.has_comprehension)
    is_much = evidence.line and evidence.line.bytes >= _MUCH * case.need_bytes
    if evidence.line and evidence.is_unhooked and is_once and is_much:
        cause = f"Native code took {format_bytes(evidence.line.bytes)} on that line."
        return _Finding("native_call", cause)
    return None


def _unnamed(case: _Case) -> _Finding | None:
    size_bytes = sum(line.bytes for line in case.report.lines)
    size_bytes -= sum(each.bytes for each in case.grown)
    if case.top is None or size_bytes < _MUCH * case.need_bytes:
        return None
    unseen = f"About {format_bytes(size_bytes)} is not in any variable that memguard saw"
    if case.is_by_library_calls:
        where = "in the library, its allocator, or objects that memguard cannot inspect"
        return _Finding("library", f"{unseen}. {_taken_in_calls(case.top)}. It is {where}.")
    where = "a value that is still being built (such as a list), a library, or the allocator"
    return _Finding("piling_up", f"{unseen}. It is in {where}.")


def _several_variables(case: _Case) -> _Finding | None:
    size_bytes = sum(each.bytes for each in case.grown)
    if 2 * size_bytes < case.need_bytes:
        return None
    names = ", ".join(f"`{each.name}`" for each in case.grown if 10 * each.bytes >= size_bytes)
    return _Finding("piling_up", f"Your variables hold {format_bytes(size_bytes)}: {names}.")


# The first check with a finding names the kind of failure.
_CHECKS: tuple[Callable[[_Case], _Finding | None], ...] = (
    _offloaded,
    _copied_pages,
    _workers,
    _held_from_before,
    _held_by_a_variable,
    _autograd,
    _large_allocation,
    _native_call,
    _unnamed,
    _several_variables,
)
