"""Tracks the files that a function opens, which affect its rows as much as its code does.

An audit hook sees what Python opens, lists and tests for, in any thread. It cannot see native code
or child processes, so paths in the function's code count too. Only a replay can detect the rest.
"""

from __future__ import annotations

import functools
import importlib.util
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any

import xxhash

from memguard._process import audit
from memguard._profile.origins import is_standard, is_users
from memguard._sizes import MIB

# By path: [stamp, hash]; [] if the file was created during the build; None if the function wrote
# it, like a log or a cache. A path that was only tested for or listed has a prefix, and maps to the
# result of that lookup, or to None if the function changed the result. This is stored in part
# manifests.
OpenedFiles = dict[str, list[str] | None]

_TESTED, _LISTED, _MISSING = "tested\0", "listed\0", ["missing"]
_NEEDED = "needed"  # marks a file that the user's own code opened
_HOUSEKEEPING = ("importlib", "_frozen_importlib", "tempfile", "shutil", "logging", "subprocess")
_MAX_REMEMBERED = 4096
_WRITING = os.O_WRONLY | os.O_RDWR
# Credentials and the system's state change by themselves.
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/run/", "/var/run/")
_NOT_THE_FUNCTION = ("memguard", "linecache", "tokenize")  # the last two quote code in warnings


class FileRecorder:
    def __init__(self, out: Path, started_ns: int, named: Sequence[str]) -> None:
        self._out, self._named = out, named
        self._started_ns, self._hidden = started_ns, os.path.expanduser("~/.")
        self._left_out = (*_SYSTEM, os.path.join(out, "memguard-"))
        self._opened: OpenedFiles = {}
        self._records: frozenset[str] = frozenset()

    @contextmanager
    def recording(self, records: Iterable[str]) -> Iterator[None]:
        """Record one batch. `records` are paths that are already hashed as the input."""
        self._records, self._lookups = frozenset(records), dict[str, list[str] | None]()
        with audit.listening(self._on_event), audit.with_stat_events():
            yield
        # Only on success: a batch that fails, as on a stop file, has no rows.
        self._opened.update(self._lookups)

    def take(self) -> OpenedFiles:
        for path in (each for each in self._named if each not in self._opened):
            with suppress(OSError):  # if it has changed meanwhile, it may be the function's cache
                self._note(path, is_written=os.stat(path).st_ctime_ns >= self._started_ns)
        opened, self._opened = self._opened, {}
        lookups = (key for key in opened if key.startswith((_TESTED, _LISTED)))
        return opened | {k: None for k in lookups if opened[k] != _lookup_result(k, self._out)}

    def _on_event(self, event: audit.Event) -> None:
        path, is_listed = event.path, event.name in audit.LISTING_EVENTS
        if event.is_from(*_NOT_THE_FUNCTION):
            return
        if is_listed or event.name == audit.STAT_EVENT:
            return self._note_lookup(_LISTED if is_listed else _TESTED, event)
        is_written = event.name != "open" or bool(event.flags & _WRITING)
        with suppress(OSError, ValueError):  # no such file
            if event.name not in ("open", "os.rename"):
                return
            if not is_written and not os.path.exists(path):
                self._note_lookup(_TESTED, event)
            elif "__pycache__" not in path:
                self._note(path, is_written=is_written, caller=event.caller)
            elif not is_written:
                self._note(importlib.util.source_from_cache(path), is_written=False)

    def _note_lookup(self, kind: str, event: audit.Event) -> None:
        """Only lookups by the user's code count, since libraries look for their caches."""
        is_known = (key := kind + event.path) in self._opened or key in self._lookups
        if not is_known and _is_asked_by_user(event.caller) and self._counts(event.path):
            self._lookups[key] = _lookup_result(key, self._out)

    def _counts(self, path: str) -> bool:
        whole = os.path.abspath(path)
        is_setting = whole.startswith(self._hidden) and ".cache" not in whole.split(os.sep)
        is_left_out = path in self._records or is_setting or whole.startswith(self._left_out)
        return not is_left_out and is_users(whole)

    def _note(self, path: str, *, is_written: bool, caller: FrameType | None = None) -> None:
        if (path in self._opened and not is_written) or not self._counts(path):
            return
        if is_written:
            self._opened[path] = None
        elif stat.S_ISREG((status := os.stat(path)).st_mode):
            is_new = status.st_ctime_ns >= self._started_ns  # such as a child process's output
            needed = [_NEEDED] * _is_asked_by_user(caller)
            self._opened[path] = [] if is_new else [_stamp(status), content_hash(path), *needed]


