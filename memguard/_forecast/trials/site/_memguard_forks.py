"""Pays for a build's start-up once: trials are forked from a process that has been through it.

Until the build first looks at its sample, the process stops now and then between two steps of the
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
from typing import Any

notes: Any = importlib.import_module("_memguard_notes")
process: Any = importlib.import_module("_memguard_inheritance")

_REQUESTS = "/memguard-tracer/"
_LEAST_GAIN_S, _LEAST_GAIN_SHARE = 0.1, 0.05  # of the time so far, for a snapshot to be worth it
_IDLE_THREADS = ("jemalloc_bg_thd\n",)  # without it, jemalloc purges as it allocates
_PR_SET_CHILD_SUBREAPER = 36

_plan: dict[str, Any] = {}
_started_at = _tried_at = time.monotonic()
_shares_pages = False


def start(plan: dict[str, Any]) -> bool:
    """Whether this process may take snapshots."""
    _plan.update(plan)
    os.register_at_fork(before=_own_all_pages)
    return _ask("is_root")


def checkpoint() -> None:
    """Take a snapshot here, if it is safe and saves time."""
    global _tried_at
    now = time.monotonic()
    is_worth_it = now - _tried_at > max(_LEAST_GAIN_S, _LEAST_GAIN_SHARE * (now - _started_at))
    if is_worth_it and not notes.has_begun and not notes.has_contact():
        with notes.around_imports(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about forking with threads, which is checked here
            notes.is_forking_a_trial = True
            try:
                _fork_trials(process.Inheritance())
            except (process.Unsafe, OSError, RuntimeError) as error:
                notes.note("no_fork", reason=str(error))
            finally:
                notes.is_forking_a_trial = False
        _tried_at = time.monotonic()


def _ask(request: str) -> bool:
    return os.access(_REQUESTS + request, os.F_OK)


def _fork_trials(inherited: Any) -> None:
    """Returns in each trial, and never in the snapshot."""
    notes.note_memory("fork")
    process.stop_openmp()
    if _fork("save", inherited):
        return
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
                notes.end_start_up()
                return
    except BaseException as error:  # the snapshot must not go on with the build
        notes.note("bad_fork", reason=repr(error))
        os._exit(1)


def _fork(request: str, inherited: Any) -> bool:
    """True in the child, once the tracer has taken it for the trial."""
    global _shares_pages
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
    _shares_pages = True
    notes.become_main()
    notes.heap.libc().prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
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
