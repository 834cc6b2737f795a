"""The structure of a statement in the user's code. The names that it uses are not looked at."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from memguard._profile.source import Statement

_LONGEST_SOURCE = 300_000  # parsing takes about a hundred times as much memory
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_ESCAPE = re.compile(r"""(\\[\\'"\n])|\\""")


def parse(source: str) -> ast.AST | None:
    try:
        # Unknown escapes are removed first, since their warning cannot be muted for one thread.
        return ast.parse(_ESCAPE.sub(r"\1", source)) if len(source) <= _LONGEST_SOURCE else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def statement_at(tree: ast.AST | None, number: int) -> Statement:
    try:
        if not (path := list(_path_to(tree, number))):
            return Statement()
        return Statement(
            assigned=_assigned(path[-1]),
            is_in_loop=any(isinstance(each, _LOOPS) for each in path),
            has_comprehension=not hasattr(path[-1], "body")
            and any(isinstance(each, _COMPREHENSIONS) for each in ast.walk(path[-1])),
        )
    except RecursionError:
        return Statement()


def _path_to(node: ast.AST | None, number: int) -> Iterator[ast.stmt]:
    """The statements around a line, outermost first."""
    for child in ast.iter_child_nodes(node) if node else ():
        if isinstance(child, (ast.ExceptHandler, ast.match_case)):
            yield from _path_to(child, number)
        elif isinstance(child, ast.stmt) and child.lineno <= number <= (child.end_lineno or 0):
            yield child
            yield from _path_to(child, number)
            return


def _assigned(node: ast.AST) -> str | None:
    target = node.targets[0] if isinstance(node, ast.Assign) else None
    target = node.target if isinstance(node, ast.AnnAssign) else target
    return ast.unparse(target) if isinstance(target, (ast.Name, ast.Attribute)) else None
