"""What matters of a piece of code, and whether it is the user's or a library's."""

from __future__ import annotations

import dis
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder
from types import CodeType, ModuleType

_OWN_HOME = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_LIBRARY_HOMES = tuple(os.path.join(each, "") for each in (sysconfig.get_path("stdlib"), _OWN_HOME))


def essence(code: CodeType) -> tuple[object, ...]:
    """Without its file and line numbers, which differ from cell to cell and edit to edit."""
    counts = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount)
    table = getattr(code, "co_exceptiontable", b"")
    return code.co_code, table, counts, code.co_consts, code.co_names, code.co_varnames


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Its own, and those of the functions and comprehensions in it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from instructions(constant)


def imported_names(steps: Iterable[dis.Instruction], package: str | None) -> Iterator[str]:
    """All that its import statements may name, since `from a import b` does not say what b is."""
    homes: list[str] = []
    for step in steps:
        if step.opname == "IMPORT_NAME":
            beside = [f"{package}.{step.argval}".rstrip(".")] if package else []
            yield from (homes := [step.argval, *beside])
        elif step.opname == "IMPORT_FROM":
            yield from (f"{home}.{step.argval}" for home in homes)


def is_library_file(path: str) -> bool:
    is_installed = "site-packages" in path or "dist-packages" in path
    return is_installed or path.startswith(("<frozen ", *_LIBRARY_HOMES))


def is_library_module(module: ModuleType | str | None) -> bool:
    if isinstance(module, str):
        module = sys.modules.get(module) or sys.modules.get(module.partition(".")[0])
    members = getattr(module, "__dict__", {})
    if members.get("__name__") in ("__main__", "__mp_main__", None):
        return False
    path = members.get("__file__")
    if not path:  # built in, or a folder without __init__.py
        return all(map(is_library_file, members.get("__path__", ())))
    return is_library_file(path) or not path.endswith(".py")


def users_source(name: str) -> list[bytes]:
    """Of a module that a function imports for itself, without importing it. Empty for a library."""
    sources, folders = [], None
    for part in name.split("."):
        spec = PathFinder.find_spec(part, folders) if part and folders != [] else None
        if not spec or is_library_file(spec.origin or ""):
            break
        sources += [_read(spec.origin)] if spec.origin else []
        folders = list(spec.submodule_search_locations or ())
    return sources


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
