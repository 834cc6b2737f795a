"""The modes of `%%memguard` that run the cell's statements themselves.

Each gives the plain cell's result, or raises a `UsageError`.
"""

from __future__ import annotations
import __future__

import ast
import functools
import inspect
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

from IPython.core.error import UsageError

from memguard._errors import BudgetExceeded, InputError
from memguard._forecast.estimate import estimate
from memguard._host.scratch import scratch_folder
from memguard._isolate.function import call_in_child
from memguard._notebook import child, edits, retained, rewriting, variables
from memguard._notebook.cell_code import CellCode
from memguard._notebook.figures import Figures
from memguard._notebook.job import Job
from memguard._notebook.outputs import Receiver
from memguard._notebook.sizes import CellRetries
from memguard._notebook.trial import run_as_trial
from memguard._process import transfer
from memguard._resize.attempts import AttemptLoop, call_isolated, fixed_budget
from memguard._resize.names import names_read, names_set
from memguard._resize.side_effects import Inputs
from memguard._spill.folder import Spill

_SETS_UNWRITTEN_NAMES = re.compile(r"import\s*\*|\b(exec|globals|locals|vars)\b")
_NAN_BY_IDENTITY = re.compile(r"\bis\s+(not\s+)?(np|numpy|math)\.(nan|NaN)\b")


def cell_code(shell: Any, line: str, cell: str) -> CellCode:
    body = cell.lstrip("\n")  # IPython would drop blank lines, and so change the line numbers
    source = rewriting.marker(line) + "\n" * (len(cell) - len(body)) + shell.transform_cell(body)
    is_counted = shell.history_manager.input_hist_raw[shell.execution_count :]
    filename = shell.compile.cache(source, shell.execution_count - (not is_counted))
    flags = compile(source, filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, True).co_flags
    if flags & inspect.CO_COROUTINE:
        raise UsageError("top-level await works only in a plain %%memguard cell")
    future_flags = (flags | shell.compile.flags) & __future__.annotations.compiler_flag
    return CellCode(source, filename, future_flags, shell.ast_node_interactivity)


def run_isolated(
    shell: Any,
    code: CellCode,
    keep: Sequence[str],
    sizes: Sequence[str],
    budget: str | None,
    *,
    check: bool,
    spill: Spill,
) -> None:
    set_after = {name: _set_after(name, shell, code, is_size=True) for name in sizes}
    with scratch_folder() as folder:
        job = Job(shell, code, folder)
        job.send(is_trial=False, also=[name for name in sizes if not set_after[name]])
        _check_kept([name for name in keep if name not in sizes], code, job)
        if found := _NAN_BY_IDENTITY.search("".join([code.source, *job.sources])):
            raise UsageError(f"`{found[0]}` fails for a NaN copied to a child: use pandas.isna")
        receiver = Receiver(shell, os.path.join(folder, child.OUTPUTS_FILE))
        cell, kept = job.cell, [*keep, *sizes]
        with closing(receiver), _refusals(job):
            try:
                if sizes:
                    retries = CellRetries(set_after, os.path.join(folder, "sizes"))
                    build = child.attempt_of(cell, retries.overrides, kept)
                    inputs = functools.partial(Inputs, lambda: shell.user_ns, code.statements())
                    call_isolated(build, retries, budget, inputs, check=check, sinks=receiver.sinks)
                else:
                    call_in_child(
                        *(cell.run_and_reply, ({}, kept), {}, budget, "cell", receiver.sinks),
                        spill=spill,
                        spill_option="--spill to the %%memguard line",
                    )
            finally:
                returned = job.receive(receiver)
    if missing := [name for name in keep if name not in returned and name not in job.names_read]:
        raise UsageError(f"--keep {missing[0]}: the cell set no variable of that name")


def _check_kept(keep: Sequence[str], code: CellCode, job: Job) -> None:
    """Fails before the work starts if a name in --keep is certain to be a mistake."""
    text = "".join([code.source.partition("\n")[2], *job.sources])
    words = set(re.findall(r"\w+", text))
    if not _SETS_UNWRITTEN_NAMES.search(text):
        for name in (name for name in keep if name not in words):
            raise UsageError(f"--keep {name}: this cell sets no variable of that name")


@contextmanager
def _refusals(job: Job) -> Iterator[None]:
    unchanged = "No variable of the notebook has changed"
    try:
        yield
    except edits.CannotRepeat as error:
        name, why = job.name_of(error.args[0]), error.args[1]
        raise UsageError(
            f"the cell changed `{name}` {why}. {unchanged}. Create it in this cell"
        ) from None
    except variables.CannotCopy as error:
        name, why = error.args
        raise UsageError(f"`{name}` cannot be brought back ({why}). {unchanged}") from None
    except child.Refusal as error:
        raise UsageError(str(error)) from None


