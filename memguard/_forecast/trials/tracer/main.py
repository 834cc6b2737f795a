"""Starts a trial's command, traces it and all that it starts, and notes what they do.

The notes are JSON lines, in the file that the trial's own Pythons write to:

    root        the trial's first process, or the fork that now stands for it
    read        the sample was first opened to be read
    real_input  the input itself was opened, by a name that does not lead to the sample
    refused     the trial would have acted on something outside itself, and was ended
    exit        a process's memory as it ended
    status      the trial is over, and none of its processes is left
    failure     the command could not be started
"""

from __future__ import annotations

import ctypes
import errno
import json
import os
import resource
import signal
import stat
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from . import landlock, ptrace, state, syscalls, usage
from .caches import Caches
from .calls import Calls
from .changes import Changes
from .ipc import Ipc
from .processes import Processes
from .refusal import Refused
from .sockets import Sockets
from .view import Spot, View, fail, is_within

_ALL_CHILDREN = 0x40000000  # __WALL: threads too
_PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 36, 38
_STOP_SIGNALS = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)


class _Tracer:
    def __init__(self, plan_path: str) -> None:
        self._plan_path = plan_path
        plan = self._plan = _read_plan(plan_path)
        self._notes = os.open(plan["notes"], os.O_WRONLY | os.O_APPEND)
        self._view = View(plan["overlay"], plan["memory_overlay"])
        caches, is_open = Caches(plan["caches"]), plan["allows_network"]
        changes = self._changes = Changes(self._view, plan["writable"], caches, plan["scratch"])
        calls = Calls(
            self._view, changes, self._on_contact, self._on_request, allows_network=is_open
        )
        sockets = Sockets(
            calls.find, changes, plan["links"], allows_network=is_open, relay=plan["relay"]
        )
        processes = Processes(lambda: self._threads - self._idle, allows_network=is_open)
        self._internet, self._ipc = sockets.internet, Ipc(allows_network=is_open)
        owners = {"Sockets": sockets, "Processes": processes, "Ipc": self._ipc}
        self._handlers: dict[int, Callable[[ptrace.Call], int | None]] = {
            **dict.fromkeys(syscalls.FILE_CALLS, calls.handle),
            **{
                number: getattr(owners[owner], method)
                for number, (_, owner, method) in syscalls.OUTWARD_CALLS.items()
            },
        }
        folders = [plan["files"], plan["memory_overlay"]]
        self._state, self._usage = state.State(self._view, folders, plan["saved"]), usage.Usage()
        self._threads: set[int] = set()
        self._unfinished: dict[int, ptrace.Call] = {}  # by thread: calls whose return is awaited
        self._root = self._snapshot = 0  # the latter is the process that trials are forked from
        self._idle: set[int] = set()  # its threads
        self._has_started = False
        for path in filter(os.path.lexists, plan["hidden"]):
            changes.substitute(path, None)
        state.show_bytecode(self._changes, plan["bytecode"])
        self._begin_trial()

    def run(self, command: list[str]) -> None:
        try:
            self._root = self._start(command)
        except OSError as error:
            self._note("failure", errno=error.errno, text=error.strerror)
            return
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command decides what it means
        signal.signal(signal.SIGIO, lambda *_: self._check(self._internet.check_sinks))
        with suppress(ChildProcessError):
            while True:
                thread, status = os.waitpid(-1, _ALL_CHILDREN)
                if not os.WIFSTOPPED(status):
                    self._on_end(thread, status)
                    continue
                self._threads.add(thread)
                if self._status is not None and thread not in self._idle:
                    _kill(thread)
                with suppress(ProcessLookupError):
                    self._on_stop(thread, status >> 16, os.WSTOPSIG(status))

    def _start(self, command: list[str]) -> int:
        gate, opener = os.pipe()
        if pid := os.fork():
            try:
                ptrace.seize(pid)
            except OSError:
                _kill(pid)
                raise
            os.write(opener, b"!")
            return pid
        try:
            os.close(opener)
            if os.read(gate, 1):
                plan = self._plan
                caches = [folder for folder, _ in plan["caches"]]
                _become(command, ["/dev", "/proc", plan["scratch"], *plan["writable"], *caches])
        except OSError as error:
            self._note("failure", errno=error.errno, text=error.strerror)
        finally:
            os._exit(127)

    def _begin_trial(self) -> None:
        plan = self._plan = _read_plan(self._plan_path)
        self._input_ids = {tuple(each) for each in plan["input_ids"]}
        self._hidden = {path for path, sample in plan["substitutes"] if sample is None}
        self._hidden |= {path.rpartition("/")[0] for path in self._hidden}
        self._watched = set(plan["read"])
        self._has_contact = self._has_read = False
        self._status: int | None = None
        for path, sample in plan["substitutes"]:
            self._changes.substitute(path, sample)

    def _on_stop(self, thread: int, event: int, signal_number: int) -> None:
        how = ptrace.CONTINUE
        if event == ptrace.CALLING:
            call = ptrace.Call(thread)
            self._handle(call)
            if call.replaced or call.on_return:
                self._unfinished[thread], how = call, ptrace.UNTIL_RETURN
        elif signal_number == ptrace.RETURNING:
            self._check(self._unfinished.pop(thread).finish)
        elif not event:
            ptrace.resume(thread, how, signal_number)
            return
        elif event == ptrace.STOPPED and signal_number in _STOP_SIGNALS:
            how = ptrace.LISTEN
        elif event == ptrace.FORKED:
            self._threads.add(child := ptrace.event_message(thread))
            self._usage.on_start(child)
        elif event == ptrace.EXECUTED:
            self._on_exec(thread)
        elif event == ptrace.EXITING and (fields := self._usage.on_exit(thread)):
            self._note("exit", pid=thread, **fields)
        ptrace.resume(thread, how)

    def _handle(self, call: ptrace.Call) -> None:
        try:
            result = self._handlers[call.number](call)
        except OSError as error:
            result = -(error.errno or errno.EIO)
        except RecursionError:
            result = -errno.ENAMETOOLONG
        except Refused as refusal:
            call.answer(-errno.EPERM)
            self._refuse(refusal)
            return
        if result is not None:
            call.answer(result)

    def _check(self, check: Callable[[], None]) -> None:
        try:
            check()
        except Refused as refusal:
            self._refuse(refusal)

    def _refuse(self, refusal: Refused) -> None:
        """Given an error, a build might try again for minutes, or go on without its work."""
        memory = usage.memory(usage.sizes(self._root))
        self._note("refused", pid=self._root, **refusal.fields, **memory)
        for thread in self._threads - self._idle:
            _kill(thread)

    def _on_exec(self, pid: int) -> None:
        caller = ptrace.event_message(pid)  # a thread that calls exec takes its leader's id
        self._unfinished.pop(caller, None)
        self._threads -= {caller} - {pid}
        self._usage.on_start(pid)
        if not self._has_started:
            self._has_started = True
            self._note("root", pid=pid, is_fork=False)

    def _on_end(self, thread: int, status: int) -> None:
        self._threads.discard(thread)
        self._idle.discard(thread)
        self._unfinished.pop(thread, None)
        if thread == self._snapshot:
            self._snapshot = 0
        if thread == self._root:
            self._status = os.waitstatus_to_exitcode(status)
            for other in self._threads - self._idle:
                _kill(other)
        if self._root and self._status is not None and self._threads <= self._idle:
            self._root = 0
            self._check(self._internet.check_sinks)
            self._check(self._internet.check_missed)
            self._ipc.remove_all()
            self._changes.remove_partial_downloads()
            state.keep_bytecode(self._view, self._plan["bytecode"])
            times = {"running_s": self._usage.running_s, "waiting_s": self._usage.waiting_s}
            self._note("status", status=self._status, can_fork=bool(self._snapshot), **times)

    def _on_contact(self, thread: int, spot: Spot, reads: bool) -> None:
        """Contact is any access to what differs from one sample to the next."""
        is_sample = is_within(spot.source or "", self._plan["sample"])
        if not self._has_contact and (
            is_sample or (spot.path in self._hidden and (reads or not spot.status))
        ):
            self._has_contact = True
            with open(self._plan["contact"], "w") as file:
                file.write("!")
        if not reads or spot.status is None or not stat.S_ISREG(spot.mode):
            return
        if (spot.status.st_dev, spot.status.st_ino) in self._input_ids and not is_sample:
            self._input_ids.clear()
            self._note("real_input", path=spot.path)
        if not self._has_read and self._is_watched(spot.source or ""):
            self._has_read = True
            for pid in {usage.sizes(thread).get("Tgid", thread), self._root}:
                self._note("read", pid=pid, **usage.memory(usage.sizes(pid)))
                usage.restart_high_water(pid)

    def _is_watched(self, path: str) -> bool:
        while path and path not in self._watched:
            path = path.rpartition("/")[0]
        return bool(path)

    def _on_request(self, thread: int, request: str) -> None:
        """From a Python that forks its trials: see _memguard_forks.py."""
        name, _, number = request.partition("/")
        if name == "restore" and thread == self._snapshot:
            self._state.restore()
            self._begin_trial()
        elif name == "save" and thread == self._root:
            pids = {usage.sizes(each).get("Tgid", thread) for each in self._threads}
            others = pids - {thread, int(number), self._snapshot}
            if self._has_contact or others or self._ipc.has_objects():
                raise fail(errno.EBUSY)
            state.keep_bytecode(self._view, self._plan["bytecode"])
            self._state.save()
            if self._snapshot:
                _kill(self._snapshot)
            self._snapshot = thread
            self._idle = {thread, *map(int, os.listdir(f"/proc/{thread}/task"))}
            self._hand_over(int(number), is_snapshot=True)
        elif name == "run" and thread == self._snapshot:
            self._hand_over(int(number), is_snapshot=False)
        elif name != "is_root" or thread != self._root:
            raise fail(errno.EPERM)

    def _hand_over(self, pid: int, *, is_snapshot: bool) -> None:
        self._root = pid
        self._usage.begin_with(pid)
        self._note("root", pid=pid, is_fork=True, is_snapshot=is_snapshot)

    def _note(self, event: str, **fields: object) -> None:
        line = json.dumps({"event": event, "at": time.time(), **fields})
        os.write(self._notes, line.encode() + b"\n")


def _read_plan(path: str) -> dict[str, Any]:
    with open(path) as file:
        return dict(json.load(file))


def _kill(thread: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(thread, signal.SIGKILL)


def _become(command: list[str], writable: list[str]) -> None:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
        signal.signal(number, signal.SIG_DFL)
    with open("/proc/self/environ", "rb") as file:  # Python may have added a locale to its own
        pairs = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the kernel would write a real file
    prctl = ctypes.CDLL(None).prctl
    # As a subreaper it keeps orphans in its tree, where they are counted.
    for option in (_PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS):
        prctl(option, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    landlock.restrict(folder or "/" for folder in writable)
    syscalls.install_filter()
    os.execvpe(command[0], command, {name: value for name, _, value in pairs if name})


def main() -> None:
    _Tracer(sys.argv[1]).run(sys.argv[2:])
