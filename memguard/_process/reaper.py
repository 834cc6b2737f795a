"""Two small processes between the supervisor and its command on Linux, which leave no orphans.

    supervisor -> outer reaper (own session) -> inner reaper (supervisor's group) -> command

Each is a subreaper: it adopts orphaned descendants, and kills them all when the supervisor releases
it or dies. Two are needed, because only a member of the process group can tell which signals went
to the whole group, and only a non-member survives a SIGKILL to the group.

The control pipe brings the command, and then one byte for each signal to forward. The status pipe
takes lines of a word and numbers. All signals are blocked from the start. This file is run by its
path. To start quickly it imports nothing of memguard, nor `signal`, whose enums take 10 ms.
"""

import _signal as signal  # type: ignore[import-not-found]
import ctypes
import errno
import marshal
import os
import select
import sys
import time

# The supervisor answers each "stopped" line with SIGCONT, to resume the command, or with this.
STOP_SEEN = 0
RELEASE = 255  # an explicit end, since a fork of the supervisor may hold the pipe open

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
# Two signals to the group may be merged into one here, while the supervisor forwards both.
_SAME_SIGNAL_WITHIN_S = 0.05
_WAKE_EVERY_S = 0.02
_ENDS = (b"", bytes([RELEASE]))


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _main(control: int, status_pipe: int) -> None:
    supervisor_pid = os.getppid()
    for descriptor in (control, status_pipe):
        os.set_inheritable(descriptor, False)
    with open(control, "rb", buffering=0, closefd=False) as pipe:
        plan = marshal.load(pipe)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    has_left, leaving = os.pipe()  # closed once the outer reaper has left the process group
    if parent_pid := os.fork():
        os.setsid()
        _close_all_but()
        while os.wait()[0] != parent_pid:
            pass
        return
    os.close(leaving)
    os.read(has_left, 1)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    try:
        pid = _start(*plan)
    except OSError as error:
        os.write(status_pipe, b"failed %d\n" % (error.errno or errno.EPERM))
        return
    _close_all_but(control, status_pipe)  # or a stream that the command closes would stay open
    os.write(status_pipe, b"started %d %d\n" % (pid, os.getpid()))
    _InnerReaper(pid, supervisor_pid, status_pipe).serve(control)


def _start(
    command: list[bytes], environment: list[bytes], ignored: list[int], blocked: list[int]
) -> int:
    """Uses libc's execvpe, which takes any environment and runs a script with no `#!` in sh."""

    def array(words: list[bytes]) -> object:
        return (ctypes.c_char_p * (len(words) + 1))(*words)

    libc, parent_pid = ctypes.CDLL(None, use_errno=True), os.getpid()
    failure, failing = os.pipe()
    if not (pid := os.fork()):
        try:
            _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
                signal.signal(number, signal.SIG_IGN if number in ignored else signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
            if os.getppid() == parent_pid:
                libc.execvpe(command[0], array(command), array(environment))
            os.write(failing, bytes([ctypes.get_errno()]))
        finally:
            os._exit(127)
    while signal.sigtimedwait(signal.valid_signals(), 0):  # these came before the command did
        pass
    os.close(failing)
    if code := os.read(failure, 1):
        raise OSError(code[0], "")
    return pid


class _InnerReaper:
    """Reports the command's status, and forwards each signal to it exactly once."""

    def __init__(self, pid: int, supervisor_pid: int, status_pipe: int) -> None:
        self._pid, self._supervisor_pid, self._status_pipe = pid, supervisor_pid, status_pipe
        self._received_at: dict[int, float] = {}
        self._has_ended = self._is_stopped = False
        self._stop_count = 0  # reported, and not yet answered

    def serve(self, control: int) -> None:
        """Runs until the supervisor releases it or dies, or no process is left."""
        wakeup_read, wakeup_write = os.pipe()
        os.set_blocking(wakeup_write, False)
        signal.set_wakeup_fd(wakeup_write)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        poller = select.poll()
        for descriptor in (control, wakeup_read, *self._supervisor_handle()):
            poller.register(descriptor, select.POLLIN)
        while self._reap() or self._stop_count:
            is_waking = self._stop_count and not self._is_stopped
            if is_waking:  # repeatedly, since the supervisor may not have suspended itself yet
                os.kill(self._supervisor_pid, signal.SIGCONT)
            for descriptor, _ in poller.poll(_WAKE_EVERY_S * 1000 if is_waking else None):
                if descriptor == wakeup_read:
                    os.read(wakeup_read, 4096)
                elif descriptor == control and (message := os.read(control, 1)) not in _ENDS:
                    self._reap()
                    self._handle(message[0])
                else:
                    return

    def _supervisor_handle(self) -> list[int]:
        """Readable once the supervisor has died."""
        try:
            return [os.pidfd_open(self._supervisor_pid)]
        except (AttributeError, OSError):  # before Linux 5.3
            return []

    def _reap(self) -> bool:
        """False when no child is left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
            except ChildProcessError:
                return False
            if not pid:
                return True
            if pid != self._pid or self._has_ended:
                continue
            self._is_stopped = os.WIFSTOPPED(status)
            if self._is_stopped:
                self._stop_count += 1
                os.write(self._status_pipe, b"stopped %d\n" % os.WSTOPSIG(status))
            elif not os.WIFCONTINUED(status):
                self._has_ended = True
                os.write(self._status_pipe, b"ended %d\n" % os.waitstatus_to_exitcode(status))

    def _handle(self, message: int) -> None:
        if message in (STOP_SEEN, signal.SIGCONT):
            self._stop_count -= 1
            if message == signal.SIGCONT and self._is_stopped and not self._stop_count:
                self._send(message, is_for_group=os.getpgid(self._pid) != os.getpgrp())
            return
        if signal.sigtimedwait([message], 0):
            self._received_at[message] = time.monotonic()
        is_for_group = (
            time.monotonic() - self._received_at.get(message, -1.0) < _SAME_SIGNAL_WITHIN_S
        )
        if not self._has_ended:
            self._send(message, is_for_group)

    def _send(self, number: int, is_for_group: bool) -> None:
        try:
            if not is_for_group:
                os.kill(self._pid, number)
            elif (group := os.getpgid(self._pid)) != os.getpgrp():  # as `timeout` makes
                os.killpg(group, number)
        except OSError:  # it now belongs to another user
            pass


def _close_all_but(*kept: int) -> None:
    for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - {*kept}:
        os.closerange(descriptor, descriptor + 1)


def _end_all() -> None:
    """Kills the children repeatedly, since their own children are then adopted."""
    while True:
        try:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
        except ChildProcessError:
            return
        if not sum(map(_kill_if_child, filter(str.isdigit, os.listdir("/proc")))):
            return  # what is left cannot be killed
        time.sleep(0.002)


def _kill_if_child(name: str) -> bool:
    try:
        with open(f"/proc/{name}/stat", "rb") as file:
            if int(file.read().rpartition(b") ")[2].split()[1]) != os.getpid():
                return False
        os.kill(int(name), signal.SIGKILL)
    except (OSError, IndexError):
        return False
    return True


if __name__ == "__main__":
    try:
        _main(int(sys.argv[1]), int(sys.argv[2]))
    # the supervisor has died, or stopped while it sent the command
    except (OSError, EOFError, ValueError):
        pass
    finally:
        _end_all()
    os._exit(0)
