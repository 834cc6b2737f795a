"""A tiny parent for a supervised command on Linux, run by path: it leaves no orphan behind.

It adopts every process that loses its parent, and ends them all when the command ends or the
supervisor goes, even by SIGKILL. It reads signal numbers to pass on from one pipe, and writes the
command's pid and then its status to another. It imports nothing of memguard, to stay small.
"""

import contextlib
import ctypes
import os
import select
import signal
import sys
import time

_PR_SET_CHILD_SUBREAPER = 36
_SAME_SIGNAL_WITHIN_S = 0.5


def _keep(orders: int, news: int, command: list[str]) -> None:
    os.set_inheritable(orders, False)
    os.set_inheritable(news, False)
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    heard_at: dict[int, float] = {}
    for name in ("SIGCHLD", "SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2"):
        if name == "SIGCHLD" or signal.getsignal(signal.Signals[name]) != signal.SIG_IGN:
            signal.signal(signal.Signals[name], lambda n, _: heard_at.update({n: time.monotonic()}))
    bell, ringer = os.pipe()
    os.set_blocking(ringer, False)
    signal.set_wakeup_fd(ringer)
    try:
        defaults = (signal.SIGPIPE, signal.SIGXFSZ)  # Python ignores these
        pid = os.posix_spawnp(command[0], command, os.environ, setsigdef=defaults)
    except OSError as error:
        os.write(news, b"%d\n" % -(error.errno or 1))
        return
    os.write(news, b"%d\n" % pid)
    while True:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == pid:
                os.write(news, b"%d\n" % os.waitstatus_to_exitcode(ended[1]))
                return
        if bell in select.select([orders, bell], [], [])[0]:
            os.read(bell, 4096)
        elif not (order := os.read(orders, 1)):
            return
        # A terminal signals the whole group. If this process heard it, so did the command.
        elif time.monotonic() - heard_at.get(order[0], -1e9) > _SAME_SIGNAL_WITHIN_S:
            os.kill(pid, order[0])


def _end_all() -> None:
    with contextlib.suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            for name in filter(str.isdigit, os.listdir("/proc")):
                with (
                    contextlib.suppress(OSError, IndexError),
                    open(f"/proc/{name}/stat", "rb") as f,
                ):
                    if int(f.read().rpartition(b") ")[2].split()[1]) == os.getpid():
                        os.kill(int(name), signal.SIGKILL)
            time.sleep(0.002)


if __name__ == "__main__":
    try:
        with contextlib.suppress(BrokenPipeError):
            _keep(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
    finally:
        _end_all()
