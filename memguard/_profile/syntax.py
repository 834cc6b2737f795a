"""Reads statements from the syntax tree of a user's file."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from memguard._profile.statement import Statement

_LONGEST_SOURCE = 300_000  # parsing takes about a hundred times as much memory
_ADDING_METHODS = ("append", "appendleft", "extend", "add", "update", "setdefault", "insert")
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_ESCAPE = re.compile(r"""(\\[\\'"\n])|\\""")
_LOADS_A_DATASET = r"(load_dataset|load_from_disk|Dataset\.from_\w+)\("
_BATCH = re.compile(r"batch|chunk|\bbs\b", re.IGNORECASE)


class ParsedFile:
    def __init__(self, source: str) -> None:
        self._source, self._tree = source, parse(source)
        nodes = ast.walk(self._tree) if self._tree else ()
        targets = (_added_to(node, (*_ADDING_METHODS, "write")) for node in nodes)
        self._added_to = frozenset(filter(None, targets))

    def statement(self, number: int, text: str) -> Statement:
        """In a file that could not be parsed, the line's own `text` has to do."""
        try:
            path = list(_path_to(self._tree, number) if self._tree else _path_to(parse(text), 1))
            found = _statement(path) if path else Statement()
            found = found._replace(mapped_by=self._mapped_by(path))
        except RecursionError:
            found = Statement()
        return found._replace(source=self._source, added_to_in_source=self._added_to)

    def _mapped_by(self, path: list[ast.stmt]) -> str | None:
        """Pools and pandas have a `map` too, so its owner must have been loaded as a dataset."""
        functions = {each.name for each in path if isinstance(each, ast.FunctionDef)}
        for node in ast.walk(self._tree) if self._tree and functions else ():
            if isinstance(node, ast.Call) and getattr(node.func, "attr", None) == "map":
                text = ast.unparse(node)
                owner = re.escape(re.split(r"\W", text)[0])
                is_of_the_function = any(
                    getattr(each, "id", None) in functions for each in node.args[:1]
                )
                if is_of_the_function and re.search(
                    rf"\b{owner} = .*{_LOADS_A_DATASET}", self._source
                ):
                    return text
        return None


def parse(source: str) -> ast.AST | None:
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
    assigned, loops = _assigned(path[-1]), [each for each in path if isinstance(each, _LOOPS)]
    keeping = [each for loop in loops[-1:] for each in ast.walk(loop) if _is_given(each, assigned)]
    return Statement(
        text=" ".join(map(ast.unparse, head)),
        calls=frozenset(getattr(each, "attr", None) or getattr(each, "id", "") for each in called),
        assigned=assigned,
        adds_to=next(filter(None, map(_added_to, [*parts, *keeping])), None),
        collects_over=ast.unparse(collecting.generators[0].iter) if collecting else None,
        is_in_loop=bool(loops),
        is_about_a_batch=bool(_BATCH.search(words)),
    )


def _is_given(node: ast.AST, name: str | None) -> bool:
    """True of a call that is given just this variable, such as `images.append(image)`."""
    return isinstance(node, ast.Call) and [*map(ast.unparse, node.args)] == [name]


def _assigned(node: ast.AST) -> str | None:
    target = node.targets[0] if isinstance(node, ast.Assign) else None
    target = node.target if isinstance(node, ast.AnnAssign) else target
    return ast.unparse(target) if isinstance(target, (ast.Name, ast.Attribute)) else None


def _added_to(node: ast.AST, methods: tuple[str, ...] = _ADDING_METHODS) -> str | None:
    target: ast.AST | None = None
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        is_of_a_module = getattr(node.func.value, "id", "") in ("np", "numpy", "torch", "tf")
        is_adding = node.func.attr in methods and not is_of_a_module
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
