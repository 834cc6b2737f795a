"""Shortens the exit of a script that has spilled. It loads into users' programs, as `agent` does.

Python finds a script's variables by garbage collections, which pass over every object about twelve
times, and so read all from disk as often. Deleting them first takes one pass, as if the script had
been a function that returned.
"""

from __future__ import annotations

import gc
import sys
from types import FrameType, GeneratorType, ModuleType

PUT_OFF_THRESHOLD = 1 << 30  # set by _native/spill/python_gc.c


def drop_script_variables() -> None:
    """Call it after every other exit handler. It does nothing if the script's code may yet run."""
    names = getattr(sys.modules.get("__main__"), "__dict__", {})
    if gc.get_threshold()[2] != PUT_OFF_THRESHOLD or _may_run_again(names):
        return
    for name in reversed(list(names)):
        is_code = type(names[name]) is ModuleType or callable(names[name])
        if not is_code and not str(name).startswith("__"):
            del names[name]


def _may_run_again(names: dict[str, object]) -> bool:
    """In a finalizer, in the `finally` of a generator, or in a daemon thread."""
    for value in names.values():
        if type(value) is GeneratorType and value.gi_frame:
            return True
        if (
            issubclass(type(value), type)
            and value.__module__ == "__main__"
            and hasattr(value, "__del__")
        ):
            return True
    return any(_runs_in(frame, names) for frame in sys._current_frames().values())


def _runs_in(frame: FrameType | None, names: dict[str, object]) -> bool:
    while frame and frame.f_globals is not names:
        frame = frame.f_back
    return frame is not None
