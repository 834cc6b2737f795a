"""The system calls that the tracer handles, and the seccomp filter that hands them to it."""

from __future__ import annotations

import ctypes
import errno
import os
import struct

IS_ARM = os.uname().machine == "aarch64"
AT_FDCWD, AT_EMPTY_PATH = -100, 0x1000

# The number on x86-64 and on AArch64, the method of `Calls`, and a letter for each argument:
#   p  a path whose last link is followed      d  the folder that the next path starts from
#   l  a path whose last link is not           f  flags          -  anything else
_FILE_CALLS = """
open               2   -  open    pf
openat           257  56  open    dpf
creat             85   -  creat   p
stat               4   -  lookup  p
lstat              6   -  lookup  l
newfstatat       262  79  lookup  dp-f
statx            332 291  lookup  dpf
statfs           137  43  lookup  p
access            21   -  lookup  p
faccessat        269  48  lookup  dp
faccessat2       439 439  lookup  dp-f
readlink          89   -  lookup  l
readlinkat       267  78  lookup  dl
getxattr         191   8  lookup  p
lgetxattr        192   9  lookup  l
listxattr        194  11  lookup  p
llistxattr       195  12  lookup  l
inotify_add_watch 254 27  lookup  -p
execve            59 221  lookup  p
execveat         322 281  lookup  dp--f
chdir             80  49  chdir   p
getcwd            79  17  getcwd  -
truncate          76  45  change  p
chmod             90   -  change  p
fchmod            91  52  change  d
fchmodat         268  53  change  dp
fchmodat2        452 452  change  dp-f
chown             92   -  change  p
fchown            93  55  change  d
lchown            94   -  change  l
fchownat         260  54  change  dp--f
utime            132   -  change  p
utimes           235   -  change  p
futimesat        261   -  change  dp
utimensat        280  88  change  dp-f
setxattr         188   5  change  p
lsetxattr        189   6  change  l
fsetxattr        190   7  change  d
removexattr      197  14  change  p
lremovexattr     198  15  change  l
fremovexattr     199  16  change  d
mkdir             83   -  create  l
mkdirat          258  34  create  dl
mknod            133   -  mknod   l
mknodat          259  33  mknod   dl
symlink           88   -  create  -l
symlinkat        266  36  create  -dl
link              86   -  link    ll
linkat           265  37  link    dldlf
unlink            87   -  unlink  l
unlinkat         263  35  unlink  dlf
rmdir             84   -  rmdir   l
rename            82   -  rename  ll
renameat         264  38  rename  dldl
renameat2        316 276  rename  dldlf
"""
# Those that reach other processes: the numbers, the class that handles the call, and its method.
_OUTWARD_CALLS = """
bind               49 200  Sockets    bind
listen             50 201  Sockets    listen
accept             43 202  Sockets    accept
accept4           288 242  Sockets    accept
connect            42 203  Sockets    connect
sendto             44 206  Sockets    sendto
sendmsg            46 211  Sockets    sendmsg
sendmmsg          307 269  Sockets    sendmmsg
kill               62 129  Processes  kill
tkill             200 130  Processes  signal
tgkill            234 131  Processes  signal
rt_sigqueueinfo   129 138  Processes  signal
rt_tgsigqueueinfo 297 240  Processes  signal
pidfd_send_signal 424 424  Processes  pidfd_send_signal
sched_setaffinity 203 122  Processes  adjust
process_vm_writev 311 271  Processes  adjust
prlimit64         302 261  Processes  prlimit
setpriority       141 140  Processes  setpriority
shmget             29 194  Ipc        get
shmat              30 196  Ipc        use
shmctl             31 195  Ipc        use
semget             64 190  Ipc        get
semop              65 193  Ipc        use
semtimedop        220 192  Ipc        use
semctl             66 191  Ipc        use
msgget             68 186  Ipc        get
msgsnd             69 189  Ipc        use
msgrcv             70 188  Ipc        use
msgctl             71 187  Ipc        use
mq_open           240 180  Ipc        use_queue
mq_unlink         241 181  Ipc        use_queue
"""


def _rows(table: str) -> dict[int, list[str]]:
    """A table's rows, by the call's number on this machine."""
    rows = map(str.split, table.strip().splitlines())
    return {int(row[1 + IS_ARM]): [row[0], *row[3:]] for row in rows if row[1 + IS_ARM] != "-"}


