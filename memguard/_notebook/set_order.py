"""Finds code that depends on the order of a set, or on `hash`.

Each Python process seeds its string hashes anew, and cannot be given another's seed. Even a set of
numbers may change its order when it is copied. So such code can only be rejected, where it can be
seen.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping

_PLAIN_MODULES = ("builtins", "collections")
_OPERATIONS = ("union", "intersection", "difference", "symmetric_difference", "copy")
_ORDERING = frozenset(
    {"list", "tuple", "iter", "enumerate", "zip", "map", "filter", "join", "extend", "fromkeys"}
    | {"chain", "islice", "deque", "fromiter", "combinations", "permutations", "product", "tqdm"}
)
_ORDER_FREE = frozenset(
    {"sorted", "set", "frozenset", "len", "sum", "min", "max", "any", "all", "isin", *_OPERATIONS}
)


def first_dependence(trees: Iterable[ast.AST], values: Iterable[tuple[str, object]]) -> str | None:
    """A message about the first such code, or None.

    `values` has variables as "name", and attributes as ".name".
    """
    finder = _Finder(values)
    for tree in trees:
        finder.visit(tree)
    return finder.found


class _Finder(ast.NodeVisitor):
    """It follows sets through assignments and calls, by their names alone."""

    def __init__(self, values: Iterable[tuple[str, object]]) -> None:
        self.found: str | None = None
        self._sets: set[str] = set()
        self._dicts_of_sets: set[str] = set()
        self._defined: set[str] = set()
        self._arguments: dict[str, set[int | str | None]] = {}  # those that are sets, by function
        self._order_free: set[ast.AST] = set()
        for name, value in values:
            self._defined.add(name)
            if isinstance(value, (set, frozenset)):
                self._sets.add(name)
            elif isinstance(value, Mapping) and type(value).__module__ in _PLAIN_MODULES:
                has_sets = isinstance(next(iter(value.values()), None), (set, frozenset))
                self._dicts_of_sets.update([name] * has_sets)

    def visit_Name(self, node: ast.Name) -> None:
        if isinstance(node.ctx, ast.Store):
            self._defined.add(node.id)
            self._sets.discard(node.id)
        elif node.id == "hash" and node.id not in self._defined:
            self.found = self.found or "`hash` differs in a child process: use zlib.crc32"

    def visit_Assign(self, node: ast.Assign) -> None:
        is_set = self._is_set(node.value)
        for each in (node.value, *node.targets):
            self.visit(each)
        self._sets.update(filter(None, map(_key, node.targets if is_set else ())))

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.visit_Assign(ast.Assign([node.target], node.value))

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        self.visit(node.value)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> None:
        if node.name == "__hash__":
            return
        outer, passed = (self._sets, self._defined), self._arguments.get(node.name, set())
        names = [each.arg for each in node.args.args if each.arg != "self"]
        given = {name for at, name in enumerate(names) if passed & {at, name}}
        self._sets, self._defined = self._sets - {*names} | given, self._defined | {*names}
        self.generic_visit(node)
        self._sets, self._defined = outer

    def visit_Call(self, node: ast.Call) -> None:
        name = _name(node.func)
        if name in _ORDER_FREE:
            self._order_free.update(node.args)
        elif name in _ORDERING:
            self._iterates(node, node.args)
        elif name == "pop" and isinstance(node.func, ast.Attribute):
            self._iterates(node, [node.func.value])
        given = [*enumerate(node.args), *((each.arg, each.value) for each in node.keywords)]
        self._arguments.setdefault(name, set()).update(k for k, v in given if self._is_set(v))
        self.generic_visit(node)

    def generic_visit(self, node: ast.AST) -> None:
        if isinstance(node, (ast.ListComp, ast.DictComp, ast.GeneratorExp)):
            self._iterates(node, [each.iter for each in node.generators])
        elif isinstance(node, ast.For):
            self._iterates(node, [node.iter])
        elif isinstance(node, (ast.List, ast.Tuple)):
            self._iterates(node, [n.value for n in node.elts if isinstance(n, ast.Starred)])
        super().generic_visit(node)

    def _iterates(self, node: ast.AST, iterables: Iterable[ast.expr]) -> None:
        for each in filter(self._is_set, () if node in self._order_free else iterables):
            text = ast.unparse(each)[:60]
            fix = f"a child process iterates over the set `{text}` in another order: use sorted()"
            self.found = self.found or fix

    def _is_set(self, node: ast.expr) -> bool:
        match node:
            case ast.Set() | ast.SetComp() | ast.Call(ast.Name("set" | "frozenset")):
                return True
            case ast.BinOp(left, ast.BitOr() | ast.BitAnd() | ast.BitXor() | ast.Sub(), right):
                return self._is_set(left) or self._is_set(right)
            case ast.Call(ast.Attribute(owner, method)):
                return method in _OPERATIONS and (self._is_set(owner) or _name(owner) == "set")
            case ast.Subscript(owner):
                return _key(owner) in self._dicts_of_sets
        return _key(node) in self._sets


def _name(node: ast.AST) -> str:
    return getattr(node, "id", "") or getattr(node, "attr", "")


def _key(node: ast.AST) -> str:
    return f".{node.attr}" if isinstance(node, ast.Attribute) else _name(node)
