"""Keeps the bytecode that one trial compiled for the next, outside the user's folders."""

from __future__ import annotations

import os
from contextlib import suppress

from .changes import Changes
from .view import View


def keep_bytecode(view: View, kept: str) -> None:
    """Real modules are compiled once for all trials, as they are once for all real runs."""
    for path, source in view.sources.items():
        package, is_cached, name = path.rpartition("/__pycache__/")
        if source is None and is_cached and name.endswith(".pyc"):
            with suppress(OSError):
                if view.find(package).source == package:
                    os.makedirs(f"{kept}{package}/__pycache__", exist_ok=True)
                    os.replace(view.twin(path), kept + path)
                    view.sources[path] = kept + path


def show_bytecode(changes: Changes, kept: str) -> None:
    for folder, _, names in os.walk(kept):
        real = folder[len(kept) :]
        with suppress(OSError):
            if names and not os.path.isdir(real):
                changes.substitute(real, folder)
            else:
                for name in names:
                    changes.substitute(f"{real}/{name}", f"{folder}/{name}")
