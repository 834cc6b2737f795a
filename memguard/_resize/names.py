"""Static analysis of which variables a piece of code reads before it sets them."""

from __future__ import annotations

import ast
import dis
import functools
import linecache
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import CodeType
from typing import Any

EVERY_NAME = "*"  # stands for all variables, in code that calls `globals()` or the like

GLOBAL_LOADS, ATTRIBUTE_LOADS = ("LOAD_GLOBAL", "LOAD_NAME"), ("LOAD_ATTR", "LOAD_METHOD")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SCOPES = (*_FUNCTIONS, *_COMPREHENSIONS, ast.ClassDef)
# pandas' `query` and the SQL of DuckDB and polars look up variables that a string names.
_NAME_IN_QUERY = re.compile(r"(?:@|\b(?:from|join)\s+)([^\W\d]\w*)", re.IGNORECASE)
_NAME = re.compile(r"[^\W\d]\w*")


class Reads:
    """Conservative: a variable that only some paths set before they read it counts as read."""

    def __init__(self, statements: Sequence[ast.stmt]) -> None:
        # In order, each with the names that are certain to be set by the time it is first read.
        self.inputs: dict[str, frozenset[str]] = {}
        self._functions: dict[str, set[str]] = {}  # a body reads nothing until its name is used
        self._block(statements, frozenset())

    def _block(self, statements: Sequence[ast.stmt], known: frozenset[str]) -> frozenset[str]:
        for statement in statements:
            known = self._statement(statement, known)
        return known

    def _statement(self, node: ast.stmt, known: frozenset[str]) -> frozenset[str]:
        if isinstance(node, ast.FunctionDef) and not node.decorator_list:
            self._read(names_read(node.args) | names_read(node.returns), known)
            self._functions.setdefault(node.name, set()).update(names_read(node))
        elif isinstance(node, ast.If):
            self._read(names_read(node.test), known)
            return self._block(node.body, known) & self._block(node.orelse, known)
        elif isinstance(node, (ast.For, ast.AsyncFor, ast.While)):
            head = [node.test] if isinstance(node, ast.While) else [node.iter, node.target]
            self._read(set().union(*map(names_read, head)), known)
            self._block(node.body, known | names_set(head[-1], is_certain=True))
            self._block(node.orelse, known)
            return known
        elif isinstance(node, (ast.With, ast.AsyncWith)):
            for item in node.items:
                self._read(names_read(item), known)
                known |= names_set(item)
            return self._block(node.body, known)
        elif isinstance(node, ast.Try):
            after = self._block([*node.body, *node.orelse], known)
            for handler in node.handlers:
                self._read(names_read(handler.type), known)
                after &= self._block(handler.body, known | {handler.name or ""})
            return after | self._block(node.finalbody, known)
        else:
            self._read(names_read(node), known)
        is_branching = hasattr(node, "cases") or hasattr(node, "handlers")
        return known if is_branching else known | names_set(node, is_certain=True)

    def _read(self, names: set[str], known: frozenset[str]) -> None:
        pending, done = sorted(names), set(names)
        while pending:
            name = pending.pop()
            if name not in known:
                self.inputs.setdefault(name, known)
            pending += sorted(self._functions.get(name, set()) - done)
            done.update(pending)


def names_set(node: ast.AST, *, is_certain: bool = False) -> set[str]:
    """The names that the node sets in its scope. `is_certain` skips `:=`, which may not run."""
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Store) else set()
    if isinstance(node, _SCOPES):
        return {node.name} if hasattr(node, "name") else set()
    if isinstance(node, ast.alias):
        return {node.asname or node.name.partition(".")[0]} - {"*"}
    is_only_annotated = isinstance(node, ast.AnnAssign) and not node.value
    if is_only_annotated or (is_certain and isinstance(node, ast.NamedExpr)):
        return set()
    found = (names_set(child, is_certain=is_certain) for child in ast.iter_child_nodes(node))
    return set().union(*found)


def names_read(node: ast.AST | None) -> set[str]:
    """The names that the node reads from its scope, at any time. `del` counts as a read."""
    if node is None:
        return set()
    if isinstance(node, ast.Name):
        return set() if isinstance(node.ctx, ast.Store) else {node.id}
    if isinstance(node, ast.Constant):
        return set(_NAME_IN_QUERY.findall(node.value)) if isinstance(node.value, str) else set()
    found = set().union(*map(names_read, ast.iter_child_nodes(node)))
    if isinstance(node, ast.AugAssign):
        return found | names_set(node.target)
    if isinstance(node, _COMPREHENSIONS):
        own = set().union(*(names_set(each.target) for each in node.generators))
        return found - own | names_read(node.generators[0].iter)
    if isinstance(node, _FUNCTIONS):
        outside = [node.args, getattr(node, "returns", None), *getattr(node, "decorator_list", ())]
        return found - _locals_of(node) | set().union(*map(names_read, outside))
    called = getattr(node.func, "id", "") if isinstance(node, ast.Call) else ""
    if called in ("eval", "exec"):
        texts = [each.value for each in ast.walk(node) if isinstance(each, ast.Constant)]
        return found | set(_NAME.findall(" ".join(map(str, texts))))
    is_listing = called in ("globals", "locals", "vars", "dir") and not vars(node)["args"]
    return found | {EVERY_NAME} if is_listing else found


