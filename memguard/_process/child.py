"""A running command and its descendants: starting, measuring, signalling and ending them."""

from __future__ import annotations

import codecs
import os
import select
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import IO

from memguard._host.tree import TreeMeter, end_processes

Sink = Callable[[str], object]

HAS_KEEPER = sys.platform == "linux"
_KEEPER = os.path.join(os.path.dirname(__file__), "keeper.py")


class Child:
    """Output goes to the sinks, or else to this process's own descriptors."""

    def __init__(
        self,
        command: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        sinks: tuple[Sink | None, Sink | None] = (None, None),
        has_stdin: bool = True,
    ) -> None:
        self._orders: IO[bytes] | None = None
        self._news: IO[bytes] | None = None
        theirs: list[int] = []
        if HAS_KEEPER:
            (their_orders, orders), (news, their_news) = os.pipe(), os.pipe()
            self._orders, self._news = os.fdopen(orders, "wb", 0), os.fdopen(news, "rb", 0)
            theirs = [their_orders, their_news]
        prefix = [sys.executable, "-I", "-S", _KEEPER, *map(str, theirs)] if theirs else []
        try:
            self._process = subprocess.Popen(
                [*prefix, *command],
                env=env,
                stdin=None if has_stdin else subprocess.DEVNULL,
                stdout=subprocess.PIPE if sinks[0] else None,
                stderr=subprocess.PIPE if sinks[1] else None,
                pass_fds=theirs,
            )
        finally:
            for descriptor in theirs:
                os.close(descriptor)
        self.pid = self._process.pid
        self._meter = TreeMeter(self.pid)
        self._keeper_bytes = 0
        pipes = zip((self._process.stdout, self._process.stderr), sinks, strict=True)
        self._relays = [threading.Thread(target=_relay, args=p, daemon=True) for p in pipes if p[1]]
        for relay in self._relays:
            relay.start()
        if self._news:
            self.pid = int(self._news.readline() or 0)
            if self.pid <= 0:
                self.close()
                raise OSError(-self.pid, os.strerror(-self.pid), command[0])

    def used_bytes(self, line_bytes: int) -> int:
        tree = self._meter.read(line_bytes + self._keeper_bytes)
        self._keeper_bytes = tree.root_bytes if HAS_KEEPER else 0
        return tree.used_bytes - self._keeper_bytes

    def wait(self, timeout_s: float) -> int | None:
        """The command's status, negative for a signal, or None if it is still running."""
        if self._news is None:
            with suppress(subprocess.TimeoutExpired):
                return self._process.wait(timeout_s)
            return None
        poller = select.poll()
        poller.register(self._news, select.POLLIN)
        if not poller.poll(timeout_s * 1000):
            return None
        return int(self._news.readline() or self._process.wait())

    def pass_on(self, number: int) -> None:
        """Send the command a signal, unless it came to the whole process group."""
        with suppress(OSError, ValueError):
            if self._orders:
                self._orders.write(bytes([number]))
            else:
                self._process.send_signal(number)

    def kill(self, spare_pid: int | None = None) -> None:
        end_processes(each for each in self._meter.descendants() if each.pid != spare_pid)
        if not HAS_KEEPER and spare_pid is None:
            self._process.kill()

    def close(self) -> None:
        self.kill()
        for pipe in (self._orders, self._news):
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
