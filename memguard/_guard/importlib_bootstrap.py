"""Sees imports while a guard is open: to shield libraries from trips, and to adapt them after.

`warnings` skips frames whose file name holds "importlib" and "_bootstrap". So with this name, a
module that warns on import still points at the line that imported it.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import sys
import threading
from collections.abc import Callable
from typing import Any

from memguard._guard.core import core
from memguard._profile import frames

_bootstrap: Any = importlib._bootstrap  # type: ignore[attr-defined,unused-ignore]

importing_threads: set[int] = set()  # inside the import of a library


def watch_imports(on_import: Callable[[str], None]) -> Callable[[], None]:
    """Returns the function that undoes it."""
    original = _bootstrap._find_and_load

    def find_and_load(name: str, *arguments: Any) -> Any:
        thread_id = threading.get_ident()
        is_shielded = thread_id not in importing_threads and _is_library(name)
        try:
            if is_shielded:
                core.shield(True)
                importing_threads.add(thread_id)
            module = original(name, *arguments)
            on_import(name)
            return module
        finally:
            if is_shielded:
                importing_threads.discard(thread_id)
                core.shield(False)

    def undo() -> None:
        if _bootstrap._find_and_load is find_and_load:
            _bootstrap._find_and_load = original

    _bootstrap._find_and_load = find_and_load
    return undo


def _is_library(name: str) -> bool:
    """A module of the user's may be the runaway itself, and can be imported again."""
    top = name.partition(".")[0]
    if top in sys.stdlib_module_names or top == "memguard":
        return True
    spec = getattr(sys.modules.get(top), "__spec__", None)
    spec = spec or importlib.machinery.PathFinder.find_spec(top)
    return spec is None or not spec.origin or not frames.is_users(spec.origin)
