"""Which layers of the guard work here, for `memguard limits`."""

from __future__ import annotations

from importlib.util import find_spec
from typing import NamedTuple

from memguard._guard import hooks
from memguard._guard.adapters import ADAPTERS
from memguard._guard.core import WHY_NO_CORE


class Protection(NamedTuple):
    name: str
    active: bool
    detail: str


def protections() -> list[Protection]:
    """Libraries are not imported for this: an adapter checks its library when it goes in."""
    no_core = WHY_NO_CORE and f"no C core ({WHY_NO_CORE})"
    rows = [
        ("polling", None, "loops and child processes"),
        ("watchdog", no_core, "measures while the GIL is held"),
        ("gate", no_core, "Python's own allocations"),
    ]
    for library, entry in ADAPTERS.items():
        obstacle = hooks.stepped_aside.get(library) or (no_core if entry.needs_core else None)
        is_installed = find_spec(library.partition(".")[0])
        rows.append((library, obstacle if is_installed else "not installed", entry.work))
    rows.append(("isolation", None, "anything, through memguard.isolated or `memguard run`"))
    rows.append(("tracing", None if find_spec("memray") else "memray is missing", "trace=True"))
    return [Protection(name, not obstacle, obstacle or work) for name, obstacle, work in rows]
