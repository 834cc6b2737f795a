"""Reports Python's file operations in any thread to listeners. Native code is not seen."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NamedTuple

FILE_EVENTS = ("open", "os.remove", "os.rename", "os.truncate", "shutil.rmtree")
DATABASE_EVENT = "sqlite3.connect"
LISTING_EVENTS = ("os.listdir", "os.scandir")
STAT_EVENT = "os.stat"
_EVENTS = frozenset({*FILE_EVENTS, *LISTING_EVENTS, DATABASE_EVENT, STAT_EVENT})


class Event(NamedTuple):
    name: str
    path: str  # of a rename, the new one
    flags: int  # of `open`, and otherwise 0
    caller: FrameType
    old_path: str  # of a rename, and otherwise `path`

    def is_from(self, *packages: str) -> bool:
        return str(self.caller.f_globals.get("__name__")).partition(".")[0] in packages


Listener = Callable[[Event], None]  # if it raises, the operation does not happen

_listeners: list[Listener] = []
_stat_watchers: set[object] = set()
_in_hook = threading.local()


def add(listener: Listener) -> None:
    _install_hook()
    _listeners.append(listener)


def remove(listener: Listener) -> None:
    if listener in _listeners:
        _listeners.remove(listener)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    try:
        add(listener)
        yield
    finally:
        remove(listener)


@contextmanager
def with_stat_events() -> Iterator[None]:
    """Also send `STAT_EVENT`. Python does not audit `os.stat`, so this wraps it meanwhile."""
    token = object()
    try:
        _stat_watchers.add(token)
        vars(os).update(_wrapped_stat_calls())
        yield
    finally:
        _stat_watchers.discard(token)
        if not _stat_watchers:
            vars(os).update(
                {name: each.__wrapped__ for name, each in _wrapped_stat_calls().items()}
            )


@functools.cache
def _wrapped_stat_calls() -> dict[str, Any]:
    def wrapped(original: Any) -> Any:
        @functools.wraps(original)
        def audited(path: Any, *others: Any, **options: Any) -> Any:
            if options.get("dir_fd") is None:
                _on_event(STAT_EVENT, (path,), 2)
            return original(path, *others, **options)

        for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            supported.update([audited] * (original in supported))  # shutil looks them up there
        audited.__module__ = "os"  # by which pickle finds it
        return audited

    return {name: wrapped(getattr(os, name)) for name in ("stat", "lstat", "access")}


@functools.cache
def _install_hook() -> None:
    sys.addaudithook(_on_event)  # permanent: Python cannot remove an audit hook


def _on_event(name: str, arguments: tuple[Any, ...], depth: int = 1) -> None:
    if not _listeners or name not in _EVENTS or getattr(_in_hook, "is_set", False):
        return
    target = arguments[name == "os.rename"]
    target = os.curdir if target is None and name in LISTING_EVENTS else target
    if isinstance(target, (str, bytes, os.PathLike)):
        caller = sys._getframe()
        for _ in range(depth):
            caller = caller.f_back or caller
        path, flags = os.fsdecode(target), arguments[2] if name == "open" else 0
        old_path = os.fsdecode(arguments[0]) if name == "os.rename" else path
        event = Event(name, path, flags, caller, old_path)
        try:
            _in_hook.is_set = True
            for listener in list(_listeners):
                listener(event)
        finally:
            _in_hook.is_set = False
