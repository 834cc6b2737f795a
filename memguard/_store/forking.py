"""Whether a worker may be a fork, and what a fork must not go on sharing with its parent."""

from __future__ import annotations

import ctypes
import gc
import os
import signal
import stat
import sys
from contextlib import suppress
from pathlib import Path

from memguard._host import procfs

_PR_SET_PDEATHSIG = 1
_NEVER_FORKED = ("tensorflow", "jax")


def can_fork() -> bool:
    has_gpu = b"/libcuda.so" in procfs.read("/proc/self/maps")
    return sys.platform == "linux" and not has_gpu and sys.modules.keys().isdisjoint(_NEVER_FORKED)


def settle_fork(parent_pid: int) -> None:
    """Call it first thing in the fork."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent_pid:  # it has died already
        os._exit(1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()  # a collection would write to every shared page, and so copy it
    with suppress(OSError):  # if the kernel must kill, let it be this process and not the caller
        Path("/proc/self/oom_score_adj").write_text("1000")
    for name in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            _take_own_offset(int(name))
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    # Or all forks would draw the same numbers. Python does this for its own `random`.
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
        torch.set_num_threads(1)  # OpenMP's threads are gone, and it would wait for them


def _take_own_offset(descriptor: int) -> None:
    """Forks share a file's offset, so one's seek would move another's read.

    A file that can be written stays shared, or the forks would write over each other.
    """
    import fcntl

    is_read_only = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
    if not is_read_only or not stat.S_ISREG(os.fstat(descriptor).st_mode):
        return
    own = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
    try:
        os.lseek(own, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
        os.dup2(own, descriptor, os.get_inheritable(descriptor))
    finally:
        os.close(own)
