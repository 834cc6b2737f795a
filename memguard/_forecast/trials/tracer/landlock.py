"""Has Linux itself deny writes outside scratch, in case the tracer ever misses one."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable

from .syscalls import system_call

# See landlock(7). Version 3, from Linux 6.2, is the first that covers truncation.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_MIN_VERSION = 3
_EVERY_CHANGE = 0b111_1111_1111_0010


def restrict(writable: Iterable[str]) -> None:
    """Restrict this process and its descendants. Without Landlock, it does nothing."""
    if system_call(_CREATE_RULESET, None, 0, 1) < _MIN_VERSION:
        return
    rules = system_call(_CREATE_RULESET, struct.pack("Q", _EVERY_CHANGE), 8, 0)
    for folder in writable:
        while not os.path.isdir(folder):  # a cache that the first download will make
            folder = os.path.dirname(folder)
        descriptor = os.open(folder, os.O_PATH)
        system_call(_ADD_RULE, rules, 1, struct.pack("=Qi", _EVERY_CHANGE, descriptor), 0)
        os.close(descriptor)
    system_call(_RESTRICT_SELF, rules, 0)
    os.close(rules)
