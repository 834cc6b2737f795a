"""Handles the system calls that act on a process by its id, such as signals."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import suppress

from . import _memguard_status as proc
from .blocked import Blocked
from .ptrace import Call


class Processes:
    """A method gives the call's result, or None to let the kernel go on with it."""

    def __init__(self, threads: Callable[[], Iterable[int]], *, allows_network: bool) -> None:
        """`threads` lists the trial's threads."""
        self._threads, self._allows_network = threads, allows_network

    def kill(self, call: Call) -> int | None:
        target, number = call.integer(0), call.integer(1)
        if not number:  # signal 0 only checks that the process exists
            return None
        if target > 0:
            self._check(target, "signals")
            return None
        # A trial is in its caller's process group, so `kill 0` would end the user's notebook.
        group = -target or os.getpgid(call.thread)
        members = set()
        for thread in self._threads():
            with suppress(ProcessLookupError):
                if target == -1 or os.getpgid(thread) == group:
                    members.add(proc.pid_of(thread))
        if target == -1:
            members.discard(proc.pid_of(call.thread))
        elif not members:
            os.killpg(group, 0)  # the build gets the error if there is no such group
            if self._allows_network:
                return None
            self._check(group, "signals")
        for pid in members:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        return 0

    def signal(self, call: Call) -> None:
        self._check(call.integer(0), "signals")

    def pidfd_send_signal(self, call: Call) -> None:
        if call.integer(1):
            self._check(
                proc.sizes(call.thread, f"fdinfo/{call.integer(0)}").get("Pid", 0), "signals"
            )

    def adjust(self, call: Call) -> None:
        self._check(call.integer(0), "changes")

    def prlimit(self, call: Call) -> None:
        if call.argument(2):
            self.adjust(call)

    def setpriority(self, call: Call) -> int | None:
        if call.integer(0) != os.PRIO_PROCESS:
            return 0  # a whole group or user has more processes than the trial's
        self._check(call.integer(1), "changes")
        return None

    def _check(self, pid: int, verb: str) -> None:
        if pid > 0 and not self._allows_network and is_outside(pid):
            raise Blocked(f"{verb} process {pid}")


def is_outside(pid: int) -> bool:
    """Whether a process is not the trial's. False for one that has ended."""
    with suppress(OSError), open(f"/proc/{pid}/status", "rb") as file:
        status = file.read()
        marks = (b"\nTracerPid:\t%d\n" % os.getpid(), b"\nState:\tZ", b"\nState:\tX")
        return not any(mark in status for mark in marks)
    try:
        os.kill(pid, 0)  # /proc may hide it
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True
