"""Writes events as the C core does: see events.py.

This runs inside profiled programs, so it imports only built-in modules.
"""

from __future__ import annotations

import os
import time

from memguard._profile import origins, snapshots

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def encode_event(kind: str, used_bytes: int, details: bytes) -> bytes:
    return (
        f"{kind}\t{os.getpid()}\t{time.monotonic_ns()}\t{used_bytes}\t".encode() + details + b"\n"
    )


def location_fields(frame: Any) -> bytes:
    number, file, library_file = 0, "", ""
    users = snapshots.users_frames(snapshots.stack(frame))
    for each in snapshots.stack(frame):
        if each in users:
            number, file = each.f_lineno or 0, each.f_code.co_filename
            break
        if origins.is_installed(each.f_code.co_filename):
            library_file = each.f_code.co_filename
    return f"0\t0\t0\t{number}\t{file}\t{library_file}".encode(errors="surrogatepass")
