"""Tracebacks as the user would see them without memguard, also of an error in a child process."""

from __future__ import annotations

import ast
import inspect
import itertools
import logging
import sys
from collections.abc import Iterable, Iterator
from types import FunctionType, TracebackType
from typing import Any, NamedTuple

from memguard._profile.origins import is_ours, is_standard, is_users


class Frame(NamedTuple):
    """One entry of a traceback, in a form that can be pickled."""

    file: str
    names: dict[str, Any]  # the code's co_name and co_qualname
    first_line: int
    parameters: tuple[str, ...]
    span: tuple[int, int, int, int]  # first and last line, first and last column


def entries(trace: TracebackType | None) -> Iterator[TracebackType]:
    while trace:
        yield trace
        trace = trace.tb_next


def file_of(entry: TracebackType) -> str:
    return entry.tb_frame.f_code.co_filename


def joined(kept: Iterable[TracebackType]) -> TracebackType | None:
    trace = None
    for entry in reversed(list(kept)):
        trace = TracebackType(trace, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return trace


def without_ours(trace: TracebackType | None, *, is_expected: bool) -> list[TracebackType]:
    """Leaves out memguard's frames, and those of the standard library that it has called.

    For an expected error, such as Ctrl-C, it leaves out any library that memguard has called. An
    unexpected error that memguard itself raised may be a bug, so all of its frames stay.
    """
    found = list(entries(trace))
    is_verbose = logging.getLogger("memguard").level == logging.DEBUG
    if is_verbose or (found and is_ours(file_of(found[-1])) and not is_expected):
        return found
    kept, is_below_ours = [], False
    for entry in found:
        file = file_of(entry)
        is_hidden = not is_users(file) if is_expected else is_standard(file)
        is_below_ours = is_ours(file) or (is_below_ours and is_hidden)
        if not is_below_ours:
            kept.append(entry)
    return kept


def described(entry: TracebackType) -> Frame:
    code, line = entry.tb_frame.f_code, entry.tb_lineno or 1
    span = (line, line, 0, 0)
    if sys.version_info >= (3, 11):
        found = next(itertools.islice(code.co_positions(), entry.tb_lasti // 2, None), (None,))
        span = span if None in found else found  # type: ignore[assignment]
    arguments = inspect.getargs(code)
    stars = [stars + name for stars, name in zip(("*", "**"), arguments[1:], strict=True) if name]
    parameters = [name for name in arguments.args if name.isidentifier()] + stars
    names = {key: getattr(code, key) for key in ("co_name", "co_qualname") if hasattr(code, key)}
    return Frame(code.co_filename, names, code.co_firstlineno, tuple(parameters), span)


def rebuilt(frame: Frame) -> TracebackType:
    """A real entry, with no variables. Only running code can make a frame, so this runs a stub."""
    tree = ast.parse(f"def stub({', '.join(frame.parameters)}): raise Exception")
    line, end_line, column, end_column = frame.span
    for node in ast.walk(tree):
        vars(node).update(lineno=line, end_lineno=end_line)
        vars(node).update(col_offset=column, end_col_offset=end_column)
    vars(tree.body[0])["lineno"] = min(frame.first_line, line) or 1
    code = next(filter(inspect.iscode, compile(tree, frame.file, "exec").co_consts))
    try:
        FunctionType(code.replace(**frame.names), {})(*[...] * code.co_argcount)
    except Exception as error:
        *_, entry = entries(error.__traceback__)
    return entry
