"""What a process inherits besides its arguments: environment, signal state and descriptors."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any, NamedTuple

from memguard._host import procfs

# Python ignores these at start-up, and does not record their earlier dispositions.
_IGNORED_BY_PYTHON = ("SIGPIPE", "SIGXFSZ")
_DESCRIPTOR_PATH = re.compile(r"/(?:dev|proc/self)/fd/([0-9]{1,9})$")

if sys.platform == "win32":
    set_inheritable = os.set_handle_inheritable
else:
    set_inheritable = os.set_inheritable


class Inheritance(NamedTuple):
    environment: list[bytes]  # NAME=value
    ignored_signals: list[int]
    blocked_signals: list[int]
    descriptors: list[int]  # besides the three standard ones; on Windows, handles


def usual(env: Mapping[str, str] | None = None, descriptors: Iterable[int] = ()) -> Inheritance:
    """What `subprocess` would pass to a child of this thread."""
    pairs = (os.environ if env is None else env).items()
    ours = {getattr(signal, name, None) for name in _IGNORED_BY_PYTHON}
    ignored = [n for n in signal.valid_signals() - ours if signal.getsignal(n) == signal.SIG_IGN]
    has_masks = hasattr(signal, "pthread_sigmask")
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, []) if has_masks else ()
    return Inheritance(
        [os.fsencode(f"{name}={value}") for name, value in pairs],
        [int(number) for number in ignored if number],
        [int(number) for number in blocked],
        list(descriptors),
    )


def as_received() -> Inheritance:
    """What this process was itself started with. Under LANG=C, Python has since set LC_CTYPE."""
    now = usual()
    environment = procfs.read("/proc/self/environ")
    is_known = environment or os.path.exists("/proc/self/environ")
    return now._replace(
        environment=environment.split(b"\0")[:-1] if is_known else now.environment,
        descriptors=[each for each in _inheritable_descriptors() if each > 2],
    )


def passing(descriptors: list[int]) -> dict[str, Any]:
    """The options of `Popen` that keep these open in the child, under the same numbers."""
    if sys.platform == "win32":
        for handle in descriptors:
            set_inheritable(handle, True)
        return {"startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": descriptors})}
    return {"pass_fds": descriptors}


def _inheritable_descriptors() -> list[int]:
    """Python's own files are not among them."""
    descriptors = []
    for name in os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else ():
        with suppress(OSError):  # the descriptor of the listing itself is closed by now
            if os.get_inheritable(int(name)):
                descriptors.append(int(name))
    return sorted(descriptors)


def descriptors_named_in(values: Iterable[object]) -> list[int]:
    """The open descriptors that paths such as /dev/fd/63 name, as a shell's `<(command)` gives."""
    descriptors = set()
    for value in values:
        text = str(value) if isinstance(value, (str, PurePath)) else ""
        if match := _DESCRIPTOR_PATH.search(text[-32:]):
            with suppress(OSError):
                os.fstat(int(match[1]))
                descriptors.add(int(match[1]))
    return sorted(descriptors - {0, 1, 2})


def _above_standard(descriptor: int) -> int:
    """Where a standard stream is closed, a new descriptor would take its number."""
    taken = []
    while descriptor <= 2:
        taken.append(descriptor)
        descriptor = os.dup(descriptor)
    for each in taken:
        os.close(each)
    return descriptor


def private_pipe() -> tuple[int, int]:
    reading, writing = os.pipe()
    return _above_standard(reading), _above_standard(writing)
