"""The forms of `%%memguard` that run the cell in their own way."""

from __future__ import annotations

import ast
import inspect
import os
from collections.abc import Sequence
from typing import Any

from IPython.core.error import UsageError

from memguard._errors import BudgetExceeded, InputError
from memguard._forecast.estimate import estimate
from memguard._isolate.function import isolated
from memguard._notebook.cell_code import CellCode
from memguard._resize.attempts import attempts, downsize


def cell_code(shell: Any, cell: str, *, leaves_kernel: bool) -> CellCode:
    body = cell.lstrip("\n")
    # IPython drops leading blank lines, and the magic's own line comes first.
    source = "\n" * (1 + len(cell) - len(body)) + shell.transform_cell(body)
    is_counted = shell.history_manager.input_hist_raw[shell.execution_count :]
    code = CellCode(source, shell.compile.cache(source, shell.execution_count - (not is_counted)))
    compiled = compile(source, code.filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if compiled.co_flags & inspect.CO_COROUTINE:
        raise UsageError("top-level await works only in a plain %%memguard cell")
    if leaves_kernel and "get_ipython" in code.inputs():
        raise UsageError("magics and ! commands cannot run in a child: move them to another cell")
    return code


def run_isolated(
    shell: Any, code: CellCode, keep: Sequence[str], sizes: Sequence[str], budget: str | None
) -> Any:
    if unset := [name for name in keep if name not in sizes and not code.may_set(name)]:
        raise UsageError(f"--keep {unset[0]}: this cell sets no variable of that name")
    first = {name: _value_of(name, shell, code) for name in sizes}
    variables = _variables(shell, code)

    def cell(**chosen: int) -> Any:
        return code.run_apart({**variables, **chosen}, keep)

    if first:
        result = downsize(cell, _checked(first), budget=budget, isolate=True)
        (value, kept), chosen = result.value, result.sizes
    else:
        (value, kept), chosen = isolated(cell, budget=budget), {}
    shell.user_ns.update(chosen, **kept)
    return value


def run_downsized(shell: Any, code: CellCode, sizes: Sequence[str], budget: str | None) -> Any:
    namespace = shell.user_ns
    first = _checked({name: _value_of(name, shell, code) for name in sizes})
    names_before = {*namespace, *first}
    values: list[Any] = []
    try:
        for attempt in attempts(first, budget=budget):
            for name in set(namespace) - names_before:  # what the failed attempt had made so far
                del namespace[name]
            namespace.update(attempt.sizes)
            values.clear()
            with attempt:
                values.append(code.run(namespace))
    except BudgetExceeded:
        namespace.update(first)
        raise
    return values[0]


def run_estimate(shell: Any, code: CellCode, name: str, budget: str | None) -> Any:
    """`name` is a variable, or else the path by which the cell opens its input."""
    try:
        data = code.override(name, shell.user_ns)
    except KeyError:
        data = os.path.expanduser(name.strip("'\""))
        if not os.path.exists(data):
            raise UsageError(
                f"there is no variable {name!r}, and no such file: name the cell's input"
            ) from None
    if name not in code.inputs() and not isinstance(data, (str, os.PathLike)):
        raise UsageError(f"the cell does not use {name!r}: it must read its input through that")
    variables = {key: value for key, value in _variables(shell, code).items() if key != name}

    def cell(sample: object) -> None:
        code.run_apart({**variables, name: sample}, ())

    cell.__name__ = "this cell"
    try:
        return estimate(cell, data, budget=budget)
    except InputError as error:
        raise UsageError(str(error)) from None


def _variables(shell: Any, code: CellCode) -> dict[str, Any]:
    return {name: shell.user_ns[name] for name in code.inputs() if name in shell.user_ns}


def _value_of(name: str, shell: Any, code: CellCode) -> Any:
    try:
        return code.override(name, shell.user_ns)
    except KeyError:
        raise UsageError(
            f"there is no variable {name!r}: set it first, in this cell or another"
        ) from None


def _checked(sizes: dict[str, Any]) -> dict[str, Any]:
    try:
        attempts(sizes)
    except ValueError as error:
        raise UsageError(str(error)) from None
    return sizes