def changed_file(
    parts: Callable[[], Iterable[OpenedFiles]], out: Path, replayed: OpenedFiles
) -> str | None:
    """A file that an earlier run opened and that has changed since, if any.

    `parts` is called twice, since its entries may not fit in memory.

    `replayed` belongs to the part that is replayed. If its records test for a file that is empty or
    never read, such as a stop file, the replay shows whether that matters.
    """
    changed = {key for each in parts() for key in each if _is_changed(key, each[key], out)}
    for key in changed & replayed.keys():
        is_unread = replayed[key] != _MISSING or _lookup_result(key, out) == ["0"]
        if key.startswith(_TESTED) and is_unread and key[len(_TESTED) :] not in replayed:
            changed.remove(key)
    for each in parts() if changed else ():
        own = [key for key, entry in each.items() if entry is None]
        changed.difference_update(own, (_TESTED + path for path in own))
    return min((key.rpartition("\0")[2] for key in changed), default=None)


def _is_asked_by_user(frame: FrameType | None) -> bool:
    """Whether the user's code made the call, directly or through the standard library."""
    while frame and is_standard(frame.f_code.co_filename):
        module = str(frame.f_globals.get("__name__"))
        if module.startswith(_HOUSEKEEPING) or frame.f_code.co_name in ("mkdir", "makedirs"):
            return False
        frame = frame.f_back
    return bool(frame and is_users(frame.f_code.co_filename))


def _lookup_result(key: str, out: Path) -> list[str]:
    """A file's size, or a hash of a folder's names other than those that any run adds."""
    path = key.rpartition("\0")[2]
    with suppress(OSError, ValueError):
        if key.startswith(_TESTED):
            return ["folder" if os.path.isdir(path) else str(os.path.getsize(path))]
        ours = {*os.path.relpath(out, path).split(os.sep)[:1], "__pycache__"}
        names = sorted(n for n in os.listdir(path) if n not in ours and not n.startswith("."))
        return [xxhash.xxh3_64_hexdigest(os.fsencode("/".join(names)))]
    return _MISSING


def path_of(stream: Any) -> str | None:
    """The path of an open file. Its `name` may be a descriptor, or relative to another folder."""
    paths = (f"/proc/self/fd/{stream.fileno()}", getattr(stream, "name", None))
    return next((each for each in paths if isinstance(each, str) and os.path.isfile(each)), None)


def content_hash(path: str) -> str:
    return _content_hash(path, _stamp(os.stat(path)))


@functools.lru_cache(_MAX_REMEMBERED)
def _content_hash(path: str, _stamp: str) -> str:
    digest = xxhash.xxh3_64()
    with open(path, "rb", buffering=0) as file:
        while data := file.read(MIB // 4):
            digest.update(data)
    return str(digest.hexdigest())


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def _is_changed(key: str, entry: list[str] | None, out: Path) -> bool:
    """A missing file that a library opened is no change: a new machine has yet to download it."""
    if entry and key.startswith((_TESTED, _LISTED)):
        return _lookup_result(key, out) != entry
    with suppress(OSError):
        if entry and _stamp(os.stat(key)) != entry[0]:
            return content_hash(key) != entry[1]
        return False
    return _NEEDED in (entry or ()) and ".cache" not in key.split(os.sep)
