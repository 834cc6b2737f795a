"""The kernel's side of a cell that runs in a child: sending its inputs, and taking its outcome."""

from __future__ import annotations

import ast
import bisect
import linecache
import math
import os
import re
import sys
import types
from collections.abc import Collection, Iterable
from typing import Any

from IPython.core.error import UsageError

from memguard._guard.guard import Guard
from memguard._notebook import child, edits, set_order, variables
from memguard._notebook.cell_code import CellCode
from memguard._notebook.outputs import Receiver
from memguard._process import settings
from memguard._resize import databases, names, state
from memguard._resize.fingerprint import attributes, is_users_class
from memguard._sizes import format_bytes

_NEED_THE_KERNEL = {
    "get_ipython": "magics and ! commands cannot run in a child process: move them to another cell",
    "input": "a child process cannot ask for input: call input() in another cell",
}


class Job:
    def __init__(self, shell: Any, code: CellCode, folder: str) -> None:
        self._shell, self._code, self._folder = shell, code, folder
        self.cell = child.Cell(folder)
        self.names_read: set[str] = set()  # by the cell, or by the functions that it uses
        self.sources: list[str] = []  # the lines of the cells in which those were defined
        self._objects: list[object] = []
        self._names: list[str] = []  # of the variables that were sent
        self._ends: list[int] = []  # where each variable's objects end in `_objects`

    def send(self, *, is_trial: bool, also: Iterable[str] = (), but: Collection[str] = ()) -> None:
        """Writes the variables that the cell reads, plus `also` and minus `but`, for the child."""
        shell, namespace, copied = self._shell, self._shell.user_ns, settings.current()
        references = child.module_references(copied)
        inline = dict(shell.config.get("InlineBackend", {}))
        wanted = {
            **dict.fromkeys(also, frozenset[str]()),
            **names.Reads(self._code.statements()).inputs,
        }
        with Guard(is_reported=False), open(self._path(child.INPUTS_FILE), "wb") as file:
            pickler = variables.Pickler(file, namespace, references)
            pickler.dump(child.Header(self._code, copied, {"InlineBackend": inline}, is_trial))
            self._dump_variables(pickler, wanted, but)
            if names.EVERY_NAME in self.names_read:
                others = state.picked(namespace, [names.EVERY_NAME]).items()
                rest = [
                    n for n, v in others if variables.can_copy(v, namespace, references, math.inf)
                ]
                self._dump_variables(pickler, dict.fromkeys(rest, frozenset()), but)
            pickler.dump(None)
            if not is_trial:
                self._list_objects(references)
            pickler.dump(self._trailer(pickler))
        if self._names_duckdb(pickler.codes):
            _refuse_if_duckdb_is_set_up()
        if not is_trial and (why := self._dependence_on_hashes(pickler.codes)):
            raise UsageError(why)

    def _names_duckdb(self, codes: Iterable[types.CodeType]) -> bool:
        """Whether it may use the default connection. Any other way shows once the cell has run."""
        cell = compile(self._code.source, self._code.filename, "exec")
        values = (self._shell.user_ns[name] for name in self._names)
        module_names = {
            getattr(v, "__name__", "") for v in values if isinstance(v, types.ModuleType)
        }
        used = [names.Names(code) for code in (cell, *codes)]
        is_named = "duckdb" in module_names.union(*(each.of("IMPORT_NAME") for each in used))
        return is_named and not any("connect" in each.attributes for each in used)

    def _dependence_on_hashes(self, codes: Iterable[types.CodeType]) -> str | None:
        cell = ast.parse(self._code.source)
        functions: list[ast.AST] = [each for each in cell.body if isinstance(each, ast.FunctionDef)]
        for code in codes:
            nodes = names.nodes_in(code.co_filename)
            functions += [each for each in nodes if names.defines(each, code)]
        values = [(name, self._shell.user_ns[name]) for name in self._names]
        own = (each for _, each in values if is_users_class(type(each)))
        members = [(f".{name}", v) for each in own for name, v in attributes(each).items()]
        return set_order.first_dependence([cell, *functions], [*values, *members])

    def _dump_variables(
        self, pickler: variables.Pickler, wanted: dict[str, frozenset[str]], but: Collection[str]
    ) -> None:
        namespace = self._shell.user_ns

        def is_wanted(name: str) -> bool:
            return name not in {*but, *self.names_read} and not self._is_ipythons(name)

        try:
            for name in pickler.dump_variables(wanted, is_wanted):
                if name in _NEED_THE_KERNEL and (name not in namespace or name == "get_ipython"):
                    raise UsageError(_NEED_THE_KERNEL[name])
                self._names += [name] * (name in namespace and is_wanted(name))
                self.names_read.add(name)
        except variables.CannotCopy as error:
            name, why = error.args
            raise UsageError(
                f"`{name}` cannot be copied to a child process ({why}): create it in this cell"
            ) from None

    def _is_ipythons(self, name: str) -> bool:
        """True for IPython's own tools. It hides `_` and `Out` too, but those are plain values."""
        hidden, namespace = self._shell.user_ns_hidden, self._shell.user_ns
        is_tool = name in ("open", "exit", "quit", "get_ipython") or name.startswith("__builtin")
        return is_tool and hidden.get(name) is namespace.get(name)

    def _list_objects(self, references: Iterable[int]) -> None:
        namespace = self._shell.user_ns
        seen: dict[int, object] = dict.fromkeys([id(namespace), *references])
        for name in self._names:
            self._objects += edits.mutable_objects(namespace[name], seen)
            self._ends.append(len(self._objects))
        seen.clear()
        edits.drop_temporaries(self._objects)

    def _trailer(self, pickler: variables.Pickler) -> child.Trailer:
        files = {self._code.filename, *(code.co_filename for code in pickler.codes)}
        sources = {file: linecache.getlines(file) for file in files}
        self.sources = [line for f in files - {self._code.filename} for line in sources[f]]
        words = set(re.findall(r"\w+", "".join(line for each in sources.values() for line in each)))
        values = [self._shell.user_ns[name] for name in self._names]
        packages = tuple(f"{v.__name__}." for v in values if isinstance(v, types.ModuleType))
        return child.Trailer(
            self._objects,
            dict(pickler.copied_classes),
            {n for n in self._shell.user_ns if n[:1] != "_" or n not in self._shell.user_ns_hidden},
            # After `import a.b`, the variable is only `a`.
            [
                n
                for n in list(sys.modules)
                if n.startswith(packages) and words.issuperset(n.split(".")[1:])
            ],
            {file: (0, None, lines, file) for file, lines in sources.items()},
            dict(getattr(self._shell.compile, "_filename_map", {})),
            {name: child.code_digest(each) for name, each in settings.users_modules().items()},
        )

    def load_value(self, path: str) -> object:
        with Guard(is_reported=False), open(path, "rb") as file:
            return variables.Unpickler(file, self._shell.user_ns, child.module_variable).load()

    def receive(self, receiver: Receiver) -> Collection[str]:
        """Applies the cell's changes to the notebook. Everything is loaded before anything changes.

        Returns the names of the variables that came back.
        """
        namespace = self._shell.user_ns
        if not os.path.exists(self._path(child.OUTCOME_FILE)):
            return ()

        def resolve(reference: Any) -> object:
            is_index = isinstance(reference, int)
            return self._objects[reference] if is_index else child.module_variable(reference)

        with Guard(is_reported=False), open(self._path(child.OUTCOME_FILE), "rb") as file:
            unpickler = variables.Unpickler(file, namespace, resolve)
            returned = unpickler.load_variables()
            outcome: child.Outcome = unpickler.load()
        if outcome.has_used_duckdb:
            _refuse_if_duckdb_is_set_up()
        edits.check_views(self._objects, outcome.edits)
        for at, how, new in outcome.edits:
            how(self._objects[at], new)
        namespace.update(returned)
        for name in outcome.unset_names:
            namespace.pop(name, None)
        for value in outcome.last_values:
            receiver.set_last_value(value)
        settings.apply(outcome.settings)
        settings.repeat_in_process(*outcome.process)
        for name in outcome.too_large_names:
            print(
                f"memguard: `{name}` is now unset, because its new value is over "
                f"{format_bytes(child.MAX_AUTO_RETURN_BYTES)} or cannot be pickled. To bring a "
                f"large value back, add --keep {name}",
                file=sys.stderr,
            )
        return returned.keys()

    def name_of(self, index: int) -> str:
        """The variable that holds the object at this index of those that were sent."""
        return self._names[bisect.bisect(self._ends, index)]

    def _path(self, name: str) -> str:
        return os.path.join(self._folder, name)


def _refuse_if_duckdb_is_set_up() -> None:
    if (duckdb := databases.default_duckdb()) and databases.is_set_up(duckdb):
        raise UsageError(f"a child process cannot see {child.DEFAULT_DUCKDB}: {child.OWN_DUCKDB}")
