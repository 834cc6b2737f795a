"""Has Linux itself refuse a trial's writes outside scratch, so that native code is covered too."""

from __future__ import annotations

import ctypes
import functools
import os
import platform
import struct
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

_Result = TypeVar("_Result")

# See landlock(7). Version 3, from Linux 6.2, is the first that covers truncation.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_LEAST_VERSION = 3
_EVERY_CHANGE = 0b111_1111_1111_0010
_PR_SET_NO_NEW_PRIVS = 38


@functools.cache
def can_confine() -> bool:
    is_known = sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64")
    return is_known and _system_call(_CREATE_RULESET, None, 0, 1) >= _LEAST_VERSION


def start_confined(start: Callable[[], _Result], writable: Sequence[str]) -> _Result:
    """The rules bind a thread and what it starts, so `start` gets a thread of its own."""

    def confined() -> _Result:
        _restrict_this_thread(writable)
        return start()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(confined).result()


def _restrict_this_thread(writable: Sequence[str]) -> None:
    if sys.platform != "linux":
        raise NotImplementedError
    rules = _system_call(_CREATE_RULESET, struct.pack("Q", _EVERY_CHANGE), 8, 0)
    try:
        for folder in writable:
            with suppress(OSError):
                descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
                _system_call(_ADD_RULE, rules, 1, struct.pack("=Qi", _EVERY_CHANGE, descriptor), 0)
                os.close(descriptor)
        ctypes.CDLL(None).prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        if _system_call(_RESTRICT_SELF, rules, 0):
            raise OSError(ctypes.get_errno(), "a trial could not be kept from writing")
    finally:
        with suppress(OSError):
            os.close(rules)


def _system_call(*arguments: int | bytes | None) -> int:
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    return int(ctypes.CDLL(None, use_errno=True).syscall(*words))
