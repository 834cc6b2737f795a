"""A process tree's anonymous and shared pages, read from outside.

`python tree_memory.py FILE COMMAND...` writes the command's exact peak to FILE. Polling gives only
a lower bound, since a spike can fall between two readings. But usage falls only in a few system
calls, or at a signal, so this holds the command at each of those and reads it there. The command
can use neither ptrace nor SIGSTOP itself.
"""

import ctypes
import os
import signal
import struct
import sys
from pathlib import Path

# mmap, munmap, brk, mremap, madvise, execve and exit_group
FREEING_CALLS = {
    "x86_64": (9, 11, 12, 25, 28, 59, 231),
    "aarch64": (222, 215, 214, 216, 233, 221, 94),
}
PTRACE_CONT, PTRACE_GETEVENTMSG, PTRACE_SEIZE = 7, 0x4201, 0x4206
EVENT_FORK, EVENT_VFORK, EVENT_CLONE, EVENT_EXEC, EVENT_SECCOMP = 1, 2, 3, 4, 7
OPTION_EXITKILL = 1 << 20
WAIT_FOR_THREADS = 0x40000000  # __WALL
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 38, 2
BPF_LOAD, BPF_JUMP_IF_EQUAL, BPF_RETURN = 0x20, 0x15, 0x06
SECCOMP_ALLOW, SECCOMP_TRACE = 0x7FFF0000, 0x7FF00000


def _kib_fields(path, names):
    try:
        lines = Path(path).read_text().splitlines()
    except OSError:
        return 0
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(names))


def tree_bytes(pids, peak_bytes):
    """Their usage now. Any figure up to `peak_bytes` may stand for another such figure."""
    summed = sum(_kib_fields(f"/proc/{pid}/status", ("RssAnon", "RssShmem")) for pid in pids)
    if len(pids) == 1 or summed <= peak_bytes:
        return summed

    def proportional():
        names = ("Pss_Anon", "Pss_Shmem")
        return sum(_kib_fields(f"/proc/{pid}/smaps_rollup", names) for pid in pids)

    # Read twice: a fork, vfork or exit between two of the files counts shared pages double.
    first = proportional()
    return first if first <= peak_bytes else min(first, proportional())


def _call(function, *numbers):
    """A thread may be killed while it is held, so a missing one is no error."""
    if function(*map(ctypes.c_ulong, numbers)) == -1:
        error = OSError(ctypes.get_errno(), function.__name__)
        if not isinstance(error, ProcessLookupError):
            raise error


def _stop_at_freeing_calls(libc):
    calls = FREEING_CALLS[os.uname().machine]
    steps = [
        (BPF_LOAD, 0, 0, 0),
        *((BPF_JUMP_IF_EQUAL, len(calls) - at, 0, call) for at, call in enumerate(calls)),
        (BPF_RETURN, 0, 0, SECCOMP_ALLOW),
        (BPF_RETURN, 0, 0, SECCOMP_TRACE),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
    _call(libc.prctl, PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call(libc.prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER, ctypes.addressof(program), 0, 0)


def _start_traced(libc, command):
    is_traced, has_traced = os.pipe()
    if not (pid := os.fork()):
        os.close(has_traced)
        if os.read(is_traced, 1):
            _stop_at_freeing_calls(libc)
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python has it ignored
            os.execvp(command[0], command)
        os._exit(1)
    events = (EVENT_FORK, EVENT_VFORK, EVENT_CLONE, EVENT_EXEC, EVENT_SECCOMP)
    _call(libc.ptrace, PTRACE_SEIZE, pid, 0, OPTION_EXITKILL + sum(1 << each for each in events))
    os.write(has_traced, b"1")
    return pid


def status_and_peak_bytes(command):
    libc = ctypes.CDLL(None, use_errno=True)
    root, pids, peak_bytes = _start_traced(libc, command), set(), 0
    while True:
        thread, status = os.waitpid(-1, WAIT_FOR_THREADS)
        if not os.WIFSTOPPED(status):
            if thread == root:
                return os.waitstatus_to_exitcode(status), peak_bytes
            pids.discard(thread)
            continue
        event = status >> 16
        if event == EVENT_EXEC:  # until then, a child of vfork has its parent's very pages
            pids.add(thread)
        elif event == EVENT_FORK:
            child = ctypes.c_ulong()
            _call(libc.ptrace, PTRACE_GETEVENTMSG, thread, 0, ctypes.addressof(child))
            pids.add(child.value)
        peak_bytes = max(peak_bytes, tree_bytes(pids, peak_bytes))
        _call(libc.ptrace, PTRACE_CONT, thread, 0, 0 if event else os.WSTOPSIG(status))


if __name__ == "__main__":
    exit_status, found_bytes = status_and_peak_bytes(sys.argv[2:])
    Path(sys.argv[1]).write_text(str(found_bytes))
    sys.exit(exit_status)
