"""What a fork loses, changes or shares with its parent, and how a trial gets it back as it was."""

import contextlib
import importlib
import os
import re
import stat
import sys
from collections.abc import Iterator
from typing import Any

heap: Any = importlib.import_module("_memguard_heap")

_MOST_SHARED_BYTES = 1 << 16
_PAGE_BYTES, _PAGES_AT_ONCE = os.sysconf("SC_PAGE_SIZE"), 8192
# Runs of the top bytes of /proc/PID/pagemap's entries: pages present, with or without a file.
_FILE_PAGES, _ANONYMOUS_PAGES = rb"[\xa0\xa1]+", rb"\x80+"
_POPULATE_READ, _POPULATE_WRITE = 22, 23  # madvise(2), from Linux 5.14
_OMP_PAUSE_SOFT = 1


class Unsafe(Exception):
    """A fork would not behave as the process itself does."""


def stop_openmp() -> None:
    """GNU OpenMP hangs in a fork of a process that has its threads. It starts them again on use."""
    for path in {row[5] for row in _mappings("self") if "/libgomp" in row[-1]}:
        with contextlib.suppress(OSError, AttributeError):
            importlib.import_module("ctypes").CDLL(path).omp_pause_resource_all(_OMP_PAUSE_SOFT)


class Inheritance:
    """Made before the fork. Raises `Unsafe` if there is something that `restore` cannot mend."""

    def __init__(self) -> None:
        self._folder = os.getcwd()
        self._random = sys.modules["random"].getstate() if "random" in sys.modules else None
        self._files: list[tuple[int, str, int, int]] = []
        self._connections: list[int] = []
        self._inodes: dict[int, int] = {}  # by descriptor
        self._shared: dict[int, bytes] = {}  # by address
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            if descriptor > 2 and os.path.lexists(f"/proc/self/fd/{descriptor}"):
                self._add_descriptor(descriptor)
        for row in _mappings("self"):
            start, end = (int(each, 16) for each in row[0].split("-"))
            if row[1] == "rw-s":  # a lock of multiprocessing's, as any progress bar has
                if end - start > _MOST_SHARED_BYTES or not row[-1].endswith(" (deleted)"):
                    raise Unsafe(f"shared memory: {row[-1]}")
                self._shared[start] = sys.modules["ctypes"].string_at(start, end - start)

    def _add_descriptor(self, descriptor: int) -> None:
        path, status = os.readlink(f"/proc/self/fd/{descriptor}"), os.fstat(descriptor)
        self._inodes[descriptor] = status.st_ino
        if status.st_nlink and stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR):
            with open(f"/proc/self/fdinfo/{descriptor}") as file:
                _, position, _, flags, *_ = file.read().split()
            self._files.append((descriptor, path, int(flags, 8), int(position)))
        elif stat.S_ISSOCK(status.st_mode) and _is_tcp(descriptor):
            self._connections.append(descriptor)
        elif path not in ("/dev/null", "/dev/random", "/dev/urandom"):
            raise Unsafe(f"an open {path}")

    def restore(self) -> None:
        os.chdir(self._folder)
        if self._random:
            sys.modules["random"].setstate(self._random)
        for address, content in self._shared.items():
            sys.modules["ctypes"].memmove(address, content, len(content))
        for descriptor, path, flags, position in self._files:
            if self._is_still_open(descriptor):
                _move(os.open(path, flags), descriptor)
                os.lseek(descriptor, position, os.SEEK_SET)
        for descriptor in filter(self._is_still_open, self._connections):
            ours, theirs = importlib.import_module("socket").socketpair()
            theirs.close()  # as if the server had hung up on an idle connection
            ours.setblocking(os.get_blocking(descriptor))
            _move(ours.detach(), descriptor)

    def _is_still_open(self, descriptor: int) -> bool:
        """A library may close its own in a fork."""
        with contextlib.suppress(OSError):
            return os.fstat(descriptor).st_ino == self._inodes[descriptor]
        return False


def _is_tcp(descriptor: int) -> bool:
    socket = importlib.import_module("socket")
    with socket.socket(fileno=os.dup(descriptor)) as copy:
        is_listening = copy.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
        return bool(copy.proto == socket.IPPROTO_TCP and not is_listening)


def _move(new: int, descriptor: int) -> None:
    os.dup2(new, descriptor, inheritable=os.get_inheritable(descriptor))
    os.close(new)


def map_parents_files() -> None:
    """A fork leaves out the pages of code, whose return would blur the high-water mark."""
    _populate(os.getppid(), _FILE_PAGES, _POPULATE_READ)


def copy_shared_pages() -> bool:
    return _populate(os.getpid(), _ANONYMOUS_PAGES, _POPULATE_WRITE)


def _populate(pid: int, pattern: bytes, advice: int) -> bool:
    """Have this process touch the pages of that kind that `pid` has. False if it cannot."""
    madvise, word = heap.libc().madvise, sys.modules["ctypes"].c_size_t
    wanted = "rw" if advice == _POPULATE_WRITE else "r"
    with contextlib.suppress(OSError), open(f"/proc/{pid}/pagemap", "rb", buffering=0) as pagemap:
        for row in _mappings(pid):
            if not row[1].startswith(wanted) or (wanted == "r" and row[4] == "0"):
                continue
            start, end = (int(each, 16) // _PAGE_BYTES for each in row[0].split("-"))
            for first in range(start, end, _PAGES_AT_ONCE):
                count = min(_PAGES_AT_ONCE, end - first)
                kinds = os.pread(pagemap.fileno(), 8 * count, 8 * first)[7::8]
                for run in re.finditer(pattern, kinds):
                    address = (first + run.start()) * _PAGE_BYTES
                    madvise(word(address), word(len(run[0]) * _PAGE_BYTES), advice)
        return not madvise(word(0), word(0), advice)  # fails where the advice is unknown
    return False


def _mappings(pid: int | str) -> Iterator[list[str]]:
    with open(f"/proc/{pid}/maps", errors="replace") as file:
        yield from (line.rstrip("\n").split(None, 5) for line in file)
