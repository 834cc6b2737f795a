"""Starts a fresh Python that imports what this one would, and dies with it."""

from __future__ import annotations

import ctypes
import json
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1
# -c would put the working folder first, where a user's file could shadow json.
_BOOT = (
    "import sys; sys.path[:] = [p for p in sys.path if p]; import json, importlib;"
    "path, module, name, arguments = json.loads(sys.argv[1]); sys.path[:] = path;"
    "getattr(importlib.import_module(module), name)(*arguments)"
)


def python_command(module: str, function: str, *arguments: object) -> list[str]:
    """The command that calls `module.function(*arguments)`, with arguments that JSON can hold."""
    home = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    path = [entry for entry in sys.path if isinstance(entry, str)]
    call = json.dumps([[*path, home], module, function, arguments])
    return [sys.executable, "-c", _BOOT, call]


def signal_on_parent_death(parent_pid: int, number: int) -> None:
    """On Linux, get this signal when the thread that started this process ends."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number, 0, 0, 0)
        if os.getppid() != parent_pid:
            signal.raise_signal(number)
