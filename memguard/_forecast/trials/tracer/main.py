"""Starts a trial's command, traces it and all that it starts, and logs what they do.

The events are JSON lines, in the file that the trial's own Pythons write to:

    root          the trial's first process has started
    access        the sample was first examined, listed or opened
    read          the sample was first opened for reading
    blocked       the trial would have acted on something outside itself, and was ended
    exit          a process's memory usage as it ended
    crash         a process other than the first failed, after the sample was read
    opened_files  the other files that were read after the sample, by extension
    status        the trial is over, and none of its processes is left
    failure       the command could not be started
"""

from __future__ import annotations

import ctypes
import errno
import json
import os
import resource
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from . import _memguard_status as proc
from . import landlock, ptrace, syscalls
from .blocked import Blocked
from .caches import Caches
from .calls import Calls
from .changes import Changes
from .ipc import Ipc
from .processes import Processes
from .sockets import Sockets
from .usage import Usage
from .view import ResolvedPath, View, is_within

_ALL_CHILDREN = 0x40000000  # __WALL: threads too
_PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 36, 38
_STOP_SIGNALS = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
# The statuses of a process that was told to end, and then of a program that is not installed.
_NO_FAILURES = {0, -signal.SIGTERM, -signal.SIGKILL, -signal.SIGPIPE, 128 + signal.SIGPIPE}
_NO_FAILURES |= {127, 255}
_CODE_EXTENSIONS = (".py", ".pyc", ".so")


class _Tracer:
    def __init__(self, plan_path: str) -> None:
        with open(plan_path) as file:
            plan = self._plan = json.load(file)
        self._events = os.open(plan["events"], os.O_WRONLY | os.O_APPEND)
        self._view = View(plan["overlay"], plan["memory_overlay"])
        caches, is_open = Caches(plan["caches"]), plan["allows_network"]
        changes = self._changes = Changes(self._view, plan["writable"], caches, plan["scratch"])
        calls = Calls(self._view, changes, self._on_access, allows_network=is_open)
        sockets = Sockets(
            calls.find, changes, plan["links"], allows_network=is_open, relay=plan["relay"]
        )
        processes = Processes(lambda: self._threads, allows_network=is_open)
        self._internet, self._ipc = sockets.internet, Ipc(allows_network=is_open)
        owners = {"Sockets": sockets, "Processes": processes, "Ipc": self._ipc}
        self._handlers: dict[int, Callable[[ptrace.Call], int | None]] = {
            **dict.fromkeys(syscalls.FILE_CALLS, calls.handle),
            **{
                number: getattr(owners[owner], method)
                for number, (_, owner, method) in syscalls.OUTWARD_CALLS.items()
            },
        }
        self._usage = Usage()
        self._threads: set[int] = set()
        self._unfinished: dict[int, ptrace.Call] = {}  # by thread: calls whose return is awaited
        self._root = 0
        self._has_started = self._has_accessed_sample = self._has_read = False
        self._status: int | None = None
        self._watched = set(plan["read"])
        self._programs: dict[int, str] = {}  # of the processes that are ending
        self._opened_files: dict[str, dict[str, int]] = {}  # sizes, by extension and path
        for path in filter(os.path.lexists, plan["hidden"]):
            changes.substitute(path, None)
        for path, sample in plan["substitutes"]:
            changes.substitute(path, sample)

    def run(self, command: list[str]) -> None:
        try:
            self._root = self._start(command)
        except OSError as error:
            self._log("failure", text=error.strerror)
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
                if self._status is not None:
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
            self._log("failure", text=error.strerror)
        finally:
            os._exit(127)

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
            self._log("exit", pid=thread, **fields)
            with suppress(OSError), open(f"/proc/{thread}/comm", errors="replace") as file:
                self._programs[thread] = file.read().strip()
        ptrace.resume(thread, how)

    def _handle(self, call: ptrace.Call) -> None:
        try:
            result = self._handlers[call.number](call)
        except OSError as error:
            result = -(error.errno or errno.EIO)
        except RecursionError:
            result = -errno.ENAMETOOLONG
        except Blocked as blocked:
            call.answer(-errno.EPERM)
            self._block(blocked)
            return
        if result is not None:
            call.answer(result)

    def _check(self, check: Callable[[], None]) -> None:
        try:
            check()
        except Blocked as blocked:
            self._block(blocked)

    def _block(self, blocked: Blocked) -> None:
        """End the trial. If it got an error, it might retry for minutes or skip its work."""
        memory = proc.memory(self._root)
        self._log("blocked", pid=self._root, **blocked.fields, **memory)
        for thread in self._threads:
            _kill(thread)

    def _on_exec(self, pid: int) -> None:
        caller = ptrace.event_message(pid)  # a thread that calls exec takes its leader's id
        self._unfinished.pop(caller, None)
        self._threads -= {caller} - {pid}
        self._usage.on_start(pid)
        if not self._has_started:
            self._has_started = True
            self._log("root", pid=pid)

    def _on_end(self, thread: int, status: int) -> None:
        self._threads.discard(thread)
        self._unfinished.pop(thread, None)
        program, status = self._programs.pop(thread, None), os.waitstatus_to_exitcode(status)
        if thread == self._root:
            self._status = status
            for other in self._threads:
                _kill(other)
        elif program and status not in _NO_FAILURES and (self._has_read or not self._watched):
            self._log("crash", program=program, status=status)
        if self._root and self._status is not None and not self._threads:
            self._root = 0
            self._check(self._internet.check_sinks)
            self._check(self._internet.check_missed)
            self._ipc.remove_all()
            self._changes.remove_partial_downloads()
            self._log("opened_files", files=self._opened_files)
            self._log("status", status=self._status)

    def _on_access(self, thread: int, entry: ResolvedPath, reads: bool) -> None:
        is_sample = is_within(entry.source or "", self._plan["sample"])
        if is_sample and not self._has_accessed_sample:
            self._has_accessed_sample = True
            self._log("access")
            with open(self._plan["access"], "w") as file:
                file.write("!")
        if not reads or not entry.status:
            return
        if self._is_watched(entry.source or ""):
            if not self._has_read:
                self._has_read = True
                self._log_first_read(thread)
        elif (self._has_read or not self._watched) and entry.source == entry.path:
            extension = os.path.splitext(entry.path)[1]
            if entry.status.st_size and extension not in _CODE_EXTENSIONS:
                self._opened_files.setdefault(extension, {})[entry.path] = entry.status.st_size

    def _log_first_read(self, thread: int) -> None:
        for pid in {proc.pid_of(thread), self._root}:
            self._log("read", pid=pid, **proc.memory(pid))
            proc.restart_high_water(pid)

    def _is_watched(self, path: str) -> bool:
        while path and path not in self._watched:
            path = path.rpartition("/")[0]
        return bool(path)

    def _log(self, event: str, **fields: object) -> None:
        line = json.dumps({"type": event, "at": time.time(), **fields})
        os.write(self._events, line.encode() + b"\n")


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
    # As a subreaper, the command keeps orphans in its process tree, where they are counted.
    for option in (_PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS):
        prctl(option, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    landlock.restrict(folder or "/" for folder in writable)
    syscalls.install_filter()
    os.execvpe(command[0], command, {name: value for name, _, value in pairs if name})


def main() -> None:
    _Tracer(sys.argv[1]).run(sys.argv[2:])
