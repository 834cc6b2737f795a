"""The streams of a command that may be run again: inputs to rewind, and outputs to hold back."""

from __future__ import annotations

import ctypes
import os
import select
import shutil
import stat
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from memguard._host.scratch import scratch_folder
from memguard._sizes import KIB, MIB

if sys.platform != "win32":
    import fcntl
    import termios

_TAIL_BYTES = 64 * KIB
_MOST_HELD_FOR_A_PIPE_BYTES = 64 * MIB  # its reader may be waiting to compress it, or to stop
_IN_ACCESS = 1
_CHECK_FOR_END_EVERY_S = 0.1


class Inputs:
    """The command's input descriptors, which it reads directly. A terminal needs no rewinding."""

    def __init__(self, other_descriptors: Sequence[int]) -> None:
        self._offsets: dict[int, int] = {}
        self._pipes: dict[int, _Pipe] = {}
        for descriptor in (0, *other_descriptors):
            mode, access = os.fstat(descriptor).st_mode, _access(descriptor)
            if access == os.O_WRONLY:
                continue
            if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
                self._pipes[descriptor] = _Pipe(descriptor)
            elif descriptor == 0 or access == os.O_RDONLY:  # a log must not be written over
                with suppress(OSError):
                    self._offsets[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)

    def rewind(self) -> str | None:
        """Rewinds the files. Returns the name of a pipe that was read, if there is one."""
        for descriptor, pipe in self._pipes.items():
            if pipe.may_have_been_read():
                return f"descriptor {descriptor}" if descriptor else "stdin"
        for descriptor, offset in self._offsets.items():
            os.lseek(descriptor, offset, os.SEEK_SET)
        return None


class _Pipe:
    """Many commands inherit a pipe that they never read. Linux can tell."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._reads: int | None = None
        if sys.platform == "linux":
            libc, path = ctypes.CDLL(None), b"/proc/self/fd/%d" % descriptor
            reads = libc.inotify_init1(os.O_CLOEXEC)
            if reads >= 0 and libc.inotify_add_watch(reads, path, _IN_ACCESS) >= 0:
                self._reads, self._first_bytes = reads, _waiting_bytes(descriptor)

    def may_have_been_read(self) -> bool:
        if self._reads is None or _waiting_bytes(self._reads):
            return True
        # inotify misses recv, and splice before Linux 6.5.
        return _waiting_bytes(self._descriptor) < self._first_bytes


class HeldStdout:
    """Buffers an attempt's stdout until it is known to be the last attempt."""

    def __init__(self) -> None:
        self.has_overflowed = False  # from then on, output is passed straight through
        with scratch_folder() as folder:
            self._file = tempfile.TemporaryFile(dir=os.path.dirname(folder))  # noqa: SIM115
            self._most_bytes = shutil.disk_usage(folder).free // 2
        if not stat.S_ISREG(os.fstat(1).st_mode):
            self._most_bytes = min(self._most_bytes, _MOST_HELD_FOR_A_PIPE_BYTES)

    def write(self, chunk: bytes) -> None:
        if not self.has_overflowed and self._file.tell() + len(chunk) > self._most_bytes:
            self.has_overflowed = True
            self._flush()
        if self.has_overflowed:
            _write_all(1, chunk)
        else:
            self._file.write(chunk)

    def discard(self) -> None:
        self._file.seek(0)
        self._file.truncate()

    def close(self) -> None:
        with self._file, suppress(BrokenPipeError):
            self._flush()

    def _flush(self) -> None:
        self._file.seek(0)
        while chunk := self._file.read(MIB):
            _write_all(1, chunk)
        self.discard()


class Outputs:
    """Captures the end of one attempt's stderr, and passes all of it on unchanged.

    A file is read afterwards. Anything else is relayed, a terminal through a pseudo-terminal. If
    stdout has the same destination it is a log, and takes the same route to keep the order. Any
    other file or pipe on stdout may be the job's result, so it is held back.
    """

    def __init__(self, held: HeldStdout) -> None:
        self.streams: dict[int, int] = {}
        self.last_errors = ""
        self._held, self._before = held, (os.fstat(1), os.fstat(2))
        self._tail = b""
        self._has_ended = False
        self._relays: dict[int, threading.Thread] = {}

    def __enter__(self) -> Outputs:
        is_merged = os.get_inheritable(1) and os.path.samestat(*self._before)
        if os.get_inheritable(1) and not is_merged and not stat.S_ISCHR(self._before[0].st_mode):
            self._start_relay(1, os.pipe(), self._held.write)
        is_file = stat.S_ISREG(self._before[1].st_mode) and os.access("/proc/self/fd/2", os.R_OK)
        if not is_file and os.get_inheritable(2):
            self._start_relay(2, _terminal() if os.isatty(2) else os.pipe(), self._on_errors)
            self.streams.update({1: self.streams[2]} if is_merged else {})
            self.copy_window_size()
        return self

    def __exit__(self, *_error: object) -> None:
        self._has_ended = True
        for descriptor, relay in self._relays.items():
            os.close(self.streams.pop(descriptor))
            relay.join()
        if 2 not in self._relays:
            with suppress(OSError), open("/proc/self/fd/2", "rb") as file:
                file.seek(max(self._before[1].st_size, os.fstat(2).st_size - _TAIL_BYTES))
                self._tail = file.read(_TAIL_BYTES)
        self.last_errors = self._tail.decode(errors="replace")

    def _start_relay(
        self, descriptor: int, ends: tuple[int, int], write: Callable[[bytes], None]
    ) -> None:
        source, self.streams[descriptor] = ends
        self._relays[descriptor] = threading.Thread(
            target=self._copy, args=(source, write), daemon=True
        )
        self._relays[descriptor].start()

    def _on_errors(self, chunk: bytes) -> None:
        self._tail = (self._tail + chunk)[-_TAIL_BYTES:]
        _write_all(2, chunk)

    def copy_window_size(self) -> None:
        if sys.platform != "win32" and 2 in self.streams:
            with suppress(OSError):  # no terminal
                size = fcntl.ioctl(2, termios.TIOCGWINSZ, bytes(8))
                fcntl.ioctl(self.streams[2], termios.TIOCSWINSZ, size)

    def _copy(self, source: int, write: Callable[[bytes], None]) -> None:
        """If the reader closes, so does `source`, and the command gets the broken pipe itself."""
        with suppress(OSError), open(source, "rb", buffering=0):
            while self._waits_for_more(source) and (chunk := os.read(source, _TAIL_BYTES)):
                write(chunk)

    def _waits_for_more(self, source: int) -> bool:
        """A process that could not be killed may hold the other end open forever."""
        while sys.platform != "win32":
            had_ended = self._has_ended
            if select.select([source], [], [], _CHECK_FOR_END_EVERY_S)[0]:
                break
            if had_ended:
                return False
        return True


def _write_all(descriptor: int, chunk: bytes) -> None:
    while chunk:
        try:
            chunk = chunk[os.write(descriptor, chunk) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


def _terminal() -> tuple[int, int]:
    if sys.platform == "win32":
        return os.pipe()
    ours, theirs = os.openpty()
    settings = termios.tcgetattr(2)
    settings[1] &= ~termios.OPOST  # the real terminal adds the carriage returns
    termios.tcsetattr(theirs, termios.TCSANOW, settings)
    return ours, theirs


def _access(descriptor: int) -> int:
    if sys.platform == "win32":
        return os.O_RDONLY
    return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE


def _waiting_bytes(descriptor: int) -> int:
    with suppress(OSError):  # a listening socket
        return int.from_bytes(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)), sys.byteorder)
    return 0
