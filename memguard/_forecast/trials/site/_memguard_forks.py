"""Pays for a build's start-up once: trials are forked from a process that has been through it.

Until the build first looks at its sample, the process stops now and then between two lines of the
user's code, and forks. The child goes on with the trial. The parent stays behind as the snapshot,
in place of any earlier one, and forks again for each later trial. No snapshot is taken while there
is anything that a fork would lose or that trials would share: a thread, a child, a pipe, a device.
"""

import contextlib
import importlib
import json
import os
import re
import stat
import sys
import time
import warnings
from collections.abc import Iterator
from typing import Any

notes: Any = importlib.import_module("_memguard_notes")

_REQUESTS = "/memguard-tracer/"
_LEAST_GAIN_S, _LEAST_GAIN_SHARE = 0.1, 0.05  # of the time so far, for a snapshot to be worth it
_MOST_EVENTS = 5_000_000  # being watched slows a long loop
_LIBRARY_FOLDERS = (os.path.dirname(os.__file__), __file__.rpartition("/_forecast/")[0], "<frozen")
_IDLE_THREADS = ("jemalloc_bg_thd\n",)  # without it, jemalloc purges as it allocates
_MOST_SHARED_BYTES = 1 << 16
_PAGE_BYTES, _PAGES_AT_ONCE = os.sysconf("SC_PAGE_SIZE"), 8192
# Runs of the top bytes of /proc/PID/pagemap's entries: pages present, with or without a file.
_FILE_PAGES, _ANONYMOUS_PAGES = rb"[\xa0\xa1]+", rb"\x80+"
_POPULATE_READ, _POPULATE_WRITE = 22, 23  # madvise(2), from Linux 5.14
_PR_SET_CHILD_SUBREAPER, _OMP_PAUSE_SOFT = 36, 1

_plan: dict[str, Any] = {}
_build_files: set[str] = set()
_pid = _contact = _event_count = 0
_started_at = _tried_at = time.monotonic()
_is_watching = _shares_pages = False


class _Unsafe(Exception):
    """A fork would not behave as the process itself does."""


def start(plan: dict[str, Any]) -> None:
    global _pid, _contact, _is_watching
    if _ask("is_root"):
        _plan.update(plan)
        _pid, _contact, _is_watching = os.getpid(), os.open(plan["contact"], os.O_RDONLY), True
        os.register_at_fork(before=_own_all_pages)
        notes.around_imports = unwatched
        sys.settrace(_on_call)


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """For an import, which has no place to fork and would only be slowed."""
    was_watched = sys.gettrace() is _on_call
    if was_watched:
        sys.settrace(None)
    try:
        yield
    finally:
        if was_watched and _is_watching and sys.gettrace() is None:
            sys.settrace(_on_call)


def before_call(build: Any) -> None:
    """The build is the user's code wherever it is installed."""
    _build_files.add(getattr(getattr(build, "__code__", None), "co_filename", ""))
    _checkpoint()


