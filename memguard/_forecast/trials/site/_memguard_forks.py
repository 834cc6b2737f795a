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
import sys
import time
import warnings
from collections.abc import Iterator
from typing import Any

notes: Any = importlib.import_module("_memguard_notes")
process: Any = importlib.import_module("_memguard_inheritance")

_REQUESTS = "/memguard-tracer/"
_LEAST_GAIN_S, _LEAST_GAIN_SHARE = 0.1, 0.05  # of the time so far, for a snapshot to be worth it
_MOST_EVENTS = 5_000_000  # being watched slows a long loop
_LIBRARY_FOLDERS = (os.path.dirname(os.__file__), __file__.rpartition("/_forecast/")[0], "<frozen")
_IDLE_THREADS = ("jemalloc_bg_thd\n",)  # without it, jemalloc purges as it allocates
_PR_SET_CHILD_SUBREAPER = 36

_plan: dict[str, Any] = {}
_build_files: set[str] = set()
_pid = _contact = _event_count = 0
_started_at = _tried_at = time.monotonic()
_is_watching = _shares_pages = False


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
                _fork_trials(process.Inheritance())
            except (process.Unsafe, OSError, RuntimeError) as error:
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


def _fork_trials(inherited: Any) -> None:
    """Returns in each trial, and never in the snapshot."""
    global _is_watching
    notes.note_memory("fork")
    process.stop_openmp()
    if _fork("save", inherited):
        return
    _is_watching = False
    try:
        while True:
            with contextlib.suppress(ChildProcessError):
                while True:
                    os.wait()
            with open(_plan["orders"], "rb", buffering=0) as orders:
                order = json.loads(next(line for line in orders if line.strip()))
            if not _ask("restore"):
                os._exit(1)
            if _fork("run", inherited):
                with open(_plan["orders"], "rb", buffering=0) as orders:
                    orders.readline()  # an empty one, once it is being measured
                notes.begin_trial(order)
                return
    except BaseException as error:  # the snapshot must not go on with the build
        notes.note("bad_fork", reason=repr(error))
        os._exit(1)


def _fork(request: str, inherited: Any) -> bool:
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
                raise process.Unsafe(
                    f"threads {threads}" if threads else "other processes, or its files"
                )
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
    process.map_parents_files()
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


def _own_all_pages() -> None:
    """Workers are counted by their shares of pages, of which the snapshot must then have none."""
    global _shares_pages
    if _shares_pages:
        _shares_pages = False
        if not process.copy_shared_pages():
            notes.note("bad_fork", reason="its pages cannot be told from the snapshot's")
