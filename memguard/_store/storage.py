"""Checks the file system that `out` is on before a build starts."""

from __future__ import annotations

import errno
import logging
import os
from contextlib import suppress
from pathlib import Path

import psutil

from memguard._errors import InputError

PROBE_NAMES = (".memguard-probe", ".memguard-probed")
_IN_MEMORY = ("tmpfs", "ramfs")
_CLOUD_RUN_VARIABLES = ("K_SERVICE", "CLOUD_RUN_JOB")
_REMOTE = ("drive", "gcsfuse", "s3", "rclone", "blobfuse", "goofys", "geesefs", "sshfs")
_COLAB_DRIVE = Path("/content/drive")
_UNSUPPORTED = (errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EPERM, errno.EXDEV)

_log = logging.getLogger("memguard")


def check_storage(out: Path) -> None:
    """`out` exists. Raises `InputError` if no build can work there."""
    _check_renames(out)
    resolved = out.resolve()
    mounts = [m for m in psutil.disk_partitions(all=True) if resolved.is_relative_to(m.mountpoint)]
    if not mounts:
        return
    mount = max(reversed(mounts), key=lambda each: len(each.mountpoint))  # the last hides others
    is_root, names = mount.mountpoint == "/", f"{mount.fstype} {mount.device}".lower()
    if mount.fstype in _IN_MEMORY or (is_root and any(map(os.getenv, _CLOUD_RUN_VARIABLES))):
        _log.warning(
            "memguard: %s is in RAM (%s). The dataset will take as much memory as its size, beside "
            "the budget, and is lost with the machine. Choose an out on a disk.",
            *(out, mount.fstype),
        )
    elif mount.fstype.startswith("fuse") and any(name in names for name in _REMOTE):
        _log.warning(
            "memguard: %s is on remote storage (%s), which may upload a file only after it is "
            "saved. Parts that are not uploaded when the machine stops are built again. Let the "
            "upload end before you stop it (in Colab, drive.flush_and_unmount()), and build in "
            "this folder from one machine at a time.",
            *(out, mount.fstype),
        )
    elif is_root and resolved.is_relative_to(_COLAB_DRIVE):
        _log.warning("memguard: Drive is not mounted, so %s is lost with this machine.", out)


def _check_renames(out: Path) -> None:
    """Files are committed by a rename, which may have to replace an older file."""
    first, second = (out / name for name in PROBE_NAMES)
    try:
        for path in (first, second):
            path.write_bytes(b"")
        try:
            first.replace(second)
        except FileNotFoundError:  # another run was quicker
            pass
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
            raise InputError(
                f"files in {out} cannot be renamed ({error.strerror}), as on some mounted buckets, "
                "and a build saves its work that way. Build on a disk, then copy the folder there"
            ) from None
    finally:
        for path in (first, second):
            with suppress(OSError):
                path.unlink()
