"""What holds a notebook's memory: variables, shown results and old tracebacks."""

from __future__ import annotations

import gc
import inspect
import itertools
import re
import sys
import traceback
import types
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from memguard._errors import error_chain
from memguard._host.release import release_memory

_SAMPLED_MEMBERS = 24
_SHARED_KINDS = (types.ModuleType, type, types.FunctionType, types.MethodType)


def estimated_bytes(value: Any, seen: set[int], depth: int = 4) -> int:
    """Large containers are judged by some of their members. What is in `seen` counts as 0."""
    if id(value) in seen or isinstance(value, _SHARED_KINDS):
        return 0
    seen.add(id(value))
    library = type(value).__module__.partition(".")[0]
    with suppress(Exception):  # a user's object may raise anything
        if library == "pandas":
            usage = value.memory_usage(deep=len(value) < 100_000)
            return int(usage.sum() if hasattr(usage, "sum") else usage)
        if library == "polars":
            return int(value.estimated_size())
        if library == "datasets":
            return 0 if value.cache_files else int(value.data.nbytes)
        if library in ("numpy", "torch", "pyarrow") and hasattr(value, "nbytes"):
            return 0 if type(value).__name__ == "memmap" else int(value.nbytes)
    own_bytes = 0
    with suppress(Exception):
        own_bytes = sys.getsizeof(value)
        if depth and library != "IPython":
            return own_bytes + _members_bytes(value, seen, depth - 1)
    return own_bytes


def _members_bytes(value: Any, seen: set[int], depth: int) -> int:
    if not isinstance(value, (list, tuple, set, frozenset, dict)):
        return estimated_bytes(vars(value), seen, depth) if hasattr(value, "__dict__") else 0
    stride = max(1, len(value) // _SAMPLED_MEMBERS)
    members = value.items() if isinstance(value, dict) else zip(value, strict=True)
    some = list(itertools.islice(members, 0, None, stride))
    sizes = [sum(estimated_bytes(part, seen, depth) for part in member) for member in some]
    if stride > 1 and sizes.count(0) == len(sizes) - 1:  # one object, many times over
        return sum(sizes)
    return sum(sizes) * len(value) // max(len(some), 1)


def survey(shell: Any) -> tuple[list[tuple[str, str, int]], int, int]:
    """The variables with their types and sizes, then what only Out and only tracebacks hold."""
    seen = {id(shell), id(shell.user_ns)}
    shown = shell.user_ns.get("Out", {})
    names = [n for n in shell.user_ns if n not in shell.user_ns_hidden and not _is_history(n)]
    variables = [
        (name, type(shell.user_ns[name]).__name__, estimated_bytes(shell.user_ns[name], seen))
        for name in names
    ]
    shown_bytes = sum(estimated_bytes(value, seen) for value in list(shown.values()))
    frames = {frame for trace in _tracebacks(shell) for frame, _ in traceback.walk_tb(trace)}
    held = [value for frame in frames for value in _locals(frame)]
    traceback_bytes = sum(estimated_bytes(value, seen) for value in held)
    return sorted(variables, key=lambda row: -row[2]), shown_bytes, traceback_bytes


def release(shell: Any) -> None:
    """Forget shown results and old errors. Variables are never touched."""
    for trace in _tracebacks(shell):
        traceback.clear_frames(trace)
        for frame, _ in traceback.walk_tb(trace):
            if frame.f_code.co_flags & inspect.CO_OPTIMIZED:
                frame.f_locals  # noqa: B018  # renews the copy that showing the error made
    for name in ("last_type", "last_value", "last_traceback", "last_exc"):
        vars(sys).pop(name, None)
    shell.InteractiveTB.tb = shell.last_execution_result = None
    shell.displayhook.flush()
    shell.displayhook._ = shell.displayhook.__ = shell.displayhook.___ = shell.user_ns.get("_")
    for name in [name for name in shell.user_ns_hidden if re.fullmatch(r"_+|_\d+", name)]:
        shell.user_ns_hidden[name] = shell.user_ns.get(name)  # IPython 7 keeps a second reference
    release_memory()


def _is_history(name: str) -> bool:
    return not name.strip("_") or (name.startswith("_") and name.lstrip("_i").isdigit())


def _errors(shell: Any) -> list[BaseException]:
    last = getattr(shell.last_execution_result, "error_in_exec", None)
    return [link for e in (last, getattr(sys, "last_value", None)) for link in error_chain(e)]


def _tracebacks(shell: Any) -> list[types.TracebackType]:
    traces = [getattr(shell.InteractiveTB, "tb", None), getattr(sys, "last_traceback", None)]
    return [each for each in (*traces, *(e.__traceback__ for e in _errors(shell))) if each]


def _locals(frame: types.FrameType) -> Iterable[Any]:
    """Through the collector, since reading `f_locals` would keep a second reference to each."""
    is_library = str(frame.f_globals.get("__name__")).startswith(("IPython", "ipykernel"))
    skipped = (frame.f_globals, frame.f_builtins)
    found = [] if is_library else gc.get_referents(frame)
    return [
        v for v in found if not isinstance(v, types.FrameType) and all(v is not s for s in skipped)
    ]