FILE_CALLS, OUTWARD_CALLS = _rows(_FILE_CALLS), _rows(_OUTWARD_CALLS)
NAMES = {number: row[0] for number, row in (FILE_CALLS | OUTWARD_CALLS).items()}
NUMBERS = {name: number for number, name in NAMES.items()}

# Calls that would bypass the tracer fail with ENOSYS, so that programs fall back on the usual ones:
# mount, umount2, chroot, pivot_root, swapon, acct and open_by_handle_at; then io_uring, the new
# mount calls and openat2; and any call that is newer than this table.
_ABSENT = [40, 39, 51, 41, 224, 89, 265] if IS_ARM else [165, 166, 161, 155, 167, 163, 304]
_ABSENT += [*range(425, 434), 437, 442]
_FIRST_UNKNOWN = 463
_IOCTL = 29 if IS_ARM else 16
_ATTRIBUTE_REQUESTS = (0x40086602, 0x401C5820)  # chattr's, which work on a file opened to read
_ARCHITECTURE = 0xC00000B7 if IS_ARM else 0xC000003E

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ALLOW, _TRACE, _FAIL = 0x7FFF0000, 0x7FF00000, 0x00050000
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16  # in struct seccomp_data
_PR_SET_SECCOMP, _FILTER_MODE = 22, 2
_libc = ctypes.CDLL(None, use_errno=True)


def system_call(*arguments: int | bytes | None) -> int:
    """Make a call by its number. A failure is a negative errno."""
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result = int(_libc.syscall(*words))
    return result if result >= 0 else -ctypes.get_errno()


def install_filter() -> None:
    """Filter this process and its descendants. It needs no_new_privs and a tracer."""
    steps = _program()
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    if _libc.prctl(_PR_SET_SECCOMP, ctypes.c_ulong(_FILTER_MODE), program):
        raise OSError(ctypes.get_errno(), "seccomp filters are not allowed")


def _program() -> list[tuple[int, int, int, int]]:
    """The BPF program. Each instruction is an opcode, the jumps if true and false, and a value."""
    absent = (_RETURN, 0, 0, _FAIL | errno.ENOSYS)
    allow, trace = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _TRACE)
    steps = [(_LOAD, 0, 0, _ARCHITECTURE_AT), (_IF_EQUAL, 1, 0, _ARCHITECTURE), absent]
    steps += [(_LOAD, 0, 0, _NUMBER_AT), (_IF_AT_LEAST, 0, 1, _FIRST_UNKNOWN), absent]
    # When used as fstat, they name no path.
    for number in (NUMBERS["newfstatat"], NUMBERS["statx"]):
        flags_at = _ARGUMENTS_AT + 8 * FILE_CALLS[number][2].index("f")
        steps += [(_IF_EQUAL, 0, 6, number), (_LOAD, 0, 0, _ARGUMENTS_AT)]
        steps += [(_IF_EQUAL, 3, 0, AT_FDCWD & 0xFFFFFFFF), (_LOAD, 0, 0, flags_at)]
        steps += [(_IF_ANY_BIT, 0, 1, AT_EMPTY_PATH), allow, trace]
    steps += [(_IF_EQUAL, 0, 6, NUMBERS["sendto"])]  # as send, it names no address
    steps += [(_LOAD, 0, 0, _ARGUMENTS_AT + 32), (_IF_EQUAL, 0, 3, 0)]
    steps += [(_LOAD, 0, 0, _ARGUMENTS_AT + 36), (_IF_EQUAL, 0, 1, 0), allow, trace]
    for number in NAMES:
        steps += [(_IF_EQUAL, 0, 1, number), trace]
    for number in _ABSENT:
        steps += [(_IF_EQUAL, 0, 1, number), absent]
    steps += [(_IF_EQUAL, 1, 0, _IOCTL), allow, (_LOAD, 0, 0, _ARGUMENTS_AT + 8)]
    for request in _ATTRIBUTE_REQUESTS:
        steps += [(_IF_EQUAL, 0, 1, request), (_RETURN, 0, 0, _FAIL | errno.EOPNOTSUPP)]
    return [*steps, allow]