def _locals_of(function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> set[str]:
    body = function.body if isinstance(function.body, list) else [function.body]
    parameters = {each.arg for each in ast.iter_child_nodes(function.args) if hasattr(each, "arg")}
    declared = (n for n in ast.walk(function) if isinstance(n, (ast.Global, ast.Nonlocal)))
    return parameters.union(*map(names_set, body)).difference(*(each.names for each in declared))


def nodes_in(file: str) -> Iterator[ast.AST]:
    """All nodes of a source file or cell, or none if it cannot be parsed."""
    with suppress(SyntaxError, ValueError):
        yield from ast.walk(ast.parse("".join(linecache.getlines(file))))


def defines(node: ast.AST, code: CodeType) -> bool:
    """Whether the node is the `def` or `lambda` that this code was compiled from."""
    if not isinstance(node, (ast.FunctionDef, ast.Lambda)):
        return False
    first_line = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
    return first_line == code.co_firstlineno and getattr(node, "name", "<lambda>") == code.co_name


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """This code, and that of the functions, classes and comprehensions in it."""
    yield code
    for constant in code.co_consts:
        yield from codes_in(constant) if isinstance(constant, CodeType) else ()


class Names:
    """The names that compiled code uses."""

    def __init__(self, code: CodeType) -> None:
        steps = (step for each in codes_in(code) for step in dis.get_instructions(each))
        self.steps = [step for step in steps if step.opname != "EXTENDED_ARG"]
        self.globals, self.attributes = self.of(*GLOBAL_LOADS), self.of(*ATTRIBUTE_LOADS)
        self.texts = [each for each in self.of("LOAD_CONST") if type(each) is str]

    def of(self, *operations: str) -> list[Any]:
        return [step.argval for step in self.steps if step.opname in operations]


@functools.lru_cache(4096)
def globals_read(code: CodeType) -> frozenset[str]:
    """The globals that a function and its nested functions read, found from its bytecode."""
    names = Names(code)
    found = {*names.globals, *names.of("LOAD_FROM_DICT_OR_GLOBALS", "DELETE_GLOBAL")}
    pattern = _NAME if found & {"eval", "exec"} else _NAME_IN_QUERY
    found.update(name for text in names.texts for name in pattern.findall(text))
    return frozenset(found | {EVERY_NAME} if "globals" in found else found)


def members_reset(statements: Sequence[ast.stmt]) -> Iterator[tuple[str, object]]:
    """The members that the code resets in an object before it first uses that object.

    That is ("self", "rows") for `self.rows = []`, and ("rows", EVERY_NAME) for `rows.clear()`.
    """
    used: set[str] = set()
    for statement in statements:
        if isinstance(emptied := _emptied(statement), ast.Name):
            resets: list[Any] = [(emptied.id, EVERY_NAME)]
        else:
            resets = [*map(_member, [emptied] if emptied else getattr(statement, "targets", ()))]
        if not emptied:
            is_reset = resets and all(resets)
            used |= names_read(getattr(statement, "value", None) if is_reset else statement)
        yield from (each for each in resets if each and each[0] not in used)


def is_set_up(statement: ast.stmt) -> bool:
    return bool(names_set(statement) or hasattr(statement, "targets") or _emptied(statement))


def _emptied(statement: ast.stmt) -> ast.expr | None:
    """The `x` of `x.clear()`, `x.seek(0)` or `del x[:]`."""
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(owner, "clear"), [])):
            return owner
        case ast.Expr(ast.Call(ast.Attribute(owner, "seek"), [ast.Constant()])):
            return owner
        case ast.Delete([ast.Subscript(owner, ast.Slice(None, None, None))]):
            return owner
    return None


def _member(node: ast.AST) -> tuple[str, object] | None:
    if isinstance(node, (ast.Attribute, ast.Subscript)) and isinstance(node.value, ast.Name):
        if isinstance(node, ast.Attribute):
            return node.value.id, node.attr
        if isinstance(node.slice, ast.Constant):
            return node.value.id, node.slice.value
    return None
