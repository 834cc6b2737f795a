"""The guard record: a small file that tells, after a process has died, what its guard saw last.

The process holds a lock on its record, so a record that can be locked belongs to a dead process.
That holds across containers and reused pids. No failure here may reach the guarded program.
"""

import json
import os
import sys
import time
from contextlib import suppress
from typing import Any, NamedTuple

from memguard._locations import Location

if sys.platform != "win32":
    import fcntl

_VERSION = 1
_HEAD = f'{{"version": {_VERSION}, "used": '.encode()
USED_OFFSET, _USED_WIDTH = len(_HEAD), 20  # the C watchdog writes the figure in place
_LOCATION_HEAD = b', "grown_at": "'
LOCATION_OFFSET, LOCATION_WIDTH = (
    USED_OFFSET + _USED_WIDTH + len(_LOCATION_HEAD),
    1024,
)  # and the location too
_LONGEST_TEXT = 300
_MOST_KEPT = 20
_UNWRITTEN_FOR_S = 60
_MEMORY_IS_LIKELY_FROM = 0.9  # of the budget


class Record(NamedTuple):
    time: float
    pid: int
    host: str
    command: str  # the program's name; in older records, its whole command line
    used: int
    budget: int
    location: str | None
    path: str
    report: dict[str, Any] | None = None  # from slightly earlier than `used`
    grown_at: Location | None = None  # the line that took the usage to `used`

    @property
    def is_likely_oom(self) -> bool:
        return self.used >= _MEMORY_IS_LIKELY_FROM * self.budget


SUMMARY_FIELDS = Record._fields[:8]


def folder() -> str:
    state = os.environ.get("XDG_STATE_HOME", "")
    state = state if os.path.isabs(state) else os.path.expanduser("~/.local/state")
    return os.path.join(state, "memguard")


class RecordFile:
    """This process's record. `descriptor` is negative if it could not be opened."""

    _has_pruned = False

    def __init__(self) -> None:
        self._path = os.path.join(folder(), f"{os.getpid()}-{os.urandom(4).hex()}.json")
        self._tail_bytes = 0
        self._opened: list[int] = []
        self._status: os.stat_result | None = None

    @property
    def descriptor(self) -> int:
        """-1 if the program has closed it, even if its number has since been reused."""
        try:
            if self._status and not os.path.samestat(self._status, os.fstat(self._opened[0])):
                self._opened.clear()
            return self._opened[0]
        except (OSError, IndexError):
            self._opened.clear()
            return -1

    def open(self) -> None:
        with suppress(OSError):
            self._create()
            self._status = os.fstat(self.descriptor)
            if sys.platform != "win32":
                fcntl.flock(self.descriptor, fcntl.LOCK_EX)
        if not RecordFile._has_pruned:
            RecordFile._has_pruned = True
            for old in dead_records()[_MOST_KEPT:] if len(_paths()) > _MOST_KEPT + 1 else ():
                forget(old.path)

    def write(self, used_bytes: int, budget_bytes: int, location: str | None, report: str) -> None:
        """`report` is JSON."""
        fields = {
            "pid": os.getpid(),
            "host": os.uname().nodename if hasattr(os, "uname") else os.getenv("COMPUTERNAME", ""),
            "command": _program_name()[:_LONGEST_TEXT],
            "budget": budget_bytes,
            "location": location and location[-_LONGEST_TEXT:],
        }
        head = _HEAD + b"%*d" % (_USED_WIDTH, used_bytes) + _LOCATION_HEAD
        tail = f'", "report": {report}, {json.dumps(fields)[1:]}'.encode().ljust(self._tail_bytes)
        # After the first write, the location field belongs to the watchdog.
        parts = {0: head, LOCATION_OFFSET + LOCATION_WIDTH: tail}
        parts = parts if self._tail_bytes else {0: head + b" " * LOCATION_WIDTH + tail}
        with suppress(OSError):
            for offset, content in parts.items():
                os.lseek(self.descriptor, offset, os.SEEK_SET)
                os.write(self.descriptor, content)
            self._tail_bytes = len(tail)

    def close(self, *, remove: bool) -> None:
        """If interrupted, it may be called again."""
        if remove and sys.platform != "win32":
            forget(self._path)  # while it is still locked, so that no reader thinks that we died
        with suppress(OSError):
            # Popped and closed in one C call, which Ctrl-C cannot interrupt.
            list(map(os.close, map(self._opened.pop, [0] * (self.descriptor >= 0))))
        if remove and sys.platform == "win32":
            forget(self._path)

    def _create(self) -> None:
        if not os.path.isabs(self._path):
            raise FileNotFoundError("this user has no home folder")
        if not os.path.isdir(folder()):
            os.makedirs(folder(), mode=0o700, exist_ok=True)
        # Opened and stored in one call: a Ctrl-C between the two would leave it open.
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        self._opened.extend(map(os.open, [self._path], [flags], [0o600]))


def _program_name() -> str:
    """Not its arguments, which may hold a token."""
    main = sys.modules.get("__main__")
    module = getattr(getattr(main, "__spec__", None), "name", "").removesuffix(".__main__")
    return module or os.path.basename(str(getattr(main, "__file__", sys.executable)))


def _paths() -> list[str]:
    try:
        names = os.listdir(folder())
    except OSError:
        return []
    return [os.path.join(folder(), n) for n in names if "-" in n and n.endswith(".json")]


def dead_records() -> list[Record]:
    """The records of guarded processes that died, newest first."""
    records = filter(None, map(_read_if_dead, _paths()))
    return sorted(records, reverse=True, key=lambda each: each.time)


def take_unseen() -> Record | None:
    """The newest record, unless an earlier call returned it. The file is renamed to mark that."""
    newest = next(iter(dead_records()), None)
    if newest is None or newest.path.endswith(".seen.json"):
        return None
    with suppress(OSError):
        os.rename(newest.path, newest.path.removesuffix(".json") + ".seen.json")
    return newest


def forget(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)


def _read_if_dead(path: str) -> Record | None:
    with suppress(OSError, ValueError, KeyError, TypeError), open(path, "rb") as file:
        status = os.fstat(file.fileno())
        if not status.st_size:  # just made, or made on a full disk
            if time.time() - status.st_mtime > _UNWRITTEN_FOR_S:
                forget(path)
            return None
        if sys.platform != "win32":
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        fields = json.load(file)
        if sys.platform == "win32":  # it has no locks
            import psutil

            if psutil.pid_exists(fields["pid"]):
                return None
        if fields["version"] == _VERSION and os.path.exists(path):
            known = {name: fields[name] for name in SUMMARY_FIELDS[1:-1]}
            known.update(
                report=fields.get("report"), grown_at=_decode_location(fields.get("grown_at"))
            )
            return Record(time=status.st_mtime, path=path, **known)
    return None


def _decode_location(digits: str | None) -> Location | None:
    with suppress(ValueError):
        number, _, file = bytes.fromhex(digits or "").decode(errors="replace").partition(":")
        return Location(file, int(number))
    return None
