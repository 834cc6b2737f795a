"""Lets one build at a time write to a folder. The lock is released when its process ends."""

from __future__ import annotations

import errno
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

LOCK_NAME = ".memguard-lock"
_RETRY_EVERY_S = 0.1

_log = logging.getLogger("memguard")
# A POSIX lock is not inherited by forks and works over NFS, but it does not exclude other threads.
_held_in_process: dict[tuple[int, str], object] = {}


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    path, token = folder / LOCK_NAME, object()
    key, descriptor, has_waited = (os.getpid(), os.path.realpath(folder)), None, False
    try:
        while (
            _held_in_process.setdefault(key, token) is not token
            or (descriptor := _take(path)) is None
        ):
            if not has_waited:
                _log.warning("memguard: another run is building %s. Waiting for it.", folder)
            has_waited = True
            time.sleep(_RETRY_EVERY_S)
        yield
    finally:
        if descriptor is not None:
            with suppress(OSError):
                path.unlink()
            os.close(descriptor)
        if _held_in_process.get(key) is token:
            del _held_in_process[key]


def _take(path: Path) -> int | None:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        _lock(descriptor)
        if os.path.samestat(os.fstat(descriptor), os.stat(path)):  # its holder may have removed it
            return descriptor
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EAGAIN, errno.ENOENT):
            _log.warning("memguard: %s has no file locks: run one build at a time.", path.parent)
            return descriptor
    os.close(descriptor)
    return None


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
