"""The named pipe through which profiled processes send events, and the variables that name it."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

from memguard._profile import events
from memguard._sizes import MIB

_SITE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "site")
_PIPE_BYTES = MIB


class EventPipe:
    """`path` is empty until it is open, and stays empty if no named pipe can be made."""

    def __init__(self) -> None:
        self.path = ""
        self._descriptor: int | None = None
        self._unfinished = b""

    def open(self) -> bool:
        if sys.platform != "linux":
            return False
        import fcntl

        # mkfifo never takes an existing name, so tempfile, a slow import, is not needed.
        for folder in filter(None, (os.environ.get("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm")):
            with suppress(OSError):
                path = os.path.abspath(f"{folder}/memguard-{os.urandom(8).hex()}")
                os.mkfifo(path, 0o600)
                self.path = path
                break
        with suppress(OSError):
            self._descriptor = os.open(self.path, os.O_RDWR | os.O_NONBLOCK)
            fcntl.fcntl(self._descriptor, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        return self._descriptor is not None

    def environment(self, entries: list[bytes], *, is_hidden: bool) -> list[bytes]:
        """`entries`, plus the variables that make each descendant Python send its events here.

        With `is_hidden`, such a Python removes them from its `os.environ` again.
        """
        paths = [each.partition(b"=")[2] for each in entries if each.startswith(b"PYTHONPATH=")]
        ours = [
            b"PYTHONPATH=" + b":".join([os.fsencode(_SITE), *filter(None, paths[:1])]),
            b"MEMGUARD_PROFILER_PIPE=" + os.fsencode(self.path),
            *[b"MEMGUARD_PROFILER_HIDDEN=1"] * is_hidden,
        ]
        replaced = (b"PYTHONPATH=", b"MEMGUARD_PROFILER_")
        return [each for each in entries if not each.startswith(replaced)] + ours

    def read(self) -> list[events.Event]:
        """The events that have arrived since the last call."""
        if self._descriptor is None:
            return []
        try:
            text = self._unfinished + os.read(self._descriptor, _PIPE_BYTES)
        except BlockingIOError:
            return []
        whole, _, self._unfinished = text.rpartition(b"\n")
        return list(events.parse(whole))

    def close(self) -> None:
        with suppress(OSError):
            os.unlink(self.path)
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)
