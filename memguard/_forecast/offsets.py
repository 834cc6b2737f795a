"""Finds where a build skips a fixed number of records, as a train and test split does."""

from __future__ import annotations

import ast
import linecache
from collections.abc import Iterable, Iterator

from memguard._locations import Location
from memguard._profile.syntax import parse

# By function or method: the position of its start argument, and how many arguments a call must have
# for that one to be present.
_STARTS = {"skip": (0, 1), "range": (0, 2), "islice": (1, 3)}


def fixed_offsets(files: Iterable[str]) -> Iterator[tuple[Location, int]]:
    """Find starts as in `rows[100_000:]`, also through a name that the file sets to a number."""
    for file in files:
        tree = parse("".join(linecache.getlines(file)))
        nodes = list(ast.walk(tree)) if tree else []
        named = dict(pair for node in nodes for pair in _named_values(node))
        for start in filter(None, map(_start_of, nodes)):
            value = named.get(start.id) if isinstance(start, ast.Name) else start
            if isinstance(value, ast.Constant) and type(value.value) is int:
                yield Location(file, start.lineno), value.value


def _named_values(node: ast.AST) -> Iterator[tuple[str, ast.expr | None]]:
    if isinstance(node, (ast.Assign, ast.AnnAssign)):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        yield from ((each.id, node.value) for each in targets if isinstance(each, ast.Name))
    elif isinstance(node, ast.arguments):
        pairs = zip(node.args[::-1], node.defaults[::-1], strict=False)
        yield from ((argument.arg, default) for argument, default in pairs)


def _start_of(node: ast.AST) -> ast.expr | None:
    if isinstance(node, ast.Slice):
        return node.lower
    if isinstance(node, ast.Call):
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
        if name in _STARTS and len(node.args) >= _STARTS[name][1]:
            return node.args[_STARTS[name][0]]
    return None
