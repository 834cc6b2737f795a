"""Tells listeners what Python does to files, in any thread. Native code goes unseen."""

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
PROCESS_EVENTS = ("os.system", "subprocess.Popen")
DATABASE_EVENT = "sqlite3.connect"
_EVENTS = frozenset({*FILE_EVENTS, *PROCESS_EVENTS, DATABASE_EVENT})


class Event(NamedTuple):
    name: str
    path: str  # of a rename, the new one; of a process, its program
    flags: int  # of `open`, and otherwise 0
    caller: FrameType

    def is_from(self, *packages: str) -> bool:
        return str(self.caller.f_globals.get("__name__")).partition(".")[0] in packages


Listener = Callable[[Event], None]  # what it raises takes the place of the call

_listeners: list[Listener] = []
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


@functools.cache
def _install_hook() -> None:
    sys.addaudithook(_on_event)  # for good: Python cannot remove one


def _on_event(name: str, arguments: tuple[Any, ...]) -> None:
    if not _listeners or name not in _EVENTS or getattr(_in_hook, "is_set", False):
        return
    if isinstance(target := arguments[name == "os.rename"], (str, bytes, os.PathLike)):
        caller = sys._getframe().f_back or sys._getframe()
        event = Event(name, os.fsdecode(target), arguments[2] if name == "open" else 0, caller)
        try:
            _in_hook.is_set = True
            for listener in list(_listeners):
                listener(event)
        finally:
            _in_hook.is_set = False
