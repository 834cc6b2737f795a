"""Splits a script into setup and job. The job begins at the first use of the function.

Everything before that runs in order, since any call may affect a later one. Whether the setup also
does real work is not judged from the source: `_cli/dry_run.py` runs it in a sandbox.
"""

from __future__ import annotations

import ast
import logging
from pathlib import Path
from types import CodeType

from memguard._errors import InputError
from memguard._resize.names import EVERY_NAME, Names, names_read, names_set
from memguard._store.identity.code import users_files

OWN_WORK = 'Keep its own work under `if __name__ == "__main__":`'

_MAIN_TESTS = ("__name__ == '__main__'", "'__main__' == __name__")
_FILE_METHODS = ("read", "readlines", "splitlines", "split")

_log = logging.getLogger("memguard")


class _Statement:
    def __init__(self, node: ast.stmt, path: str, flags: int) -> None:
        self.node, self.line = node, node.lineno
        self.code = compile(ast.Module([node], []), path, "exec", flags, dont_inherit=True)
        self.reads, self.sets = names_read(node), names_set(node)
        self.sets_when_called = set(Names(self.code).of("STORE_GLOBAL"))
        is_lambda = isinstance(getattr(node, "value", None), ast.Lambda)
        self.is_definition = hasattr(node, "decorator_list") or is_lambda
        nodes = [] if self.is_definition else list(ast.walk(node))
        self.calls = [each.func for each in nodes if isinstance(each, ast.Call)]
        stored = (n for n in nodes if isinstance(getattr(n, "ctx", None), (ast.Store, ast.Del)))
        self.edits = {name for each in stored for name in names_read(getattr(each, "value", None))}
        self.bases = {name for base in getattr(node, "bases", ()) for name in names_read(base)}

    @property
    def only_opens(self) -> bool:
        """True for `lines = open(path).readlines()` and the like, which only set a variable."""
        is_assignment = isinstance(self.node, ast.Assign) and not self.edits
        return is_assignment and bool(self.calls) and all(map(_is_of_opened_file, self.calls))


class Script:
    def __init__(self, path: str, function: str) -> None:
        self.name, self._function = Path(path).name, function
        tree = ast.parse(Path(path).read_bytes(), path)
        flags = compile(tree, path, "exec", dont_inherit=True).co_flags  # of `__future__`
        every = [_Statement(node, path, flags) for node in tree.body]
        self._main_blocks = [each for each in every if _is_main(each.node)]
        others = [each for each in every if each not in self._main_blocks]
        self._definitions = {name: s for s in others if s.is_definition for name in s.sets}
        self._needed = self._reached({function})
        end = next((at for at, each in enumerate(others) if self._is_job(each)), len(others))
        while end and others[end - 1].only_opens and not self._may_read(others[end - 1].sets):
            end -= 1
        self._setup, self._job = others[:end], others[end:]
        self._check_what_is_left_out()

    @property
    def has_main_test(self) -> bool:
        """If so, the script's author has marked which part is the job."""
        return bool(self._main_blocks)

    @property
    def may_act(self) -> bool:
        """Whether its setup does more than to define things and import libraries."""
        codes = (each.code for each in self._setup)
        imported = (name for code in codes for name in Names(code).of("IMPORT_NAME"))
        is_relative = any(getattr(each.node, "level", 0) for each in self._setup)
        has_calls = any(_calls_now(each.node) for each in self._setup)
        return has_calls or is_relative or any(map(users_files, imported))

    def setup(self) -> list[CodeType]:
        if self._job:
            _log.info(
                "%s is run up to line %d, where its job starts.", self.name, self._job[0].line
            )
        return [each.code for each in self._setup]

    def _check_what_is_left_out(self) -> None:
        caches = {name for each in self._defined(self._needed) for name in each.sets_when_called}
        of_job = {self._function}
        for each in self._job:
            called = self._defined(self._reached(each.reads)) if each.calls else []
            changed = each.sets.union(each.edits, *(one.sets_when_called for one in called))
            changed |= each.bases & self._definitions.keys()  # it gains a subclass
            if names := changed & self._needed - caches:
                raise self._refusal(each, f"changes `{min(names)}` once its own job has begun")
            # With a main block, the first use was only a test, and more setup may follow it.
            if self.has_main_test and each.calls and not self._reached(each.reads) & of_job:
                raise self._refusal(each, f"may be setup, but follows a use of {self._function}")
            of_job |= each.sets
        defined = caches.union(*(each.sets | each.sets_when_called for each in self._setup))
        for block in self._main_blocks:
            if names := block.sets & self._needed - defined:
                raise InputError(
                    f"{self._function} needs `{min(names)}`, which {self.name} sets only under "
                    f"its `__main__` test at line {block.line}. Set it above that"
                )

    def _is_job(self, statement: _Statement) -> bool:
        is_use = bool(statement.calls) and self._function in self._reached(statement.reads)
        return is_use and self._function not in statement.sets

    def _may_read(self, names: set[str]) -> bool:
        reached = self._reached(self._needed | {*self._definitions})
        return not reached.isdisjoint({*names, EVERY_NAME, "eval", "exec"})

    def _reached(self, names: set[str]) -> set[str]:
        """These names, and all that the functions and classes among them read."""
        found = set(names)
        while new := {n for each in self._defined(found) for n in each.reads} - found:
            found |= new
        return found

    def _defined(self, names: set[str]) -> list[_Statement]:
        return [self._definitions[name] for name in names & self._definitions.keys()]

    def _refusal(self, statement: _Statement, what: str) -> InputError:
        return InputError(f"line {statement.line} of {self.name} {what}. {OWN_WORK}")


def _calls_now(node: ast.AST) -> bool:
    """Whether executing the node makes a call. A function's body is not executed."""
    if getattr(node, "decorator_list", None):
        return True
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)):
        return _calls_now(node.args)
    return isinstance(node, ast.Call) or any(map(_calls_now, ast.iter_child_nodes(node)))


def _is_of_opened_file(called: ast.expr) -> bool:
    match called:
        case ast.Attribute(ast.Call(inner), method):
            return method in _FILE_METHODS and _is_of_opened_file(inner)
    return isinstance(called, ast.Name) and called.id == "open"


def _is_main(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and not node.orelse and ast.unparse(node.test) in _MAIN_TESTS