def _checkpoint() -> None:
    """Take a snapshot here, if it is safe and saves time."""
    global _tried_at
    now = time.monotonic()
    is_worth_it = now - _tried_at > max(_LEAST_GAIN_S, _LEAST_GAIN_SHARE * (now - _started_at))
    if _still_watching() and is_worth_it:
        with unwatched(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about forking with threads, which is checked here
            try:
                _fork_trials(_Inheritance())
            except (_Unsafe, OSError, RuntimeError) as error:
                notes.note("no_fork", reason=str(error))
        _tried_at = time.monotonic()


def _still_watching() -> bool:
    global _is_watching
    if _is_watching and (
        os.getpid() != _pid or _event_count > _MOST_EVENTS or os.fstat(_contact).st_size
    ):
        _is_watching = False
    if not _is_watching and sys.gettrace() is _on_call:
        sys.settrace(None)
    return _is_watching


def _on_call(frame: Any, _event: str, _value: object) -> Any:
    global _event_count
    _event_count += 1
    if not _event_count % 256:
        _still_watching()
    file = frame.f_code.co_filename
    is_library = file.startswith(_LIBRARY_FOLDERS) or "-packages/" in file
    if is_library and file not in _build_files and frame.f_globals.get("__name__") != "__main__":
        return None
    # Python 3.10 copies the variables of a function that is watched, and so keeps them alive.
    return _on_line if sys.version_info >= (3, 11) or frame.f_code.co_name == "<module>" else None


def _on_line(_frame: Any, event: str, _value: object) -> Any:
    global _event_count
    _event_count += 10
    if event == "line":
        _checkpoint()
    return _on_line if _is_watching else None


def _ask(request: str) -> bool:
    return os.access(_REQUESTS + request, os.F_OK)


def _fork_trials(inherited: "_Inheritance") -> None:
    """Returns in each trial, and never in the snapshot."""
    global _is_watching
    notes.note_memory("fork")
    _stop_openmp()
    if _fork("save", inherited):
        return
    _is_watching = False
    try:
        while True:
            with contextlib.suppress(ChildProcessError):
                while True:
                    os.wait()
            with open(_plan["orders"], "rb", buffering=0) as orders:
                order = json.loads(orders.readline())
            if not _ask("restore"):
                os._exit(1)
            if _fork("run", inherited):
                notes.begin_trial(order)
                return
    except BaseException as error:  # the snapshot must not go on with the build
        notes.note("bad_fork", reason=repr(error))
        os._exit(1)


def _fork(request: str, inherited: "_Inheritance") -> bool:
    """True in the child, once the tracer has taken it for the trial."""
    global _pid, _shares_pages
    gate, opener = os.pipe()
    shared_before, _shares_pages = _shares_pages, False
    try:
        if pid := os.fork():
            # Only now, since some libraries end their threads at a fork, and start them on use.
            threads = _needed_threads()
            if threads or not _ask(f"{request}/{pid}"):
                os.kill(pid, 9)
                os.waitpid(pid, 0)
                raise _Unsafe(f"threads {threads}" if threads else "other processes, or its files")
            os.write(opener, b"!")
            return False
        os.read(gate, 1)
    except BaseException:
        _shares_pages = shared_before
        raise
    finally:
        os.close(gate)
        os.close(opener)
    _pid, _shares_pages = os.getpid(), True
    notes.become_main()
    notes.libc().prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        inherited.restore()
    except OSError as error:
        notes.note("bad_fork", reason=repr(error))
        os._exit(1)
    # A fork leaves out the pages of code, whose return would blur the high-water mark.
    _populate(os.getppid(), _FILE_PAGES, _POPULATE_READ)
    return True


def _needed_threads() -> list[str]:
    threading = sys.modules.get("threading")
    threads = threading.enumerate() if threading else ()
    idle_ids = {os.getpid(), *(t.native_id for t in threads if type(t).__name__ == "TMonitor")}
    names = []
    for thread in set(map(int, os.listdir("/proc/self/task"))) - idle_ids:
        with contextlib.suppress(OSError), open(f"/proc/self/task/{thread}/comm") as file:
            names.append(file.read())
    return [name.strip() for name in names if name not in _IDLE_THREADS]


def _stop_openmp() -> None:
    """GNU OpenMP hangs in a fork of a process that has its threads. It starts them again on use."""
    for path in {row[5] for row in _mappings("self") if "/libgomp" in row[-1]}:
        with contextlib.suppress(OSError, AttributeError):
            importlib.import_module("ctypes").CDLL(path).omp_pause_resource_all(_OMP_PAUSE_SOFT)


class _Inheritance:
    """What a fork shares with its parent or changes, and each trial needs as it was."""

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
                    raise _Unsafe(f"shared memory: {row[-1]}")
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
            raise _Unsafe(f"an open {path}")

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


def _own_all_pages() -> None:
    """Workers are counted by their shares of pages, of which the snapshot must then have none."""
    global _shares_pages
    if _shares_pages:
        _shares_pages = False
        if not _populate(os.getpid(), _ANONYMOUS_PAGES, _POPULATE_WRITE):
            notes.note("bad_fork", reason="its pages cannot be told from the snapshot's")


def _populate(pid: int, pattern: bytes, advice: int) -> bool:
    """Have this process touch the pages of that kind that `pid` has. False if it cannot."""
    madvise, word = notes.libc().madvise, sys.modules["ctypes"].c_size_t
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
