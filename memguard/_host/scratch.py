"""Private scratch folders, on a disk where there is one."""

from __future__ import annotations

import os
import tempfile

from memguard._host import procfs


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """Files on a tmpfs are memory, so a temp folder that is one gives way to /var/tmp."""
    usual, spare = tempfile.gettempdir(), "/var/tmp"
    is_moved = _is_in_memory(usual) and os.access(spare, os.W_OK) and not _is_in_memory(spare)
    return tempfile.TemporaryDirectory(
        prefix="memguard-", dir=spare if is_moved else usual, ignore_cleanup_errors=True
    )


def _is_in_memory(folder: str) -> bool:
    path = os.fsencode(os.path.realpath(folder)) + b"/"
    mounts = [line.split()[1:3] for line in procfs.read("/proc/self/mounts").splitlines()]
    above = [mount for mount in reversed(mounts) if path.startswith(mount[0].rstrip(b"/") + b"/")]
    return bool(above) and max(above, key=lambda mount: len(mount[0]))[1] in (b"tmpfs", b"ramfs")
