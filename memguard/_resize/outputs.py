"""Keeps what a failed attempt has written to files from ending up beside a retry's output."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from memguard._errors import InputError
from memguard._process import audit
from memguard._profile.origins import is_users

_UNCHECKED = "If that does no harm, pass check=False (--no-check)"


class Outputs:
    """Sees the files that one attempt opens in Python. `log` outlives a child that is killed."""

    def __init__(self, marks: dict[str, int], log: str | None = None) -> None:
        """`marks` has each file's `_mark` before any attempt wrote to it, and is added to."""
        self._marks, self._log = marks, log
        self._opened: set[str] = set()
        self._refusal: str | None = None

    def start(self) -> None:
        self._thread = threading.get_ident()
        if self._log:
            with suppress(FileNotFoundError), open(self._log, encoding="ascii") as file:
                self._marks.update(map(json.loads, file))
        audit.add(self._on_event)

    def stop(self) -> None:
        audit.remove(self._on_event)

    def check(self) -> None:
        """After an attempt that has finished. It may have caught a refusal and gone on."""
        if self._refusal:
            raise InputError(self._refusal)
        kinds = set(map(_kind, self._opened))
        for path in sorted(self._marks.keys() - self._opened):  # as shards that are named by size
            if _kind(path) in kinds and _mark(path, is_database=False) > self._marks[path]:
                raise InputError(
                    f"a failed attempt has left {path} among the files that the retry wrote. "
                    f"Remove such files at the start of each attempt. {_UNCHECKED}"
                )

    def call(self, function: Callable[[], Any]) -> Any:
        self.start()
        try:
            value = function()
        finally:
            self.stop()
        self.check()
        return value

    def _on_event(self, event: audit.Event) -> None:
        caller = event.caller.f_code.co_filename  # a library's own database is a cache or a history
        is_database = event.name == audit.DATABASE_EVENT and is_users(caller)
        is_kept = is_database or event.flags & os.O_APPEND
        if not (is_kept or event.flags & os.O_TRUNC) or event.is_from("logging", "memguard"):
            return
        path = os.path.realpath(event.path)
        if self._thread != threading.get_ident() or path in self._opened:
            return
        mark = _mark(path, is_database=is_database) if is_kept else 0
        if mark > self._marks.get(path, mark):
            self._refusal = (
                f"a failed attempt has added to {path}, so a retry could add the same again. "
                f"Make that file anew at the start of each attempt. {_UNCHECKED}"
            )
            raise InputError(self._refusal)
        self._opened.add(path)
        if path not in self._marks:
            self._marks[path] = mark
            if self._log:
                with open(self._log, "a", encoding="ascii") as file:
                    print(json.dumps([path, mark]), file=file)


def _kind(path: str) -> tuple[str, str]:
    return os.path.dirname(path), os.path.splitext(path)[1]


def _mark(path: str, *, is_database: bool) -> int:
    """It rises as the file is written to. A database may take rows and not grow."""
    if not os.path.isfile(path) or not (size_bytes := os.path.getsize(path)):
        return 0
    if not is_database:
        return size_bytes
    return size_bytes + os.stat(path).st_mtime_ns + _mark(f"{path}-wal", is_database=False)
