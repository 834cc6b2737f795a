"""A running command and its descendants: starting, measuring, signalling and ending them."""

from __future__ import annotations

import codecs
import errno
import marshal
import os
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import IO, Any

from memguard._host.tree import TreeMeter, TreeUsage, end_processes
from memguard._process import reaper
from memguard._process.inheritance import Inheritance, passing, private_pipe, usual

Sink = Callable[[str], object]

HAS_REAPER = sys.platform == "linux"
KILLED = -9  # the status after SIGKILL, a name that Windows lacks


class Child:
    """A started command. Its output goes to `sinks`, or else to this process's own descriptors.

    `streams` gives descriptors to use as the child's 0, 1 or 2. `inheritance` replaces `env`.
    `on_stop` is called with the signal when the command is suspended, and the command resumes when
    that returns.
    """

    def __init__(
        self,
        command: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        sinks: tuple[Sink | None, Sink | None] = (None, None),
        has_stdin: bool = True,
        streams: Mapping[int, int] | None = None,
        inheritance: Inheritance | None = None,
        on_stop: Callable[[int], None] | None = None,
    ) -> None:
        self._control: IO[bytes] | None = None
        self._status_pipe: IO[bytes] | None = None
        self._on_stop = on_stop
        self._status: int | None = None
        self._relays: list[threading.Thread] = []
        streams, inheritance = streams or {}, inheritance or usual(env)
        options: dict[str, Any] = {
            "env": env,
            "stdin": streams.get(0, None if has_stdin else subprocess.DEVNULL),
            "stdout": subprocess.PIPE if sinks[0] else streams.get(1),
            "stderr": subprocess.PIPE if sinks[1] else streams.get(2),
        }
        if HAS_REAPER:
            self._start_reaper(inheritance.descriptors, options)
        else:
            self._process = subprocess.Popen(command, **passing(inheritance.descriptors), **options)
        self.pid = self._process.pid
        self.meter = TreeMeter(self.pid)
        self.latest = TreeUsage(0, 0)
        try:
            for pipe, sink in zip((self._process.stdout, self._process.stderr), sinks, strict=True):
                if sink:
                    relay = threading.Thread(target=_relay, args=(pipe, sink), daemon=True)
                    relay.start()
                    self._relays.append(relay)
            if HAS_REAPER:
                self._start_command(command, inheritance)
        except BaseException:
            self.close()
            raise

    def _start_reaper(self, descriptors: list[int], options: dict[str, Any]) -> None:
        (their_control, control), (status_pipe, their_status_pipe) = private_pipe(), private_pipe()
        self._control, self._status_pipe = (
            os.fdopen(control, "wb", 0),
            os.fdopen(status_pipe, "rb", 0),
        )
        theirs = [their_control, their_status_pipe]
        command = [sys.executable, "-I", "-S", reaper.__file__, *map(str, theirs)]
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
        try:
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            self._process = subprocess.Popen(command, pass_fds=theirs + descriptors, **options)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            for descriptor in theirs:
                os.close(descriptor)

    def _start_command(self, command: Sequence[str], inheritance: Inheritance) -> None:
        assert self._control and self._status_pipe
        words = [os.fsencode(part) for part in command]
        if any(b"\0" in word for word in (*words, *inheritance.environment)):
            raise ValueError("a command and its environment cannot hold a null byte")
        signals = (inheritance.ignored_signals, inheritance.blocked_signals)
        plan = marshal.dumps((words, inheritance.environment, *signals))
        with suppress(BrokenPipeError):
            while plan:
                plan = plan[self._control.write(plan) :]
        word, *numbers = self._status_pipe.readline().split() or [b"failed", b"%d" % errno.ECHILD]
        if word == b"failed":
            raise OSError(int(numbers[0]), os.strerror(int(numbers[0])), command[0])
        self.pid, parent_pid = map(int, numbers)
        self.meter = TreeMeter(self._process.pid, uncounted={self._process.pid, parent_pid})

    def used_bytes(self, threshold_bytes: int) -> int:
        self.latest = self.meter.read(threshold_bytes)
        return self.latest.used_bytes

    def wait(self, timeout_s: float) -> int | None:
        """The command's status, negative for a signal, or None if it is still running."""
        if self._status_pipe is None:
            with suppress(subprocess.TimeoutExpired):
                return self._process.wait(timeout_s)
        elif self._status is None and self._has_status(timeout_s):
            word, number = self._status_pipe.readline().split() or (b"ended", b"%d" % KILLED)
            if word == b"ended":
                self._status = int(number)
            elif self._on_stop and not self._has_status(0):
                self._on_stop(int(number))
                self.forward_signal(signal.SIGCONT)
            else:
                self.forward_signal(reaper.STOP_SEEN)
        return self._status

    def wait_for_leftovers(self, timeout_s: float) -> bool:
        """Once the command has ended: True if all that it left running has ended too."""
        return self._status_pipe is None or self._has_status(timeout_s)

    def descendant_count(self) -> int:
        return len(self.meter.descendants())

    def _has_status(self, timeout_s: float) -> bool:
        assert self._status_pipe
        poller = select.poll()
        poller.register(self._status_pipe, select.POLLIN)
        return bool(poller.poll(timeout_s * 1000))

    def forward_signal(self, number: int) -> None:
        """Send the command a signal, unless it came to the whole process group."""
        with suppress(OSError, ValueError):
            if self._control:
                self._control.write(bytes([number]))
            else:
                self._process.send_signal(number)

    def kill(self, spare_pid: int | None = None) -> None:
        end_processes(each for each in self.meter.descendants() if each.pid != spare_pid)
        if not self._status_pipe and spare_pid is None:
            self._process.kill()

    def close(self) -> None:
        try:
            self.kill()
        finally:
            self.forward_signal(reaper.RELEASE)
            for pipe in (self._control, self._status_pipe):
                if pipe:
                    pipe.close()
        self._process.wait()
        for relay in self._relays:
            relay.join(timeout=5)


def _relay(pipe: IO[bytes], sink: Sink) -> None:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    with pipe:
        while chunk := os.read(pipe.fileno(), 65536):
            with suppress(OSError, ValueError):  # the child must not block on a closed sink
                sink(decoder.decode(chunk))
