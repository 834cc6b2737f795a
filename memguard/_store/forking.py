"""Whether a worker may be a fork, and what a fork must not go on sharing with its parent."""

from __future__ import annotations

import builtins
import ctypes
import gc
import io
import os
import signal
import stat
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from memguard._host import procfs
from memguard._process.randomness import global_generators, reseed

_PR_SET_PDEATHSIG = 1
_PARALLELISM = "TOKENIZERS_PARALLELISM"
_NEVER_FORKED = ("tensorflow", "jax")


def can_fork() -> bool:
    has_gpu = b"/libcuda.so" in procfs.read("/proc/self/maps")
    return sys.platform == "linux" and not has_gpu and sys.modules.keys().isdisjoint(_NEVER_FORKED)


def fork() -> int:
    """Fork without warnings about threads. They are moot, since a fork that hangs is replaced."""
    getenv = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_char_p)(("getenv", ctypes.CDLL(None)))
    is_unset = getenv(_PARALLELISM.encode()) is None  # tokenizers bypasses `os.environ`
    if is_unset:
        os.putenv(_PARALLELISM, "false")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return os.fork()
    finally:
        if is_unset:
            os.unsetenv(_PARALLELISM)


def init_fork(parent_pid: int) -> None:
    """Call this first in the forked child."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent_pid:  # it has died already
        os._exit(1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()  # a collection would write to every shared page, and so copy it
    with suppress(OSError):  # if the kernel must kill, let it be this process and not the caller
        Path("/proc/self/oom_score_adj").write_text("1000")
    # Forks share a file's offset, so one's seek would move another's read. A file that can be
    # written stays shared, or they would write over each other.
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            if _access(descriptor) == os.O_RDONLY and _is_file(descriptor):
                _reopen_for_reading(descriptor)
    os.environ[_PARALLELISM] = "false"
    reseed(global_generators())
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # OpenMP's threads are gone, and it would wait for them


def block_outputs(kept: int) -> None:
    """Disconnect this fork from its parent's outputs, except the descriptor `kept`.

    Otherwise it would duplicate lines in logs, and consume replies meant for its parent.
    """
    nowhere, usual_open = os.open(os.devnull, os.O_RDWR), builtins.open

    def open_but_not_to_append(file: Any, mode: str = "r", *others: Any, **options: Any) -> Any:
        is_appended = "a" in mode and not isinstance(file, int) and "+" not in mode
        return usual_open(os.devnull if is_appended else file, mode, *others, **options)

    vars(builtins)["open"] = vars(io)["open"] = open_but_not_to_append
    sys.stdout = sys.stderr = os.fdopen(nowhere, "w", closefd=False)
    for descriptor in {0, 1, 2} - {kept}:
        os.dup2(nowhere, descriptor)
    for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - {kept}:
        with suppress(OSError):
            mode = os.fstat(descriptor).st_mode
            if _access(descriptor) == os.O_WRONLY or stat.S_ISSOCK(mode) or stat.S_ISFIFO(mode):
                os.dup2(nowhere, descriptor)
            elif _access(descriptor) == os.O_RDWR and _is_file(descriptor):
                _reopen_for_reading(descriptor)  # databases are opened read-write even for reading


def _access(descriptor: int) -> int:
    import fcntl

    return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE


def _is_file(descriptor: int) -> bool:
    return stat.S_ISREG(os.fstat(descriptor).st_mode)


def _reopen_for_reading(descriptor: int) -> None:
    own = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
    try:
        os.lseek(own, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
        os.dup2(own, descriptor, os.get_inheritable(descriptor))
    finally:
        os.close(own)
