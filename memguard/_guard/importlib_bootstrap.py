"""Sees imports while a guard is open: to shield libraries from trips, and to adapt them after.

`warnings` skips frames whose file name holds "importlib" and "_bootstrap". So with this name, a
module that warns on import still points at the line that imported it.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import sys
from collections.abc import Callable
from typing import Any

from memguard._guard.core import core
from memguard._profile import frames

_bootstrap: Any = importlib._bootstrap  # type: ignore[attr-defined,unused-ignore]


class ImportWatcher:
    def __init__(self, on_import: Callable[[str], None]) -> None:
        self._on_import = on_import
        self._original = _bootstrap._find_and_load

    def start(self) -> None:
        _bootstrap._find_and_load = self._find_and_load

    def stop(self) -> None:
        if _bootstrap._find_and_load == self._find_and_load:
            _bootstrap._find_and_load = self._original

    def _find_and_load(self, name: str, *arguments: Any) -> Any:
        if _is_library(name):
            return import_library(self._load, name, arguments)
        return self._load(name, arguments)

    def _load(self, name: str, arguments: tuple[Any, ...]) -> Any:
        module = self._original(name, *arguments)
        self._on_import(name)
        return module


def import_library(load: Callable[..., Any], *arguments: object) -> Any:
    """While this is on a thread's stack, trips wait: a half-imported library stays broken."""
    return core.shielded(load, *arguments)


def _is_library(name: str) -> bool:
    """A module of the user's may be the runaway itself, and can be imported again."""
    top = name.partition(".")[0]
    if top in sys.stdlib_module_names or top == "memguard":
        return True
    spec = getattr(sys.modules.get(top), "__spec__", None)
    spec = spec or importlib.machinery.PathFinder.find_spec(top)
    return spec is None or not spec.origin or not frames.is_users(spec.origin)
