"""Puts a guard around a cell by rewriting it, so that IPython still runs it as any other cell.

A cell magic runs its body itself, and would lose top-level await and the cell's line numbers.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from typing import Any

_PLAIN_MAGIC = re.compile(r"%%memguard(\s+(?P<arguments>.*?))?\s*")
_OWN_WAY = re.compile(r"(^|\s)--(isolate|keep|downsize|estimate)")
_OWN_MAGIC = re.compile(r"get_ipython\(\)\.run_\w+_magic\('memguard'")
_SWITCH = re.compile(rf"{_OWN_MAGIC.pattern}, '(on|off)\b")  # the old budget ends with this line
_SESSION = "get_ipython()._memguard"
_MARK = f"{_SESSION}.cell"


def mark_cell(lines: list[str], transform_cell: Callable[[str], str]) -> list[str]:
    """Turn a first line of `%%memguard` into a call that `CellWrapper` will find."""
    match = _PLAIN_MAGIC.fullmatch(lines[0]) if lines else None
    if not match or _OWN_WAY.search(match["arguments"] or ""):
        return lines
    body = "".join(lines[1:])
    if body.lstrip().startswith("%%"):  # IPython looks for a cell magic on the first line only
        body = transform_cell(body)
    return [f"{_MARK}({match['arguments'] or ''!r})\n", *body.splitlines(keepends=True)]


class CellWrapper(ast.NodeTransformer):
    """Moves a marked cell into a `with`, and shows its last expression after that has ended."""

    def __init__(self) -> None:
        self.wraps_next_cell = False

    def visit(self, node: Any) -> Any:
        is_wanted, self.wraps_next_cell = self.wraps_next_cell, False
        body = getattr(node, "body", None)
        if not isinstance(node, ast.Module) or not body:
            return node
        first = body[0]
        call = getattr(first, "value", None)
        source = ast.unparse(call) if isinstance(call, ast.Call) else ""
        if source.startswith(f"{_MARK}("):
            context, body = source, body[1:]
        elif is_wanted and not (
            _OWN_MAGIC.match(source) and (len(body) == 1 or _SWITCH.match(source))
        ):
            context = f"{_SESSION}.every_cell()"
        else:
            return node
        futures = [each for each in body if getattr(each, "module", None) == "__future__"]
        body = [each for each in body if each not in futures]
        block = _statement(f"with {context}, {_SESSION}.guard(): pass", first)
        after = []
        if body and isinstance(last := body[-1], ast.Expr):
            keeping = _statement(f"{_SESSION}.results.append(0)", last)
            keeping.value.args = [last.value]
            body, after = [*body[:-1], keeping], [_statement(f"{_SESSION}.results.pop()", last)]
        block.body = body or block.body
        node.body = [*futures, block, *after]
        return node


def _statement(source: str, place: ast.stmt) -> Any:
    statement = ast.parse(source).body[0]
    for part in ast.walk(statement):
        ast.copy_location(part, place)
    return statement