def run_downsized(
    shell: Any, code: CellCode, sizes: Sequence[str], budget: str | None, *, check: bool
) -> None:
    namespace = shell.user_ns
    set_after = {name: _set_after(name, shell, code, is_size=True) for name in sizes}
    with scratch_folder() as folder:
        retries = CellRetries(set_after, os.path.join(folder, "sizes"))
        inputs = _CellInputs(shell, code, [n for n in sizes if not set_after[n]], check=check)
        try:
            for attempt in AttemptLoop(
                retries, fixed_budget(budget), lambda _: inputs, check=check
            ):
                with attempt, Figures(shell):
                    code.run(namespace, retries.overrides(attempt.sizes))
        except BudgetExceeded:
            namespace.update(retries.known)
            raise


class _CellInputs(Inputs):
    """Also restores the cell's namespace, except where that would keep a large value alive."""

    def __init__(self, shell: Any, code: CellCode, sizes: Sequence[str], *, check: bool) -> None:
        self._shell, self._is_checked = shell, check
        self._saved: dict[str, object] = {name: shell.user_ns[name] for name in sizes}
        self._ids = {name: id(value) for name, value in shell.user_ns.items()}
        super().__init__(lambda: {**shell.user_ns, **self._saved}, code.statements())
        if check:
            read = {name: shell.user_ns[name] for name in self.names if name in shell.user_ns}
            self._saved.update(retained.small(read))

    def _fingerprints(self) -> dict[str, int]:
        return super()._fingerprints() if self._is_checked else dict.fromkeys(self._reached(), 0)

    def rewind(self) -> str | None:
        if (change := super().rewind()) and self._is_checked:
            return change
        namespace, own = self._shell.user_ns, self._shell.user_ns_hidden
        for name in namespace.keys() - self.names - own.keys():
            if self._ids.get(name) != id(namespace[name]):  # the next attempt sets it again
                del namespace[name]
        namespace.update(self._saved)
        return None


def run_estimate(
    shell: Any, code: CellCode, name: str, budget: str | None, options: Mapping[str, Any]
) -> Any:
    """`name` is a variable, or else the path by which the cell opens its input."""
    is_variable = name in shell.user_ns or any(name in names_set(s) for s in code.statements())
    count = _set_after(name, shell, code, is_size=False) if is_variable else 0
    with scratch_folder() as folder, _refusals(job := Job(shell, code, folder)):
        job.send(is_trial=True, but=[] if count else [name])
        try:
            data = _data(name, count, shell, code, job, options) if is_variable else _path(name)
            text = "".join([code.source.partition("\n")[2], *job.sources])
            is_used = len(re.findall(rf"\b{re.escape(name)}\b", text)) > bool(count)
            if not is_used and not isinstance(data, (str, os.PathLike)):
                raise UsageError(
                    f"the cell does not use {name!r}: give --estimate the variable or file that "
                    "the cell reads its input from"
                )
            return estimate(child.trial_of(job.cell, name, count), data, budget=budget, **options)
        except InputError as error:
            if isinstance(error.__cause__, transfer.ChildTraceback):
                raise
            raise UsageError(str(error)) from None


def _data(
    name: str, count: int, shell: Any, code: CellCode, job: Job, options: Mapping[str, Any]
) -> object:
    """The variable's value after the cell's first statements, which must not change the kernel."""
    if not count:
        return shell.user_ns[name]
    match code.statements()[count - 1]:
        case ast.Assign([ast.Name()], value) | ast.AnnAssign(ast.Name(), _, ast.expr() as value):
            if not names_read(value):
                return eval(compile(ast.Expression(value), code.filename, "eval"), {})
    save = functools.partial(job.cell.save_value, name, count)
    with run_as_trial(save, options) as path:
        return job.load_value(path)


def _path(text: str) -> str:
    path = os.path.expanduser(text.strip("'\""))
    if not os.path.exists(path):
        raise UsageError(f"there is no variable {text!r}, and no such file: name the cell's input")
    return path


def _set_after(name: str, shell: Any, code: CellCode, *, is_size: bool) -> int:
    count = code.set_after(name, is_size=is_size)
    if count is None:
        raise UsageError(
            f"the cell sets {name!r} where it is already in use: set it once beforehand, at the "
            "top level of this cell or in an earlier cell"
        )
    if not count and name not in shell.user_ns:
        raise UsageError(f"there is no variable {name!r}: set it first, in this cell or another")
    return count
