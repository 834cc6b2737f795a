"""Detects that several attempts append to one file, whichever library or process writes it.

No hook sees native code open a file, so the file itself must show whether it was recreated. A
removed file has a new inode. A truncated file loses its pages, and Linux then drops even private
copies of them from every mapping. So a marker written to a private mapping of the first page
survives only if the file is changed in place.
"""

from __future__ import annotations

import collections
import ctypes
import itertools
import mmap
import os
import re
import stat
import time
import weakref
from collections.abc import Collection, Iterator
from contextlib import suppress

import psutil

from memguard._errors import InputError
from memguard._process import audit
from memguard._resize.sources import RETRY_WOULD_APPEND, UNCHECKED

_is_database_name = re.compile(r"(?is).*\.(h5|hdf5?|h5ad|nc4?|db3?|sqlite3?|duckdb|ddb)").fullmatch
_is_database_head = re.compile(rb"(?s)\x89HDF|SQLite format 3|.{8}DUCK").match
_EMPTY_DUCKDB_BYTES = 12_288  # its headers
_MOST_ENTRIES, _MOST_FILES = 5000, 1000  # entries listed below each folder; files watched
_CLOCK_LAG_NS = 20_000_000  # of files' times


class InPlaceWrites:
    """`texts` are the strings in the retried code, any of which may name a file or a folder."""

    def __init__(self) -> None:
        self._started_ns = time.time_ns() - _CLOCK_LAG_NS
        self._files: dict[str, _File] = {}
        self._written: set[str] = set()  # by a failed attempt

    def start(self, texts: Collection[str]) -> None:
        """Before the first attempt, so that an earlier database is never added to twice."""
        named = _named(texts)
        paths = [path for path in _files_near(texts) if _is_database_name(path)]
        self._watch({*paths, *named}, named=())

    def note_failure(self, texts: Collection[str]) -> None:
        self._raise_if_added_to(self._files)
        named = _named(texts)
        self._written = {path for path in (*named, *_files_near(texts)) if self._is_written(path)}
        self._watch(self._written, named)

    def check(self) -> None:
        """After the attempt that has finished."""
        try:
            self._raise_if_added_to(self._written & self._files.keys())
        finally:
            self._files.clear()

    def on_event(self, event: audit.Event) -> None:
        """A mapping would keep a removed file on the disk, and on NFS in its folder."""
        if self._files and event.name in ("os.remove", "shutil.rmtree"):
            gone = os.path.join(os.path.realpath(event.path), "")
            for path in [each for each in self._files if (each + os.sep).startswith(gone)]:
                del self._files[path]

    def _is_written(self, path: str) -> bool:
        if path in self._files and path not in self._written:
            return self._files[path].has_changed()
        with suppress(OSError):
            return os.stat(path).st_mtime_ns >= self._started_ns and os.path.isfile(path)
        return False

    def _watch(self, paths: Collection[str], named: Collection[str]) -> None:
        """Watches all databases, but other files only if `named`, since they may be logs."""
        open_paths = {each.path for each in psutil.Process().open_files()} if paths else set()
        for path in sorted(paths, key=lambda each: not _is_database_name(each))[:_MOST_FILES]:
            self._files.pop(path, None)
            with suppress(OSError):
                file = _File(path, is_open=path in open_paths)
                if file.is_database or (path in named and not path.endswith(".log")):
                    self._files[path] = file

    def _raise_if_added_to(self, paths: Collection[str]) -> None:
        if path := min((each for each in paths if self._files[each].was_added_to()), default=None):
            what = "and so has the retry" if path in self._written else RETRY_WOULD_APPEND
            self._files.clear()
            raise InputError(
                f"a failed attempt has added to {path}, {what}. Recreate that file at the start "
                f"of each attempt. {UNCHECKED}"
            )


class _File:
    """A file's current state. If it `is_open` in this process, it is not opened again, since
    closing it would drop the process's locks."""

    def __init__(self, path: str, *, is_open: bool) -> None:
        self._path, self._stamp, self._address = path, _stamp(path), 0
        _, size_bytes, _, log_bytes = self._stamp
        self.is_database = bool(size_bytes and _is_database_name(path))
        if is_open or not size_bytes:
            return
        with open(path, "rb", buffering=0) as file:
            head = file.read(16)
            is_empty = head[8:12] == b"DUCK" and size_bytes + log_bytes <= _EMPTY_DUCKDB_BYTES
            self.is_database = bool(_is_database_head(head)) and not is_empty
            if is_empty:
                return
            self._mark = os.urandom(8)
            with suppress(OSError):  # only Linux has that file
                self._leave_mark(file.fileno())

    def has_changed(self) -> bool:
        return _stamp(self._path) != self._stamp

    def was_added_to(self) -> bool:
        inode, size_bytes, *_ = _stamp(self._path)
        if inode != self._stamp[0] or not self.has_changed():
            return False
        if not self._address:
            return self.is_database
        return (self.is_database or size_bytes > self._stamp[1]) and self._has_mark()

    def _leave_mark(self, descriptor: int) -> None:
        """Python's own `mmap` keeps the descriptor, and so would drop locks when it is closed."""
        with open("/proc/self/mem", "r+b", buffering=0) as memory:
            libc, length = ctypes.CDLL(None), ctypes.c_size_t(len(self._mark))
            libc.mmap.restype = ctypes.c_long
            access = mmap.PROT_READ | mmap.PROT_WRITE
            address = libc.mmap(None, length, access, mmap.MAP_PRIVATE, descriptor, ctypes.c_long())
            if address != -1:
                weakref.finalize(self, libc.munmap, ctypes.c_void_p(address), length)
                os.pwrite(memory.fileno(), self._mark, address)
                self._address = address

    def _has_mark(self) -> bool:
        """Not through the address itself, which gives SIGBUS while the file is empty."""
        with suppress(OSError), open("/proc/self/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), len(self._mark), self._address) == self._mark
        return False


def _stamp(path: str) -> tuple[int, int, int, int]:
    """Its inode, size and time, and the size of its write-ahead log."""
    with suppress(OSError):
        if stat.S_ISREG((status := os.stat(path)).st_mode):
            logs = filter(os.path.isfile, (f"{path}.wal", f"{path}-wal"))
            log_bytes = sum(map(os.path.getsize, logs))
            return status.st_ino, status.st_size, status.st_mtime_ns, log_bytes
    return 0, 0, 0, 0


def _named(texts: Collection[str]) -> set[str]:
    paths = map(os.path.realpath, filter(os.path.isfile, texts))
    return {path for path in paths if not path.startswith(("/proc/", "/sys/", "/dev/"))}


def _files_near(texts: Collection[str]) -> set[str]:
    """The files below the working folder and any named folder, and beside any other named path."""
    below = {os.path.realpath(each) for each in filter(os.path.isdir, (os.curdir, *texts))}
    beside = set(map(os.path.realpath, filter(os.path.isdir, map(os.path.dirname, texts))))
    found = (
        itertools.islice(_entries(top, is_deep=top in below and top != os.sep), _MOST_ENTRIES)
        for top in below | beside
    )
    return {entry.path for entries in found for entry in entries}


def _entries(top: str, *, is_deep: bool) -> Iterator[os.DirEntry[str]]:
    """Breadth first. Hidden entries belong to other programs, and are left out."""
    folders = collections.deque([top])
    while folders:
        with suppress(OSError), os.scandir(folders.popleft()) as entries:
            for entry in (each for each in entries if not each.name.startswith(".")):
                if is_deep and entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                yield entry
