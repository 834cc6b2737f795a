"""Makes this process a proxy for a command: towards its shell, its terminal and signals."""

from __future__ import annotations

import ctypes
import os
import signal
import stat
import sys
from collections.abc import Callable
from contextlib import suppress

from memguard._process.child import HAS_REAPER, Child
from memguard._process.inheritance import as_received

# These cannot be caught, or concern this process itself. `on_stop` takes care of SIGCONT.
_OWN_SIGNALS = "KILL STOP CONT CHLD SEGV BUS ILL FPE TRAP SYS PIPE XFSZ"
# With no reaper to report a suspension, these must suspend this process along with the command.
_STOP_SIGNALS = "TSTP TTIN TTOU"
_PR_SET_DUMPABLE = 4


class CommandProxy:
    """Create it on the main thread. Its signal handlers stay for the rest of the process's life.

    A signal that arrives while no command runs is kept for the next one.
    """

    def __init__(self) -> None:
        self.inheritance = as_received()
        self.on_resize: Callable[[], None] | None = None
        self._child: Child | None = None
        self._pending_signals: list[int] = []
        _fill_closed_streams()
        self._may_lend_terminal = _is_whole_job()
        self._terminal_group: int | None = None  # the process group that was given the terminal
        own = _named(_OWN_SIGNALS if HAS_REAPER else f"{_OWN_SIGNALS} {_STOP_SIGNALS}")
        for number in (numbers := signal.valid_signals() - own):
            signal.signal(number, self._forward_signal)
        if sys.platform != "win32":
            signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)

    def attach(self, child: Child | None) -> None:
        self._child = child
        while child and self._pending_signals:
            child.forward_signal(self._pending_signals.pop(0))
        if not child and self._terminal_group:
            _give_terminal(os.getpgrp(), only_from=self._terminal_group)
            self._terminal_group = None

    def release_descriptors(self) -> None:
        """Closes our copies, so that a reader sees the command close one. stderr stays open."""
        with open(os.devnull, "r+b") as nothing:
            for descriptor in (0, 1, *self.inheritance.descriptors):
                try:
                    os.dup2(nothing.fileno(), descriptor, inheritable=False)
                except OSError:  # it is above `ulimit -n`, so no new file can take its number
                    os.close(descriptor)

    def on_stop(self, number: int) -> None:
        """Suspends this process with the same signal, so that the shell learns of it."""
        if number in (signal.SIGTTIN, signal.SIGTTOU):
            self.lend_terminal()
            # The command's own state will not do: it may have resumed and ended since this stop.
            if self._terminal_group and self._terminal_group == _foreground_group():
                return
        is_catchable = number != signal.SIGSTOP
        if is_catchable:
            signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        if is_catchable:
            signal.signal(number, self._forward_signal)

    def lend_terminal(self) -> None:
        """Gives the terminal to a command that starts its own process group, as `timeout` does.

        Without memguard that command would have led the foreground group, and so kept the terminal.
        """
        with suppress(OSError):
            if self._may_lend_terminal and self._child:
                group, own_group = os.getpgid(self._child.pid), os.getpgrp()
                if group != own_group and _give_terminal(group, only_from=own_group):
                    self._terminal_group = group
                    os.killpg(group, signal.SIGCONT)  # it may have tried to read already

    def _forward_signal(self, number: int, _frame: object) -> None:
        if self.on_resize and number == signal.SIGWINCH:
            self.on_resize()
        if self._child:
            self._child.forward_signal(number)
        else:
            self._pending_signals.append(number)


def die_by(number: int) -> None:
    """A shell leaves a loop only if a command died of Ctrl-C; a status of 130 is not the same."""
    if sys.platform == "win32":
        return
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core dump would replace the command's
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, *[ctypes.c_ulong(0)] * 4)
    with suppress(OSError, ValueError):  # SIGKILL has no handler to take away
        signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os.kill(os.getpid(), number)


def _named(names: str) -> set[int]:
    return {getattr(signal, f"SIG{name}", 0) for name in names.split()}


def _fill_closed_streams() -> None:
    """Opens /dev/null on closed standard streams, which no child inherits. Otherwise Python would
    send stderr's text to stdout."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        name = ("stdin", "stdout", "stderr")[descriptor]
        setattr(sys, name, os.fdopen(descriptor, "w" if descriptor else "r", closefd=False))
    os.close(descriptor)


def _is_whole_job() -> bool:
    """False in a pipeline, whose other members may need the terminal."""
    if sys.platform == "win32" or os.getpgrp() != os.getpid():
        return False
    modes = [os.fstat(descriptor).st_mode for descriptor in (1, 2)]
    return not any(stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) for mode in modes)


def _foreground_group() -> int | None:
    """The terminal names a group even after its last member has ended."""
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno())
    return None


def _give_terminal(group: int, *, only_from: int) -> bool:
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
    try:
        with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
            if os.tcgetpgrp(terminal.fileno()) == only_from:
                os.tcsetpgrp(terminal.fileno(), group)
                return True
        return False
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
