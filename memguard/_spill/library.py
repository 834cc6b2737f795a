"""Loads the spill library, whose functions `_native/spill/interface.h` describes."""

from __future__ import annotations

import ctypes
import enum
import functools
import os
import sys
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_void_p
from importlib.machinery import EXTENSION_SUFFIXES

from memguard._errors import InputError

UNLIMITED_BYTES = 1 << 61  # as in the C code, whose sums must not overflow
PATH = os.path.join(os.path.dirname(os.path.abspath(__file__)), "libspill" + EXTENSION_SUFFIXES[0])


class Failure(enum.IntEnum):
    NONE = 0
    DISK_FULL = enum.auto()
    DISK_ERROR = enum.auto()
    THRASHING = enum.auto()
    UNMOVABLE = enum.auto()
    UNPAUSABLE = enum.auto()
    PINNED = enum.auto()
    TOO_MANY_MAPPINGS = enum.auto()
    CALLS_UNSEEN = enum.auto()


class Totals(ctypes.Structure):
    _fields_ = [
        (name, c_int64)
        for name in (
            *("cached_bytes", "disk_bytes", "disk_only_bytes", "peak_disk_bytes"),
            *("peak_need_bytes", "written_bytes", "read_bytes", "lost_ns", "failure", "error"),
        )
    ]


_SIGNATURES = {
    "new": (c_void_p, [c_char_p]),
    "free": (None, [c_void_p]),
    "descriptor": (c_int, [c_void_p]),
    "own": (c_void_p, [c_char_p]),
    "join": (c_char_p, [c_void_p]),
    "set": (None, [c_void_p, c_int64, c_int64, c_int64]),
    "discount": (c_bool, [c_void_p, c_int, c_int64]),
    "read": (None, [c_void_p, POINTER(Totals), c_bool]),
    "clear_failure": (None, [c_void_p]),
    "check_folder": (c_char_p, [c_char_p]),
    "review_gc": (None, []),
}


def why_missing() -> str | None:
    if sys.platform != "linux":
        return "it needs Linux"
    if os.environ.get("MEMGUARD_NO_CORE", "") not in ("", "0"):
        return "it needs the C core, and $MEMGUARD_NO_CORE is set"
    if not os.path.exists("/proc/self/pagemap"):
        return "it needs /proc/self/pagemap, which this system lacks"
    if not os.path.exists(PATH):
        return "it needs the C core: install a C compiler, then reinstall memguard"
    return None


def refusal(reason: str) -> InputError:
    return InputError(f"memguard cannot spill here: {reason}")


@functools.cache
def load() -> ctypes.CDLL:
    if reason := why_missing():
        raise refusal(reason)
    # A process that `memguard run --spill` started has it already, perhaps from another folder.
    preloaded = ctypes.CDLL(None)
    library = preloaded if hasattr(preloaded, "memguard_spill_new") else ctypes.CDLL(PATH)
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(library, f"memguard_spill_{name}")
        function.restype, function.argtypes = result, arguments
    return library
