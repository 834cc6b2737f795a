"""Puts the gate and the adapters in while a guard is open, and takes them out after.

Ctrl-C may interrupt either. So each step is recorded before it is taken and forgotten only after it
is undone, and a later `remove` finishes the job.
"""

from __future__ import annotations

import functools
import sys
import warnings
from importlib import import_module

from memguard._errors import MemguardWarning
from memguard._guard import callers
from memguard._guard.adapters import ADAPTERS, Adapter, Entry, LibraryChanged, prepare_cancels
from memguard._guard.block import uninterrupted
from memguard._guard.children.ownership import STARTING_MODULES, Starts
from memguard._guard.core import WHY_NO_CORE, core
from memguard._guard.importlib_bootstrap import ImportWatcher
from memguard._guard.lock import Lock
from memguard._guard.scope import Scope

NO_PYMALLOC = "this Python is free-threaded, or $PYTHONMALLOC names another allocator"

_WATCHED_MODULES = dict.fromkeys(
    [*callers.LIBRARIES, *callers.RESERVING_MODULES, *STARTING_MODULES]
    + [entry.library for entry in ADAPTERS]
)

_lock = Lock()
_imports: ImportWatcher | None = None
_is_gate_installed = False
_active: dict[str, Adapter] = {}
_disabled: set[str] = set()


def install(*, is_gated: bool) -> None:
    global _imports, _is_gate_installed
    with _lock:
        callers.list_python()
        if _imports is None:
            _imports = ImportWatcher(_on_import)
            _imports.start()
        if is_gated and not _is_gate_installed:
            _is_gate_installed = True
            if core.hook("python", True):
                callers.exempt_buffers()
                callers.learn_pythons_reservations()
            elif not WHY_NO_CORE:
                _say_objects_are_not_gated()
    for name in _WATCHED_MODULES:
        spec = getattr(sys.modules.get(name), "__spec__", None)
        if spec and not getattr(spec, "_initializing", False):
            _on_import(name)


def renew() -> None:
    """tracemalloc and memray replace hooks without a word, so this is done again and again."""
    with _lock:
        if _is_gate_installed:
            core.hook("python", True)
        for adapter in _active.values():
            adapter.renew()
        if any(adapter.cancels_work for adapter in _active.values()):
            prepare_cancels()


def follow_spilling() -> None:
    with _lock:
        for adapter in _active.values():
            adapter.follow_spilling()


def interrupt(scope: Scope) -> None:
    """After a trip, end the native calls that can be ended."""
    with _lock:
        for adapter in _active.values() if scope.settings.is_gated else ():
            adapter.interrupt(scope)


def end_interruptions() -> None:
    with _lock:
        for adapter in _active.values():
            adapter.resume()


def remove() -> None:
    global _imports, _is_gate_installed
    with _lock:
        for name in reversed(list(_active)):
            _active[name].remove()
            del _active[name]
        if _is_gate_installed:
            core.hook("python", False)
        if _imports:
            _imports.stop()
        _imports, _is_gate_installed = None, False


def forget_other_threads() -> None:
    global _lock
    _lock = Lock()


@functools.cache
def _say_objects_are_not_gated() -> None:
    warnings.warn(
        f"memguard cannot refuse Python's own allocations, since {NO_PYMALLOC}. One large step, "
        "such as [0] * n, can pass the budget: use memguard.isolated for that",
        MemguardWarning,
        stacklevel=6,
    )


def _on_import(name: str) -> None:
    if name not in _WATCHED_MODULES:
        return
    if name in callers.LIBRARIES:
        callers.list_library(name, str(getattr(sys.modules.get(name), "__version__", "")))
    if name in callers.RESERVING_MODULES and _is_gate_installed and not WHY_NO_CORE:
        callers.RESERVING_MODULES[name](sys.modules[name])
    if name in STARTING_MODULES and name not in _active:
        _adapt(name, Starts(), name)
    for entry in ADAPTERS if _is_gate_installed else ():
        is_new = entry.library == name and entry.name not in _active and entry.name not in _disabled
        if is_new and not (entry.needs_core and WHY_NO_CORE):
            _install_adapter(entry)


def _install_adapter(entry: Entry) -> None:
    adapter = getattr(import_module(f"memguard._guard.adapters.{entry.module}"), entry.name)
    if reason := _adapt(entry.name, adapter(), entry.library):
        _disabled.add(entry.name)
        warnings.warn(
            f"memguard does not know this build of {entry.library} ({reason}), so it "
            f"cannot stop {entry.work} in time: use memguard.isolated for that",
            MemguardWarning,
            stacklevel=2,
        )


@uninterrupted
def _adapt(name: str, adapter: Adapter, library: str) -> str | None:
    """If the adapter is disabled, returns the reason."""
    with _lock:
        if _imports is None or name in _active:
            return None
        _active[name] = adapter
        try:
            adapter.install(sys.modules[library])
        except (LibraryChanged, AttributeError, TypeError, KeyError) as error:
            adapter.remove()
            del _active[name]
            return str(error) or type(error).__name__
    return None
