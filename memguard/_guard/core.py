"""The C core, or a stand-in where it is not built or cannot measure."""

from __future__ import annotations

import os
from importlib import import_module
from typing import TYPE_CHECKING

from memguard._host import procfs


def _why_missing() -> str | None:
    if os.environ.get("MEMGUARD_NO_CORE", "") not in ("", "0"):
        return "$MEMGUARD_NO_CORE is set"
    if "VmRSS" not in procfs.status_bytes():
        return "it needs Linux's /proc"
    try:
        import_module("memguard._core")
    except ImportError:
        return "it was not built: install a C compiler and Python's headers, then reinstall"
    return None


WHY_NO_CORE = _why_missing()

if TYPE_CHECKING:
    from memguard import _core as core
else:
    core = import_module("memguard._guard.no_core" if WHY_NO_CORE else "memguard._core")

__all__ = ["WHY_NO_CORE", "core"]
