"""Runs what a script's function needs of the script, and never the script's own job.

Importing it would run a job that is not under `if __name__ == "__main__":`, and no library runs
less. Any call may change what a later one gives, as a random draw does. So all statements run, in
order, up to the last call that the function needs. Where one of them may be the job, or one that is
left out may matter, the script is refused.
"""

from __future__ import annotations

import ast
import functools
import logging
import re
from pathlib import Path
from types import ModuleType

from memguard._errors import InputError
from memguard._resize.names import Names, names_read, names_set
from memguard._store.read_only import read_only

OWN_WORK = 'Keep its own work under `if __name__ == "__main__":`'

_MAIN_TESTS = ("__name__ == '__main__'", "'__main__' == __name__")
# Calls that only configure this process, or fetch what a library needs.
_SETTINGS = re.compile(
    r"(sys\.path|os\.environ|warnings|logging|csv)\.\w+|nltk\.download|os\.makedirs"
    r"|([\w.]+\.)?((manual_|set_)?seed|load_dotenv|set_(option|verbosity|num|grad|default)\w*)"
)

# Calls that change none of their arguments, and use up no iterator.
_SHOWING = re.compile(
    r"print|len|str|repr|type|round|int|float|'.*'\.format|(logging|logger|log)\.(debug|info|warning)"
)
# Calls that are made for an effect which stays in this process.
_IN_MEMORY = re.compile(r".*\.((set|add)([A-Z_]\w*)?|append|extend|update|sort|shuffle|eval)")
# Native code and servers are out of `read_only`'s sight, so these count as the job.
_WRITING = re.compile(
    r"(\b|_)(write|save|dump|sink|export|upload|push|post|put|send|insert|delete|execute|commit)"
    r"(_\w+|many|lines)?\(|Writer\(|\.to_(csv|parquet|feather|hdf|json|sql|netcdf|zarr)\("
    r"|(, |mode=)'[wax][bt+]*'[,)]"
)
_REACHING_BY_TEXT = re.compile(r"(?<![\w.])(globals|eval|exec)\(|sys\.modules|import __main__")
_log = logging.getLogger("memguard")


class _Statement:
    def __init__(self, node: ast.stmt, path: str, flags: int) -> None:
        self.line, value = node.lineno, getattr(node, "value", None)
        self.code = compile(ast.Module([node], []), path, "exec", flags, dont_inherit=True)
        self.reads, self.sets = names_read(node), names_set(node)
        self.sets_when_called = set(Names(self.code).of("STORE_GLOBAL"))
        self.is_decorated = bool(getattr(node, "decorator_list", ()))
        self.is_definition = hasattr(node, "decorator_list") or isinstance(value, ast.Lambda)
        self.is_constant = isinstance(node, ast.FunctionDef) or isinstance(value, ast.Constant)
        nodes = [] if self.is_definition else list(ast.walk(node))
        self.imports = any(isinstance(each, ast.alias) for each in nodes)
        calls = [ast.unparse(each.func) for each in nodes if isinstance(each, ast.Call)]
        self.has_calls = bool(calls) or any(isinstance(each, ast.For) for each in nodes)
        self.only_shows = isinstance(node, ast.Expr) and all(map(_SHOWING.fullmatch, calls))
        values = [each.value for each in nodes if isinstance(each, ast.Expr)]
        self.bare_calls = {ast.unparse(v.func) for v in values if isinstance(v, ast.Call)}
        self.bare_calls.discard("print")
        stored = [n for n in nodes if isinstance(getattr(n, "ctx", None), (ast.Store, ast.Del))]
        edited = (
            *(ast.unparse(n) for n in stored if not isinstance(n, ast.Name)),
            *self.bare_calls,
        )
        self.edits = {re.split(r"\W", each)[0] for each in edited}
        self.is_setting = all(map(_SETTINGS.fullmatch, self.bare_calls))
        self.acts = any(
            not (
                _SETTINGS.fullmatch(call) or _IN_MEMORY.fullmatch(call) or _SHOWING.fullmatch(call)
            )
            for call in self.bare_calls
        )
        self.text, self.is_class = ast.unparse(node), isinstance(node, ast.ClassDef)
        self.bases = {name for base in getattr(node, "bases", ()) for name in names_read(base)}
        self.sets_attribute = any(
            isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)
            for n in (() if self.is_class else ast.walk(node))
        )
        self.calls_now = _calls_now(node)


