"""Records for which block each child process was started. A child of unknown origin is no block's.

A child is a block's *own* if the block's code starts it directly, as with `subprocess.run` or
`Pool()`. It only *serves* the block if a library, or a thread or task of the block's, starts it: an
executor or a DataLoader that is older than the block may start its workers there, and keep them.
"""

import contextvars
import os
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from types import FrameType
from typing import Any, NamedTuple

from memguard._guard.adapters import Adapter
from memguard._guard.scope import Scope, open_scopes, scopes_here
from memguard._host import procfs
from memguard._host.usage import ProcessState, process_state
from memguard._profile import frames

_STARTING_PACKAGES = ("asyncio", "memguard", "multiprocess", "multiprocessing", "os", "subprocess")
_THREAD_MARK = "_memguard_serials"
_MOST_MARKS = 16  # a context outlives its guards, so only the latest are kept
_PRUNED_FROM_COUNT = 1024


class Origin(NamedTuple):
    start_time: float
    owned_by: frozenset[int]  # guards, by serial
    serves: frozenset[int]  # with those that own it
    group: int  # the same for the workers of one pool


_origins: dict[int, Origin] = {}
_context_serials = contextvars.ContextVar[tuple[int, ...]]("memguard", default=())


def mark_context(scope: Scope) -> None:
    """Tasks that the block creates inherit the mark."""
    _context_serials.set((*_context_serials.get(), scope.serial)[-_MOST_MARKS:])


def known(states: Mapping[int, ProcessState]) -> dict[int, Origin]:
    adopt(states)
    return {pid: _origins[pid] for pid in states}


def adopt(states: Mapping[int, ProcessState]) -> None:
    """Each descendant that was not seen to start gets its parent's origin, or its thread's."""
    new_pids = [pid for pid, state in states.items() if not _is_known(pid, state)]
    for pid in sorted(new_pids, key=lambda pid: (states[pid].start_time, pid)):
        state = states[pid]
        if state.parent_pid in states and state.parent_pid in _origins:
            origin = _origins[state.parent_pid]._replace(start_time=state.start_time)
        else:
            origin = Origin(state.start_time, frozenset(), _served_by_thread(pid), pid)
        if not _is_known(pid, state):  # its starter may have recorded it meanwhile
            _origins[pid] = origin
    if len(_origins) > _PRUNED_FROM_COUNT + len(states):
        for pid in [pid for pid in list(_origins) if process_state(pid) is None]:
            del _origins[pid]


def forget() -> None:
    _origins.clear()


class Starts(Adapter):
    """Wraps the calls of one module that start a process or a thread."""

    def install(self, library: Any) -> None:
        if library is threading:
            self.wrap(threading.Thread, "start", _start_thread)
        elif library is os:
            if hasattr(os, "fork"):
                self.wrap(os, "fork", _fork)
        elif hasattr(library, "Popen"):
            self.wrap(library.Popen, "_execute_child", _start_process)
        else:
            self.wrap(library.BaseProcess, "start", _start_process)


STARTING_MODULES = (
    "os",
    "threading",
    "subprocess",
    "multiprocessing.process",
    "multiprocess.process",
)


def _start_thread(start: Callable[..., None], thread: threading.Thread) -> None:
    vars(thread)[_THREAD_MARK] = served_here()
    start(thread)


def _start_process(start: Callable[..., Any], process: Any, *arguments: Any, **options: Any) -> Any:
    result = start(process, *arguments, **options)
    _remember(process.pid)
    return result


def _fork(fork: Callable[[], int]) -> int:
    if pid := fork():
        _remember(pid)
    return pid


def _remember(pid: int) -> None:
    if (state := process_state(pid)) is None:
        return
    stack = frames.stack(sys._getframe())
    starter = next(
        (f for f in stack if frames.module_of(f).partition(".")[0] not in _STARTING_PACKAGES), None
    )
    is_direct = starter is None or frames.is_users(starter.f_code.co_filename)
    owned_by = _serials(scopes_here() if is_direct else ())
    _origins[pid] = Origin(state.start_time, owned_by, served_here(), _group_of(starter))


def _group_of(starter: FrameType | None) -> int:
    """The library object that is starting the child, or else the function."""
    for frame in frames.stack(starter):
        if frames.is_users(frame.f_code.co_filename):
            break
        if frame.f_code.co_varnames[:1] == ("self",):
            return id(frame.f_locals.get("self"))
    return id(starter and starter.f_code)


def _is_known(pid: int, state: ProcessState) -> bool:
    return pid in _origins and _origins[pid].start_time == state.start_time


def _serials(scopes: Iterable[Scope]) -> frozenset[int]:
    return frozenset(scope.serial for scope in scopes)


def served_here() -> frozenset[int]:
    """The guards, by serial, whose blocks are running this code or started its thread or task."""
    inherited = vars(threading.current_thread()).get(_THREAD_MARK, ())
    return _serials(scopes_here()).union(inherited, _context_serials.get())


def _served_by_thread(pid: int) -> frozenset[int]:
    """For a child that native code has started, as `os.system` does."""
    # Not `threading.enumerate`: this also runs at entry, where Ctrl-C could leave its lock held.
    threads = list(threading._active.values())  # type: ignore[attr-defined]
    if len(threads) > 1:  # not every kernel lists a thread's children; then none is found
        threads = [thread for thread in threads if b"%d" % pid in _children_of(thread)]
    ids = {thread.ident for thread in threads}
    served = _serials(scope for scope in list(open_scopes) if scope.owner.thread_id in ids)
    return served.union(*(vars(thread).get(_THREAD_MARK, ()) for thread in threads))


def _children_of(thread: threading.Thread) -> list[bytes]:
    return procfs.read(f"/proc/self/task/{thread.native_id}/children").split()
