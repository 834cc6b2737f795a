"""Keeps a retry from appending to a file that still has a failed attempt's lines."""

from __future__ import annotations

import functools
import json
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from memguard._errors import InputError

_watching: list[Appends] = []


class Appends:
    """Sees the files that one attempt opens in Python. `log` outlives a child that is killed."""

    def __init__(self, sizes: dict[str, int], log: str | None = None) -> None:
        """`sizes` has each file's size when an attempt first appended to it, and is added to."""
        self._sizes, self._log = sizes, log
        self._opened: set[str] = set()
        self._refusal: str | None = None

    def start(self) -> None:
        _install_hook()
        self._thread = threading.get_ident()
        if self._log:
            with suppress(FileNotFoundError), open(self._log, encoding="ascii") as file:
                self._sizes.update(map(json.loads, file))
        _watching.append(self)

    def stop(self) -> None:
        with suppress(ValueError):
            _watching.remove(self)

    def check(self) -> None:
        """Called again after the attempt, which may have caught the error and gone on."""
        if self._refusal:
            raise InputError(self._refusal)

    def call(self, function: Callable[[], Any]) -> Any:
        self.start()
        try:
            value = function()
        finally:
            self.stop()
        self.check()
        return value

    def _on_open(self, path: str, flags: int) -> None:
        if self._thread != threading.get_ident() or path == self._log or path in self._opened:
            return
        size_bytes = os.path.getsize(path) if os.path.isfile(path) else 0
        if flags & os.O_APPEND and size_bytes > self._sizes.get(path, size_bytes):
            self._refusal = (
                f"a failed attempt has appended to {path}, so a retry would repeat its lines. "
                'Open it with "w" first. If that does no harm, pass check=False (--no-check)'
            )
            self.check()
        self._opened.add(path)
        if flags & os.O_APPEND and path not in self._sizes:
            self._sizes[path] = size_bytes
            if self._log:
                with open(self._log, "a", encoding="ascii") as file:
                    print(json.dumps([path, size_bytes]), file=file)


@functools.cache
def _install_hook() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and _watching:
        path, _, flags = arguments
        is_log = sys._getframe(1).f_globals.get("__name__") == "logging"
        if flags & (os.O_APPEND | os.O_TRUNC) and not isinstance(path, int) and not is_log:
            for each in list(_watching):
                each._on_open(os.path.realpath(os.fsdecode(path)), flags)
