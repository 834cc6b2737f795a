"""The files that a function opens as it runs, which decide its rows as much as its code does.

An audit hook sees what Python opens, in any thread. Of what native code and child processes open,
the files that the function names count too. The rest is left to a replay.
"""

from __future__ import annotations

import functools
import importlib.util
import os
import stat
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import xxhash

from memguard._process import audit
from memguard._sizes import MIB
from memguard._store.identity.code import is_library_file

# By path: a stamp and a hash; nothing if it was made during the build; None if the function wrote
# it, as it does a log or a cache.
Opened = dict[str, list[str] | None]

_MOST_REMEMBERED = 4096
_WRITING = os.O_WRONLY | os.O_RDWR
# Credentials and the system's state change by themselves.
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/run/", "/var/run/")
_NOT_THE_FUNCTION = ("memguard", "linecache", "tokenize")  # the last two quote code in warnings


class Recorder:
    def __init__(self, out: Path, started_ns: int, named: Sequence[str]) -> None:
        ours = (Path.cwd(), whole := out.resolve(), *whole.parents)  # these change anyway
        self._named = [each for each in named if Path(each).resolve() not in ours]
        self._started_ns, self._hidden = started_ns, os.path.expanduser("~/.")
        self._left_out = (*_SYSTEM, os.path.join(out, "memguard-"))
        self._opened: Opened = {}
        self._records: frozenset[str] = frozenset()

    def recording(self, records: Iterable[str]) -> AbstractContextManager[None]:
        """`records` are paths that are compared already, as the input."""
        self._records = frozenset(records)
        return audit.listening(self._on_event)

    def take(self) -> Opened:
        for path in (each for each in self._named if each not in self._opened):
            with suppress(OSError):  # if it has changed meanwhile, it may be the function's cache
                self._note(path, is_written=os.stat(path).st_ctime_ns >= self._started_ns)
        opened, self._opened = self._opened, {}
        return opened

    def _on_event(self, event: audit.Event) -> None:
        if event.name not in ("open", "os.rename") or event.is_from(*_NOT_THE_FUNCTION):
            return
        path, is_written = event.path, event.name != "open" or bool(event.flags & _WRITING)
        with suppress(OSError, ValueError):  # no such file
            if "__pycache__" not in path:
                self._note(path, is_written=is_written)
            elif not is_written:
                self._note(importlib.util.source_from_cache(path), is_written=False)

    def _note(self, path: str, *, is_written: bool) -> None:
        if path in self._records or (path in self._opened and not is_written):
            return
        whole = os.path.abspath(path)
        is_setting = whole.startswith(self._hidden) and ".cache" not in whole.split(os.sep)
        if whole.startswith(self._left_out) or is_setting or is_library_file(whole):
            return
        if is_written:
            self._opened[path] = None
        elif stat.S_ISREG((status := os.stat(path)).st_mode) or path in self._named:
            is_new = status.st_ctime_ns >= self._started_ns  # as what a child process converts to
            self._opened[path] = [] if is_new else [_stamp(status), content_hash(path)]


def changed_file(parts: Callable[[], Iterable[Opened]]) -> str | None:
    """Among all that an earlier run opened. `parts` is read twice, since it may not fit."""
    changed = {path for each in parts() for path, entry in each.items() if _is_changed(path, entry)}
    for each in parts() if changed else ():
        changed -= {path for path, entry in each.items() if entry is None}
    return min(changed, default=None)


def path_of(stream: Any) -> str | None:
    """Its own name may be a number, or relative to another working folder."""
    paths = (f"/proc/self/fd/{stream.fileno()}", getattr(stream, "name", None))
    return next((each for each in paths if isinstance(each, str) and os.path.isfile(each)), None)


def content_hash(path: str) -> str:
    return _content_hash(path, _stamp(os.stat(path)))


@functools.lru_cache(_MOST_REMEMBERED)
def _content_hash(path: str, _stamp: str) -> str:
    if os.path.isdir(path):
        return str(xxhash.xxh3_64_hexdigest(b"/".join(sorted(os.listdir(os.fsencode(path))))))
    digest = xxhash.xxh3_64()
    with open(path, "rb", buffering=0) as file:
        while data := file.read(MIB // 4):
            digest.update(data)
    return str(digest.hexdigest())


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def _is_changed(path: str, entry: list[str] | None) -> bool:
    """One that is missing says nothing: a new machine has yet to download its models."""
    with suppress(OSError):
        if entry and _stamp(os.stat(path)) != entry[0]:
            return content_hash(path) != entry[1]
    return False
