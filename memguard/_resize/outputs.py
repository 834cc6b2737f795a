"""Detects output of a failed attempt that would end up mixed with the retry's output."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from memguard._errors import InputError
from memguard._process import audit
from memguard._profile.origins import is_users
from memguard._resize.sources import RETRY_WOULD_APPEND, UNCHECKED, Sources

_WRITTEN_NATIVELY = (".parquet", ".feather", ".csv", ".h5", ".hdf5", ".tfrecord")


class Outputs:
    """Sees the files that one attempt opens in Python. `log` outlives a child that is killed."""

    def __init__(self, marks: dict[str, int], sources: Sources, log: str | None = None) -> None:
        """`marks` has each file's `_mark` before any attempt wrote to it, and is added to."""
        self._marks, self._sources, self._log = marks, sources, log
        self._opened: set[str] = set()
        self._error_text: str | None = None

    def start(self) -> None:
        self._sources.start()
        self._thread = threading.get_ident()
        if self._log:
            with suppress(FileNotFoundError), open(self._log, encoding="ascii") as file:
                self._marks.update(map(json.loads, file))
        audit.add(self._on_event)

    def stop(self) -> None:
        audit.remove(self._on_event)
        self._sources.stop()

    def check(self) -> None:
        """Call it after an attempt has finished. The attempt may have caught our error."""
        if self._error_text:
            raise InputError(self._error_text)
        self._sources.check()
        earlier = self._marks.keys() - self._opened
        left = [path for path in earlier if _mark(path, is_database=False) > self._marks[path]]
        _raise_if_shards_are_left(left, self._opened)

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
            self._error_text = (
                f"a failed attempt has added to {path}, {RETRY_WOULD_APPEND}. Recreate that file "
                f"at the start of each attempt. {UNCHECKED}"
            )
            raise InputError(self._error_text)
        self._opened.add(path)
        if path not in self._marks:
            self._marks[path] = mark
            if self._log:
                with open(self._log, "a", encoding="ascii") as file:
                    print(json.dumps([path, mark]), file=file)


class NativeShards:
    """No hook sees what native code writes, so it is looked for in the folders that code names."""

    def __init__(self) -> None:
        self._started_ns = time.time_ns()
        self._folders: set[str] = set()
        self._left: dict[str, int] = {}

    def note_failure(self, texts: Iterable[str]) -> None:
        folders = (text if os.path.isdir(text) else os.path.dirname(text) or "." for text in texts)
        self._folders = set(map(os.path.realpath, filter(os.path.isdir, folders))) - {os.sep}
        self._left = self._written(self._folders)

    def check(self) -> None:
        found = self._written(self._folders)
        left = {path for path in found if found[path] == self._left.get(path)}
        _raise_if_shards_are_left(left, found.keys() - left)

    def _written(self, folders: Iterable[str]) -> dict[str, int]:
        """When each file was written. Only partitions and changed folders are entered."""
        found = {}
        for folder in folders:
            with suppress(OSError), os.scandir(folder) as entries:
                for each in entries:
                    if each.is_dir(follow_symlinks=False):
                        is_entered = "=" in each.name or each.stat().st_mtime_ns >= self._started_ns
                        found.update(self._written([each.path] * is_entered))
                    elif each.name.endswith(_WRITTEN_NATIVELY):
                        found[each.path] = each.stat().st_mtime_ns
        return {path: at_ns for path, at_ns in found.items() if at_ns >= self._started_ns}


def _raise_if_shards_are_left(left: Iterable[str], written: Iterable[str]) -> None:
    """Shards that are named by their size, or at random, are not overwritten by the retry."""
    kinds = set(map(_kind, written))
    if path := min((each for each in left if _kind(each) in kinds), default=None):
        raise InputError(
            f"a failed attempt has left {path} among the files that the retry wrote. Remove such "
            f"files at the start of each attempt. {UNCHECKED}"
        )


def _kind(path: str) -> tuple[str, str]:
    return os.path.dirname(path), os.path.splitext(path)[1]


def _mark(path: str, *, is_database: bool) -> int:
    """A number that rises as the file is written to. A database may take rows and not grow."""
    if not os.path.isfile(path) or not (size_bytes := os.path.getsize(path)):
        return 0
    if not is_database:
        return size_bytes
    return size_bytes + os.stat(path).st_mtime_ns + _mark(f"{path}-wal", is_database=False)