class _Script:
    def __init__(self, path: str, function: str) -> None:
        self._name, self._function = Path(path).name, function
        tree = ast.parse(Path(path).read_bytes(), path)
        flags = compile(tree, path, "exec", dont_inherit=True).co_flags  # of `__future__`
        self._all = [_Statement(node, path, flags) for node in tree.body if not _is_main(node)]
        self._main_blocks = [_Statement(node, path, flags) for node in tree.body if _is_main(node)]
        self._definitions = {name: s for s in self._all if s.is_definition for name in s.sets}
        self._imported = {n for s in self._all if s.imports and not s.has_calls for n in s.sets}
        self._mutable = {n for s in self._all if not s.is_constant for n in s.sets} - self._imported

    def setup(self) -> list[_Statement]:
        start = next((at for at, s in enumerate(self._all) if self._is_job(s)), len(self._all))
        before, kept = self._all[:start], set[_Statement]()
        needed = set(direct := self._reached({self._function}))
        while more := self._wanted(before, kept, needed) - kept:
            kept |= more
            for each in more:  # without a call, what it sets may be another name for what it reads
                needed |= self._reached(
                    each.reads - each.sets if each.has_calls else each.reads | each.sets
                )
        own = {name for each in self._defined(direct) for name in each.sets_when_called}  # a cache
        left_out = [each for each in self._all if each not in kept]
        for each in left_out:
            if names := each.bases & direct & self._definitions.keys():
                raise self._refusal(each, f"extends `{min(names)}` once its own job has begun")
            if names := self._set_by(each) & direct - own:
                raise self._refusal(each, f"sets `{min(names)}` once its own job has begun")
            if each in before and not each.is_definition and not each.only_shows:
                if names := (self._reached(each.reads) - each.sets) & needed & self._mutable:
                    raise self._refusal(each, f"may change `{min(names)}`, or be its own job")
                if each.edits & self._imported:
                    raise self._refusal(each, "may set a library up, or be its own job")
                is_early = each.calls_now and each.line <= _last_call_line(kept)
                if is_early or any(s.sets_attribute for s in self._run_by(each)):
                    raise self._refusal(each, "may bear on the function, or be its own job")
        for block in self._main_blocks:
            if names := block.sets & direct - {n for s in self._all for n in self._set_by(s) | own}:
                raise InputError(
                    f"{self._function} needs `{min(names)}`, which {self._name} sets only under "
                    f"its `__main__` test at line {block.line}. Set it above that"
                )
        if lines := [str(each.line) for each in left_out if each.has_calls and not each.only_shows]:
            _log.info("%s is run without its own job, at line %s.", self._name, ", ".join(lines))
        return [each for each in before if each in kept]

    def _wanted(
        self, before: list[_Statement], kept: set[_Statement], needed: set[str]
    ) -> set[_Statement]:
        runs_all = self._main_blocks or any(_REACHING_BY_TEXT.search(s.text) for s in kept)
        last_line = _last_call_line(kept)
        return {
            each
            for each in before
            if self._is_setup(each, needed)
            or ((runs_all or each.line <= last_line) and not self._may_be_job(each))
        }

    def _may_be_job(self, statement: _Statement) -> bool:
        if statement.is_definition:
            return False
        if statement.only_shows or (statement.acts and not self._main_blocks):
            return True
        return any(_WRITING.search(each.text) for each in self._run_by(statement))

    def _run_by(self, statement: _Statement) -> list[_Statement]:
        called = self._reached(statement.reads) if statement.has_calls else set()
        return [statement, *self._defined(called)]

    def _is_job(self, statement: _Statement) -> bool:
        is_use = statement.has_calls and self._function in self._reached(statement.reads)
        return is_use and self._function not in statement.sets

    def _is_setup(self, statement: _Statement, needed: set[str]) -> bool:
        if statement.only_shows:
            return False
        if (self._set_by(statement) | statement.edits - self._imported) & needed:
            return True
        if statement.is_definition:
            return statement.is_decorated or statement.is_class  # either may register it somewhere
        if statement.sets_attribute and not self._may_be_job(statement):
            return True  # the object may be a library's, as `decimal.getcontext()` is
        if statement.edits & self._imported:  # beside a main block, it is meant to run on import
            return statement.is_setting or bool(self._main_blocks)
        is_alias = bool(statement.reads & needed & self._mutable)
        return not statement.has_calls and (statement.imports or is_alias)

    def _reached(self, names: set[str]) -> set[str]:
        """These names, and all that the functions and classes among them read."""
        found = set(names)
        while new := {n for each in self._defined(found) for n in each.reads} - found:
            found |= new
        return found

    def _set_by(self, statement: _Statement) -> set[str]:
        called = self._run_by(statement)[1:]
        return statement.sets.union(*(each.sets_when_called for each in called))

    def _defined(self, names: set[str]) -> list[_Statement]:
        return [self._definitions[name] for name in names & self._definitions.keys()]

    def _refusal(self, statement: _Statement, what: str) -> InputError:
        return InputError(
            f"line {statement.line} of {self._name} {what}. {OWN_WORK}, and only what "
            f"{self._function} needs outside"
        )

    def would_change(self, statement: _Statement, target: object) -> InputError:
        return self._refusal(statement, f"would change or run {target}")


def run_setup(module: ModuleType, function: str) -> None:
    script = _Script(str(module.__file__), function)
    for each in script.setup():
        with read_only(functools.partial(script.would_change, each), is_loading=each.is_setting):
            exec(each.code, vars(module))


def _calls_now(node: ast.AST) -> bool:
    """As it is run, which the body of a function is not."""
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)):
        return _calls_now(node.args)
    return isinstance(node, ast.Call) or any(map(_calls_now, ast.iter_child_nodes(node)))


def _last_call_line(statements: set[_Statement]) -> int:
    return max((each.line for each in statements if each.calls_now), default=0)


def _is_main(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and not node.orelse and ast.unparse(node.test) in _MAIN_TESTS
