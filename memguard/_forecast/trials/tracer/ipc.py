"""Handles System V objects and POSIX message queues: a trial may use only those that it made.

POSIX shared memory and semaphores are files in /dev/shm, which the view of the files covers.
"""

from __future__ import annotations

import errno
import os

from .blocked import Blocked
from .ptrace import Call
from .syscalls import NAMES, NUMBERS, system_call

_KINDS = {"shm": "shared memory", "sem": "semaphore", "msg": "message queue"}
_REMOVE = 0  # IPC_RMID


class Ipc:
    def __init__(self, *, allows_network: bool) -> None:
        self._allows_network = allows_network
        self._objects: set[tuple[str, int]] = set()  # each one's kind and id
        self._queues: set[str] = set()

    def remove_all(self) -> None:
        """Remove the trial's objects, which would outlive it and keep their memory."""
        while self._objects:
            kind, number = self._objects.pop()
            system_call(NUMBERS[f"{kind}ctl"], number, _REMOVE, 0, 0)
        while self._queues:
            system_call(NUMBERS["mq_unlink"], os.fsencode(self._queues.pop()))

    def get(self, call: Call) -> None:
        kind, key = NAMES[call.number][:3], call.integer(0)
        number = system_call(NUMBERS[f"{kind}get"], key, 0, 0) if key else -errno.ENOENT
        if number == -errno.ENOENT:
            call.on_return = lambda made: self._objects.update([(kind, made)] * (made >= 0))
        elif (kind, number) not in self._objects:
            self._block(f"opens the System V {_KINDS[kind]} with key {key & 0xFFFFFFFF:#x}")

    def use(self, call: Call) -> None:
        kind, number = NAMES[call.number][:3], call.integer(0)
        if (kind, number) not in self._objects:
            self._block(f"uses System V {_KINDS[kind]} {number}")

    def use_queue(self, call: Call) -> None:
        name = call.text(0)
        descriptor = system_call(NUMBERS["mq_open"], os.fsencode(name), os.O_RDONLY, 0, 0)
        if descriptor >= 0:
            os.close(descriptor)
        if descriptor == -errno.ENOENT:
            call.on_return = lambda made: self._queues.update([name] * (made >= 0))
        elif name not in self._queues:
            self._block(f"uses the message queue /{name}")

    def _block(self, action: str) -> None:
        if not self._allows_network:
            raise Blocked(action)
