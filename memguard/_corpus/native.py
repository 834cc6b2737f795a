"""The C core's text functions, if it is built. Each has a fallback in Python."""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any


def _load() -> Any:
    if os.environ.get("MEMGUARD_NO_CORE", "") not in ("", "0"):
        return None
    try:
        return import_module("memguard._core")
    except ImportError:
        return None


core = _load()
