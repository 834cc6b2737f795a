"""Puts the gate and the adapters in while a guard is open, and takes them out after."""

from __future__ import annotations

import os
import sys
import threading
import warnings
from collections.abc import Callable
from importlib import import_module

from memguard._errors import MemguardWarning
from memguard._guard.adapters import ADAPTERS, Adapter, LibraryChanged
from memguard._guard.core import WHY_NO_CORE, core
from memguard._guard.importlib_bootstrap import importing_threads, watch_imports
from memguard._guard.scope import Scope

_HAS_DEBUG_ALLOCATOR = (
    "debug" in os.environ.get("PYTHONMALLOC", "") and not sys.flags.ignore_environment
) or (
    (sys.flags.dev_mode or hasattr(sys, "gettotalrefcount")) and not os.environ.get("PYTHONMALLOC")
)

_lock = threading.RLock()
_stop_watching_imports: Callable[[], None] | None = None
_active: dict[str, Adapter] = {}
stepped_aside: dict[str, str] = {}  # by library, the reason


def install() -> None:
    global _stop_watching_imports
    with _lock:
        if _stop_watching_imports is None:
            _stop_watching_imports = watch_imports(_adapt)
            renew()
    for library in ADAPTERS:
        spec = getattr(sys.modules.get(library), "__spec__", None)
        if spec and not getattr(spec, "_initializing", False):
            _adapt(library)


def renew() -> None:
    """tracemalloc and memray replace hooks without a word, so this is done again and again."""
    with _lock:
        if _stop_watching_imports and not WHY_NO_CORE:
            core.hook("python", True, bool(_HAS_DEBUG_ALLOCATOR))
        for adapter in _active.values():
            adapter.renew()


def interrupt(scope: Scope) -> None:
    """After a trip, end the native calls that can be ended."""
    with _lock:
        for adapter in _active.values() if scope.is_gated else ():
            adapter.interrupt(scope)


def remove() -> None:
    global _stop_watching_imports
    with _lock:
        while _active:
            _active.popitem()[1].remove()
        if _stop_watching_imports:
            _stop_watching_imports()
            _stop_watching_imports = None
            if not WHY_NO_CORE:
                core.hook("python", False)


def end_interruptions() -> None:
    with _lock:
        for adapter in _active.values():
            adapter.resume()


def remove_in_child() -> None:
    global _lock
    _lock = threading.RLock()
    importing_threads.intersection_update([threading.get_ident()])
    remove()


def _adapt(library: str) -> None:
    entry = ADAPTERS.get(library)
    if entry is None or library in _active or library in stepped_aside:
        return
    if entry.needs_core and WHY_NO_CORE:
        return
    adapter: Adapter = getattr(
        import_module(f"memguard._guard.adapters.{entry.module}"), entry.name
    )()
    with _lock:
        if _stop_watching_imports is None or library in _active:
            return
        try:
            adapter.install(sys.modules[library])
        except (LibraryChanged, AttributeError, TypeError, KeyError) as error:
            adapter.remove()
            stepped_aside[library] = str(error)
        else:
            _active[library] = adapter
            return
    warnings.warn(
        f"memguard does not know this build of {library} ({stepped_aside[library]}), so it cannot "
        f"stop {entry.work} in time: use memguard.isolated for that",
        MemguardWarning,
        stacklevel=2,
    )
