"""What holds a notebook's memory: variables, shown results and old tracebacks."""

from __future__ import annotations

import gc
import inspect
import re
import sys
import traceback
import types
from collections.abc import Iterable, Mapping
from typing import Any

from memguard._errors import error_chain
from memguard._host.release import release_memory
from memguard._profile.events import Variable
from memguard._profile.snapshots import largest
from memguard._sizes import MIB, format_bytes

_SMALL_BYTES, _NAMED_FROM_SHARE = 16 * MIB, 0.1


def measure(shell: Any) -> tuple[list[Variable], int, int]:
    """The largest variables, the bytes that only Out holds, and those that only tracebacks hold."""
    taken: set[object] = {id(shell), id(shell.user_ns)}
    own = {name: v for name, v in shell.user_ns.items() if name not in shell.user_ns_hidden}
    variables = [Variable(*each) for each in largest([own], taken=taken) if each[1]]
    shown = list(shell.user_ns.get("Out", {}).values())
    frames = {frame for trace in _tracebacks(shell) for frame, _ in traceback.walk_tb(trace)}
    held = [value for frame in frames for value in _locals(frame)]
    return variables, _further_bytes(shown, taken), _further_bytes(held, taken)


def advice(shell: Any, budget_bytes: int) -> list[str]:
    """After a stop: what counts against the budget, though no variable shows it."""
    _, shown_bytes, traceback_bytes = measure(shell)
    sizes = {"`Out` (earlier results)": shown_bytes, "old tracebacks": traceback_bytes}
    least_bytes = max(_NAMED_FROM_SHARE * budget_bytes, _SMALL_BYTES)
    named = [f"{format_bytes(n)} in {name}" for name, n in sizes.items() if n > least_bytes]
    text = f"The notebook keeps {' and '.join(named)}. To free that, run %memguard release"
    return [text] if named else []


def small(variables: Mapping[str, object]) -> dict[str, object]:
    """The variables that cost little to keep alive. A native object's size is unknown."""

    def is_small(value: object) -> bool:
        return all(0 < size_bytes < _SMALL_BYTES for _, size_bytes, _ in largest([{"it": value}]))

    return {name: value for name, value in variables.items() if is_small(value)}


def _further_bytes(values: list[Any], taken: set[object]) -> int:
    others = {f"value_{at}": value for at, value in enumerate(values) if id(value) not in taken}
    return sum(size_bytes for _, size_bytes, _ in largest([others], taken=taken, most_count=None))


def release(shell: Any) -> None:
    """Forget shown results and old errors. Variables are never touched."""
    for trace in _tracebacks(shell):
        traceback.clear_frames(trace)
        for frame, _ in traceback.walk_tb(trace):
            if frame.f_code.co_flags & inspect.CO_OPTIMIZED:
                frame.f_locals  # noqa: B018  # refreshes the copy made for showing the error
    for name in ("last_type", "last_value", "last_traceback", "last_exc"):
        vars(sys).pop(name, None)
    shell.InteractiveTB.tb = shell.last_execution_result = None
    shell.displayhook.flush()
    shell.displayhook._ = shell.displayhook.__ = shell.displayhook.___ = shell.user_ns.get("_")
    for name in [name for name in shell.user_ns_hidden if re.fullmatch(r"_+|_\d+", name)]:
        shell.user_ns_hidden[name] = shell.user_ns.get(name)  # IPython 7 keeps a second reference
    release_memory()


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
