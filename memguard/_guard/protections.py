"""Which layers of the guard work here, for `memguard limits`."""

from __future__ import annotations

from importlib import metadata
from importlib.util import find_spec
from typing import NamedTuple

from memguard._guard import callers
from memguard._guard.adapters import ADAPTERS
from memguard._guard.core import WHY_NO_CORE, core
from memguard._guard.hooks import NO_PYMALLOC
from memguard._spill.library import why_missing

_NO_CORE = WHY_NO_CORE and f"no C core ({WHY_NO_CORE})"


class Protection(NamedTuple):
    name: str
    active: bool
    detail: str


def protections() -> list[Protection]:
    """Call it outside any guard. Libraries are not imported: their versions are looked up."""
    libraries = dict.fromkeys([*(entry.library for entry in ADAPTERS), "scipy"])
    return [
        _row("polling", None, "loops and child processes"),
        _row("watchdog", _NO_CORE, "measures while the GIL is held"),
        _gated("gate", "python", callers.PYTHON_VERSION, _NO_CORE or _python_obstacle()),
        *map(_library, libraries),
        _row("spilling", why_missing(), "moves memory to disk, with --spill or spill=True"),
        _row("isolation", None, "anything, through memguard.isolated or `memguard run`"),
        _row("tracing", None if find_spec("memray") else "memray is missing", "trace=True"),
    ]


def _row(name: str, obstacle: str | None, work: str) -> Protection:
    return Protection(name, not obstacle, obstacle or work)


def _python_obstacle() -> str | None:
    is_gated = core.hook("python", True)
    core.hook("python", False)
    return None if is_gated else f"Python's own objects are only polled: {NO_PYMALLOC}"


def _library(name: str) -> Protection:
    if not find_spec(name.partition(".")[0]):
        return _row(name, "not installed", "")
    if name in callers.CALLERS:
        return _gated(name, name, _version(name), _NO_CORE)
    usable = [e for e in ADAPTERS if e.library == name and not (e.needs_core and WHY_NO_CORE)]
    return _row(name, None if usable else _NO_CORE, ", and ".join(each.work for each in usable))


def _gated(name: str, library: str, version: str, obstacle: str | None) -> Protection:
    support, work = callers.support(library, version), callers.CALLERS[library]["work"]
    if support.is_tested:
        return _row(name, obstacle, f"{work} ({support.minor_version} is tested)")
    untested = f"{support.minor_version} is not tested"
    if not support.kinds:
        return _row(name, obstacle or f"{untested}, so its own calls are only polled", "")
    return _row(name, obstacle, f"some of {work}: {untested}, so other calls may overshoot")


def _version(library: str) -> str:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return "this version"
