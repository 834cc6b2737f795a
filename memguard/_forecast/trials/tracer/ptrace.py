"""A stopped thread's registers and memory. See ptrace(2)."""

from __future__ import annotations

import ctypes
import errno
import os
from collections.abc import Callable

from .syscalls import IS_ARM

CONTINUE, UNTIL_RETURN, LISTEN = 7, 24, 0x4208
FORKED, EXECUTED, EXITING, CALLING, STOPPED = 1, 4, 6, 7, 128  # events
RETURNING = 0x85  # in place of a signal

_PEEK, _POKE, _GET_MESSAGE, _GET_REGISTERS, _SET_REGISTERS, _SEIZE = (
    2, 5, 0x4201, 0x4204, 0x4205, 0x4206,
)  # fmt: skip
# Mark returns; follow forks, vforks, threads, execs, exits and the filter; kill all when we end.
_OPTIONS = 0x1 | 0x2 | 0x4 | 0x8 | 0x10 | 0x40 | 0x80 | 0x100000
_GENERAL_SET, _ARM_CALL_SET = 1, 0x404
# Indexes in struct user_regs_struct.
_COUNT, _NUMBER, _RESULT, _STACK = (34, 8, 0, 31) if IS_ARM else (27, 15, 10, 19)
_ARGUMENTS = (0, 1, 2, 3, 4, 5) if IS_ARM else (14, 13, 12, 7, 9, 8)
_RED_ZONE_BYTES = 128  # below the stack pointer, and still the program's
_PAGE_BYTES = _PATH_MAX = 4096

_libc = ctypes.CDLL(None, use_errno=True)
_ptrace, _read_memory = _libc.ptrace, _libc.process_vm_readv
_ptrace.argtypes, _ptrace.restype = [ctypes.c_long] * 4, ctypes.c_long
_read_memory.argtypes, _read_memory.restype = [ctypes.c_long] * 6, ctypes.c_long

# One call is handled at a time, so these are made once.
_Span = ctypes.c_long * 2
_registers, _page = (ctypes.c_long * _COUNT)(), ctypes.create_string_buffer(_PAGE_BYTES)
_registers_span = _Span(ctypes.addressof(_registers), ctypes.sizeof(_registers))
_our_span, _their_span = _Span(ctypes.addressof(_page), _PAGE_BYTES), _Span()
_REGISTERS_AT, _OURS_AT, _THEIRS_AT = map(
    ctypes.addressof, (_registers_span, _our_span, _their_span)
)


def seize(pid: int) -> None:
    if _ptrace(_SEIZE, pid, 0, _OPTIONS):
        raise OSError(ctypes.get_errno(), "ptrace is not allowed")


def resume(thread: int, how: int = CONTINUE, signal_number: int = 0) -> None:
    _ptrace(how, thread, 0, signal_number)  # it fails only for a thread that was killed meanwhile


def event_message(thread: int) -> int:
    message = ctypes.c_long()
    _ptrace(_GET_MESSAGE, thread, 0, ctypes.addressof(message))
    return message.value


class Call:
    """The system call at which a thread has stopped."""

    def __init__(self, thread: int) -> None:
        if _ptrace(_GET_REGISTERS, thread, _GENERAL_SET, _REGISTERS_AT):
            raise ProcessLookupError
        self.thread, self.number = thread, _registers[_NUMBER]
        self.replaced: dict[int, int] = {}  # the arguments as they were, by position
        self.on_return: Callable[[int], object] | None = None  # to be told the call's result
        self._free_address = _registers[_STACK] - _RED_ZONE_BYTES

    def argument(self, position: int) -> int:
        return int(_registers[_ARGUMENTS[position]])

    def integer(self, position: int) -> int:
        """An argument of C's type int, whose register's upper half may hold anything."""
        return ctypes.c_int(_registers[_ARGUMENTS[position]]).value

    def read(self, address: int, size_bytes: int) -> bytes:
        _their_span[0], _their_span[1] = address, size_bytes
        count = _read_memory(self.thread, _OURS_AT, 1, _THEIRS_AT, 1, 0)
        if count < 0:
            raise OSError(ctypes.get_errno(), "")
        return ctypes.string_at(_page, count)

    def text(self, position: int) -> str:
        address, content = self.argument(position), b""
        while address and b"\0" not in content:
            if len(content) > _PATH_MAX:
                raise OSError(errno.ENAMETOOLONG, "")
            start = address + len(content)
            content += self.read(start, min(256, _PAGE_BYTES - start % _PAGE_BYTES))
        return content.partition(b"\0")[0].decode(errors="surrogateescape")

    def write(self, address: int, content: bytes) -> None:
        for start in range(0, len(content), 8):
            word = content[start : start + 8]
            if len(word) < 8:
                old = _ptrace(_PEEK, self.thread, address + start, 0)
                word += old.to_bytes(8, "little", signed=True)[len(word) :]
            value = int.from_bytes(word, "little", signed=True)
            if _ptrace(_POKE, self.thread, address + start, value):
                raise OSError(errno.EFAULT, "")

    def push(self, value: bytes | str) -> int:
        """Put it on the thread's stack, below the part that is in use, and return its address."""
        content = os.fsencode(value) + b"\0"
        self._free_address = (self._free_address - len(content)) & ~15
        self.write(self._free_address, content)
        return int(self._free_address)

    def replace(self, position: int, value: int | bytes | str) -> None:
        if not isinstance(value, int):
            value = self.push(value)
        self.replaced.setdefault(position, self.argument(position))
        _registers[_ARGUMENTS[position]] = value
        self._store()

    def finish(self) -> None:
        """Restore the arguments when the call returns, since compiled code relies on them."""
        if _ptrace(_GET_REGISTERS, self.thread, _GENERAL_SET, _REGISTERS_AT):
            raise ProcessLookupError
        for position, value in self.replaced.items():
            if _ARGUMENTS[position] != _RESULT:
                _registers[_ARGUMENTS[position]] = value
        self._store()
        if self.on_return:
            self.on_return(_registers[_RESULT])

    def answer(self, result: int) -> None:
        """Skip the call, and have it return this: a negative errno for a failure."""
        _registers[_RESULT] = result
        if IS_ARM:
            none = ctypes.c_int(-1)
            span = _Span(ctypes.addressof(none), ctypes.sizeof(none))
            _ptrace(_SET_REGISTERS, self.thread, _ARM_CALL_SET, ctypes.addressof(span))
        else:
            _registers[_NUMBER] = -1
        self._store()

    def _store(self) -> None:
        _ptrace(_SET_REGISTERS, self.thread, _GENERAL_SET, _REGISTERS_AT)
