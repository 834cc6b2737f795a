"""What the user's source says about a line: what it calls, what it fills, and what is around it."""

from __future__ import annotations

import ast
import linecache
import re
from collections.abc import Iterator
from typing import NamedTuple

from memguard._places import Place

_LONGEST_SOURCE = 300_000  # parsing takes about a hundred times as much memory
_ADDING_METHODS = ("append", "appendleft", "extend", "add", "update", "setdefault", "insert")
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_ESCAPE = re.compile(r"""(\\[\\'"\n])|\\""")
_BATCH = re.compile(r"batch|chunk|\bbs\b", re.IGNORECASE)
_ONE_BATCH = re.compile(r"(range\()?\w*(batch|chunk)(_?size)?\b(\[.*\])?\)?", re.IGNORECASE)


class Statement(NamedTuple):
    text: str = ""  # of a compound statement, only the head
    source: str = ""  # the whole file or cell
    calls: frozenset[str] = frozenset()
    assigned: str | None = None
    adds_to: str | None = None  # as in `rows.append(x)`, `rows[key] = x` or `rows += x`
    collects_over: str | None = None  # what its comprehension runs over
    is_in_loop: bool = False
    is_about_a_batch: bool = False  # by its own names, or those of the loop or function around it
    added_to_nearby: frozenset[str] = frozenset()  # all that the source adds to


def is_one_batch(expression: str) -> bool:
    """`batch` and `range(batch_size)` are, and `batches` is not."""
    return bool(_ONE_BATCH.fullmatch(expression))


class Sources:
    """Parses each file once. Let go of it afterwards."""

    def __init__(self) -> None:
        self._parsed: dict[str, tuple[str, ast.AST | None, frozenset[str]]] = {}

    def statement(self, place: Place | None) -> Statement:
        if place is None:
            return Statement()
        if place.file not in self._parsed:
            source = "".join(linecache.getlines(place.file))
            tree = _parse(source)
            targets = (_added_to(node) for node in (ast.walk(tree) if tree else ()))
            self._parsed[place.file] = source, tree, frozenset(filter(None, targets))
        source, tree, added_to = self._parsed[place.file]
        path = list(_path_to(tree, place.number) if tree else _path_to(_parse(place.text), 1))
        if not path:
            return Statement(source=source)
        try:
            return _statement(path)._replace(source=source, added_to_nearby=added_to)
        except RecursionError:
            return Statement(source=source)


def _parse(source: str) -> ast.AST | None:
    try:
        # Python has warned of unknown escapes already, and no thread can mute that for itself.
        return ast.parse(_ESCAPE.sub(r"\1", source)) if len(source) <= _LONGEST_SOURCE else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _path_to(node: ast.AST | None, number: int) -> Iterator[ast.stmt]:
    """The statements around a line, outermost first."""
    for child in ast.iter_child_nodes(node) if node else ():
        if isinstance(child, (ast.ExceptHandler, ast.match_case)):
            yield from _path_to(child, number)
        elif isinstance(child, ast.stmt) and child.lineno <= number <= (child.end_lineno or 0):
            yield child
            yield from _path_to(child, number)
            return


def _head(node: ast.stmt) -> list[ast.AST]:
    if not hasattr(node, "body"):
        return [node]
    nested = (ast.stmt, ast.ExceptHandler, ast.match_case)
    return [child for child in ast.iter_child_nodes(node) if not isinstance(child, nested)]


def _statement(path: list[ast.stmt]) -> Statement:
    head = _head(path[-1])
    parts = [part for each in head for part in ast.walk(each)]
    called = [part.func for part in parts if isinstance(part, ast.Call)]
    around = [each for each in path if isinstance(each, (*_LOOPS, ast.FunctionDef))]
    words = " ".join(ast.unparse(part) for each in (*around[-2:], path[-1]) for part in _head(each))
    collecting = next((part for part in parts if isinstance(part, _COMPREHENSIONS)), None)
    assigned, is_in_loop = _assigned(path[-1]), any(isinstance(each, _LOOPS) for each in path)
    return Statement(
        text=" ".join(map(ast.unparse, head)),
        calls=frozenset(getattr(each, "attr", None) or getattr(each, "id", "") for each in called),
        assigned=assigned,
        adds_to=next(filter(None, map(_added_to, parts)), None),
        collects_over=ast.unparse(collecting.generators[0].iter) if collecting else None,
        is_in_loop=is_in_loop,
        is_about_a_batch=bool(_BATCH.search(words)),
    )


def _assigned(node: ast.AST) -> str | None:
    target = node.targets[0] if isinstance(node, ast.Assign) else None
    target = node.target if isinstance(node, ast.AnnAssign) else target
    return ast.unparse(target) if isinstance(target, (ast.Name, ast.Attribute)) else None


def _added_to(node: ast.AST) -> str | None:
    target: ast.AST | None = None
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        is_of_a_module = getattr(node.func.value, "id", "") in ("np", "numpy", "torch", "tf")
        is_adding = node.func.attr in _ADDING_METHODS and not is_of_a_module
        target = node.func.value if is_adding else None
    elif isinstance(node, ast.AugAssign) and isinstance(node.op, (ast.Add, ast.BitOr)):
        target = node.target
    elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Subscript):
        is_a_column = isinstance(node.targets[0].slice, ast.Constant)
        target = None if is_a_column else node.targets[0]
    elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Call) and _assigned(node):
        # As in `table = concat([table, part])`.
        joined = [each for first in node.value.args[:1] for each in getattr(first, "elts", ())]
        target = node.targets[0] if _assigned(node) in [*map(ast.unparse, joined)] else None
    while isinstance(target, (ast.Subscript, ast.Call)):
        inner = target.value if isinstance(target, ast.Subscript) else target.func
        target = getattr(inner, "value", None) if isinstance(target, ast.Call) else inner
    return ast.unparse(target) if isinstance(target, (ast.Name, ast.Attribute)) else None
