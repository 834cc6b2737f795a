"""Lets process pools in a worker find the functions and classes of the caller's script or notebook.

multiprocessing pickles a function by name, but the worker does not have the caller's `__main__`:
its definitions arrived as anonymous copies. So the worker's `__main__` resolves such names on
demand. A fork inherits that. A spawned process imports a stub in place of the script, which loads a
copy from a file. The script itself never runs again, so it needs no `if __name__ == "__main__"`.
"""

from __future__ import annotations

import gc
import os
import pickle
import sys
import tempfile
import types
from typing import Any

from memguard._process import transfer

_MAIN_STUB = """\
def __getattr__(name):
    if name.startswith("__") and name != "__file__":
        raise AttributeError(name)
    from memguard._process.definitions import find
    return find({folder!a}, name)
"""
# multiprocessing imports one of these when it first starts a process that is no fork.
_SPAWNERS = ("popen_spawn_posix", "popen_spawn_win32", "popen_forkserver")

_found: dict[str, object] = {}
_saved: set[str] = set()
_served: set[str] = set()  # set in the worker itself, and empty in the processes that it spawns


def serve_from(folder: str) -> None:
    path, source = os.path.join(folder, "main.py"), _MAIN_STUB.format(folder=folder)
    os.makedirs(os.path.join(folder, "main"), exist_ok=True)
    with open(path, "w", encoding="ascii") as file:
        file.write(source)
    main = vars(sys.modules["__main__"])
    exec(source, main)
    _served.add(folder)


def find(folder: str, name: str) -> object:
    if name == "__file__":  # read at each spawn, and the new process needs the current globals
        _saved.clear()
        return os.path.join(folder, "main.py")
    path = os.path.join(folder, "main", name.encode().hex())  # some file systems ignore case
    if getattr(bound := transfer.main_globals.get(name), "__qualname__", None) == name:
        _found[name] = bound
    elif name not in _found:
        _found[name] = _defined_here(name) or _load(name, path)
    if name not in _saved and _has_spawned():
        if folder in _served or not os.path.exists(path):
            _save(_found[name], path)
        _saved.add(name)
    return _found[name]


def _defined_here(name: str) -> object | None:
    """The value of `name` in the globals of a `__main__` function, or else the newest function or
    class with that name."""
    newest = None
    for each in reversed(gc.get_objects()):
        is_function = type(each) is types.FunctionType
        if is_function and each.__globals__.get("__name__") == "__main__":
            bound: object = each.__globals__.get(name)
            if callable(bound) and getattr(bound, "__qualname__", None) == name:
                return bound
        is_named = (is_function or issubclass(type(each), type)) and each.__qualname__ == name
        if is_named and newest is None and each.__module__ == "__main__":
            newest = each
    return newest


def _has_spawned() -> bool:
    packages = ("multiprocessing", "multiprocess")
    return any(f"{package}.{name}" in sys.modules for package in packages for name in _SPAWNERS)


def _save(definition: object, path: str) -> None:
    descriptor, partial = tempfile.mkstemp(dir=os.path.dirname(path))
    with open(descriptor, "wb") as file:
        _SharingPickler(file, protocol=5).dump(definition)
    os.replace(partial, path)


def _load(name: str, path: str) -> object:
    if not os.path.exists(path):
        raise AttributeError(f"module '__main__' has no attribute {name!r}")
    before = dict(transfer.main_globals)  # a task must see what the pool's initializer has set
    try:
        with open(path, "rb") as file:
            return pickle.load(file)
    finally:
        transfer.main_globals.update(before)


class _SharingPickler(transfer.SharingPickler):
    def is_main(self, namespace: dict[str, Any]) -> bool:
        return namespace.get("__name__") == "__main__"
