"""Refuses a retry whose input files a failed attempt has rewritten, renamed or removed."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from typing import NoReturn

from memguard._errors import InputError
from memguard._process import audit

UNCHECKED = "If this is harmless, pass check=False (--no-check)"
RETRY_WOULD_APPEND = "so a retry could add the same data again"

_NOT_THE_JOB = ("memguard", "logging", "importlib", "linecache", "tokenize")
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/run/")
_MOST_READ = 100_000  # files remembered; the list counts against the attempt's budget


class Sources:
    """Tracks the files that predate the first attempt. `log` outlives a child that is killed."""

    def __init__(self, log: str | None = None) -> None:
        self._log, self._started_ns = log, time.time_ns()
        self._left_out = (*_SYSTEM, os.path.expanduser("~/."))  # where libraries keep their caches
        self._stamps: dict[str, int] = {}  # 0 for one that was listed, then removed
        self._made: set[str] = set()
        self._listed: set[str] = set()
        self._removed: dict[tuple[str, str], str] = {}  # one path for each folder and suffix

    def start(self) -> None:
        if self._log:
            with suppress(FileNotFoundError), open(self._log, encoding="ascii") as file:
                self._stamps.update(map(json.loads, file))
        for path, stamp in self._stamps.items():
            if stamp and _stamp(path) != stamp:
                _raise_changed(path)
        removed = [path for path, stamp in self._stamps.items() if not stamp]
        folders = set(map(os.path.dirname, removed))
        emptied = {each for each in folders if not any(map(self._is_old, _paths_in(each)))}
        for path in removed:  # any new file replaces what an emptied folder held
            folder = os.path.dirname(path)
            self._removed[folder, "" if folder in emptied else os.path.splitext(path)[1]] = path
        audit.add(self._on_event)

    def stop(self) -> None:
        audit.remove(self._on_event)

    def check(self) -> None:
        """Call it after the last attempt. A removed file was old output if similar ones replaced
        it."""
        for (folder, suffix), path in self._removed.items():
            found = (each for each in _paths_in(folder) if each.endswith(suffix))
            if not any(each in self._made or not self._is_old(each) for each in found):
                _raise_changed(path)

    def _on_event(self, event: audit.Event) -> None:
        path = os.path.abspath(event.old_path)
        is_left_out = event.name == audit.STAT_EVENT or path.startswith(self._left_out)
        if is_left_out or event.is_from(*_NOT_THE_JOB):
            return
        if event.name in audit.LISTING_EVENTS:
            self._listed.add(path)
        elif path in self._stamps or path in self._made:
            return
        elif event.flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
            self._made.add(path)
        elif self._is_old(path):
            is_listed = os.path.dirname(path) in self._listed
            is_read = event.name == "open" and os.path.isfile(path)
            if (is_read and len(self._stamps) < _MOST_READ) or (
                is_listed and event.name == "os.rename"
            ):
                self._remember(path, _stamp(path))
            elif is_listed and event.name == "os.remove" and not event.is_from("shutil"):
                self._remember(path, 0)

    def _is_old(self, path: str) -> bool:
        with suppress(OSError, ValueError):
            return os.stat(path).st_ctime_ns < self._started_ns
        return False

    def _remember(self, path: str, stamp: int) -> None:
        self._stamps[path] = stamp
        if self._log:
            with open(self._log, "a", encoding="ascii") as file:
                print(json.dumps([path, stamp]), file=file)


def _paths_in(folder: str) -> list[str]:
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return [os.path.join(folder, name) for name in names]


def _stamp(path: str) -> int:
    """It changes as the file is written to. Never 0, and -1 for a file that is gone."""
    with suppress(OSError):
        return (status := os.stat(path)).st_mtime_ns + status.st_size or 1
    return -1


def _raise_changed(path: str) -> NoReturn:
    raise InputError(
        f"a failed attempt has changed, renamed or removed {path}, which it had read or listed, so "
        "a retry would get different input. Restore that file, and change inputs only after the "
        f"retried code. {UNCHECKED}"
    )
