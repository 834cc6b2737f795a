"""What to hash of a code object, and which of the user's modules it imports."""

from __future__ import annotations

import itertools
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType, ModuleType

from memguard._profile.origins import is_users
from memguard._resize.names import ATTRIBUTE_LOADS, GLOBAL_LOADS, Names

# Built-in lookups by name, and the calls in which pandas, DuckDB and polars read the caller's
# variables.
_LOOKING_UP_BY_TEXT = frozenset(
    ("eval", "exec", "globals", "import_module", "__import__", "query", "sql", "execute")
)
_MAX_READ_CHARS = 20_000


def hashed_fields(code: CodeType) -> tuple[object, ...]:
    """Omits the file name and line numbers, which change between cells and edits."""
    counts = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount)
    table = getattr(code, "co_exceptiontable", b"")
    return code.co_code, table, counts, code.co_consts, code.co_names, code.co_varnames


class References(Names):
    """The modules, variables and environment variables that a function may use indirectly."""

    def is_used_whole(self, name: str) -> bool:
        """Whether the code uses the value itself, rather than only its attributes."""
        return any(
            step.opname in (*GLOBAL_LOADS, *ATTRIBUTE_LOADS, "LOAD_DEREF")
            and step.argval == name
            and (after.opname not in ATTRIBUTE_LOADS or after.argval == "__dict__")
            for step, after in itertools.pairwise(self.steps)
        )

    def imported(self, package: str | None, *, has_parents: bool = False) -> Iterator[str]:
        """Every module that its imports may refer to: in `from a import b`, b may be a module."""
        homes: list[str] = []
        for step in self.steps:
            if step.opname == "IMPORT_NAME":
                beside = [f"{package}.{step.argval}".rstrip(".")] if package else []
                above = (package or "").split(".") if has_parents else []
                beside += [
                    ".".join([*above[:n], step.argval]).rstrip(".") for n in range(1, len(above))
                ]
                yield from (homes := [step.argval, *beside])
            elif step.opname == "IMPORT_FROM":
                yield from (f"{home}.{step.argval}" for home in homes)

    def environment(self, variables: Iterable[object]) -> list[str]:
        """The environment variables that are set, and that it may read."""
        if {"environ", "getenv"}.isdisjoint((*self.globals, *self.attributes)):
            return []
        texts = {each for each in (*self.texts, *variables) if type(each) is str}
        return sorted(texts.intersection(os.environ))

    def looked_up(self, variables: Iterable[object]) -> list[str]:
        """Names that it may look up from strings, as in `df.query("a > @LIMIT")`."""
        if _LOOKING_UP_BY_TEXT.isdisjoint((*self.globals, *self.attributes)):
            return []
        texts = (each[:_MAX_READ_CHARS] for each in (*self.texts, *variables) if type(each) is str)
        dotted = {word for text in texts for word in re.findall(r"[^\W\d][\w.]*", text)}
        return sorted({*dotted, *(word.partition(".")[0] for word in dotted)})


def is_library_module(module: ModuleType | str | None) -> bool:
    if isinstance(module, str):
        module = sys.modules.get(module) or sys.modules.get(module.partition(".")[0])
    members = getattr(module, "__dict__", {})
    if members.get("__name__") in ("__main__", "__mp_main__", None):
        return False
    path = members.get("__file__")
    if not path:  # built in, or a folder without __init__.py
        return not any(is_users(each + os.sep) for each in members.get("__path__", ()))
    return not (is_users(path) and path.endswith(".py"))


def users_files(name: str) -> list[str]:
    """The source files of one of the user's modules, without importing it. Empty for a library."""
    paths, folders = [], None
    for part in name.split("."):
        spec = PathFinder.find_spec(part, folders) if part and folders != [] else None
        if not spec or not is_users(spec.origin or ""):
            break
        paths += [spec.origin] if spec.origin else []
        folders = list(spec.submodule_search_locations or ())
    return paths


def users_imports(name: str, found: dict[str, tuple[bytes, References]]) -> None:
    """Add one of the user's modules to `found`, with the user's modules that it imports."""
    paths = users_files(name)
    if name in found or len(paths) == 0 or not paths[-1].endswith(".py"):
        return
    folder, file = os.path.split(paths[-1])
    is_package = file == "__init__.py"
    if (os.path.basename(folder) if is_package else file[:-3]) != name.rpartition(".")[2]:
        return  # it names a member of a module
    # The real import reports these.
    with suppress(SyntaxError, ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        source = Path(paths[-1]).read_bytes()
        found[name] = (
            source,
            (names := References(compile(source, paths[-1], "exec", dont_inherit=True))),
        )
        package = name if is_package else name.rpartition(".")[0]
        for each in (package, *names.imported(package, has_parents=True)):
            users_imports(each, found)
