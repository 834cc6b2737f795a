"""Puts a guard around a cell by rewriting it, so that IPython still runs it as any other cell.

A cell magic runs its body itself, and would lose top-level await and the cell's line numbers. So
the magic's line becomes a string, which is valid Python and still reads well in a traceback.
"""

from __future__ import annotations

import ast
import itertools
import re
from typing import Any

_MAGIC = re.compile(r"%%memguard(\s+(?P<arguments>.*?))?\s*")
_RUNS_CELL_ITSELF = re.compile(r"(^|\s)--(isolate|keep(?!-)|downsize|estimate)")
_OWN_MAGIC = re.compile(r"get_ipython\(\)\.run_\w+_magic\('memguard'")
_SWITCH = re.compile(rf"{_OWN_MAGIC.pattern}, '(on|off)\b")  # the old budget ends with this line
_IN_LITERALS = (ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.expr_context)
_SESSION = "get_ipython()._memguard"


def marker(arguments: str) -> str:
    return repr(f"%%memguard {arguments}".strip()) + "\n"


class CellWrapper(ast.NodeTransformer):
    """Moves a marked cell into a `with`, together with showing its value and its figures."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self.wraps_next_cell = False

    def mark(self, lines: list[str]) -> list[str]:
        match = _MAGIC.fullmatch(lines[0]) if lines else None
        if not match or _RUNS_CELL_ITSELF.search(match["arguments"] or ""):
            return lines
        body = "".join(lines[1:])
        if body.lstrip().startswith("%%"):  # IPython looks for a cell magic on the first line only
            body = self._shell.transform_cell(body)
        return [marker(match["arguments"] or ""), *body.splitlines(keepends=True)]

    def visit(self, node: Any) -> Any:
        is_wanted, self.wraps_next_cell = self.wraps_next_cell, False
        body = getattr(node, "body", None)
        if not isinstance(node, ast.Module) or not body:
            return node
        first = body[0]
        value = first.value if isinstance(first, ast.Expr) else None
        call = ast.unparse(value) if isinstance(value, ast.Call) else ""
        if isinstance(value, ast.Constant) and (match := _MAGIC.fullmatch(str(value.value))):
            meter, body = f"{_SESSION}.cell({match['arguments'] or ''!r})", body[1:]
        elif is_wanted and not (_OWN_MAGIC.match(call) and (len(body) == 1 or _SWITCH.match(call))):
            meter = f"{_SESSION}.every_cell()"
        else:
            return node
        futures = [each for each in body if getattr(each, "module", None) == "__future__"]
        body = [each for each in body if each not in futures]
        interactivity = self._shell.ast_node_interactivity
        # In its other modes, IPython shows the values within a `with` by itself.
        if body and isinstance(last := body[-1], ast.Expr) and "last_expr" in interactivity:
            body[-1] = showing = _statement(f"{_SESSION}.show(0)", last)
            showing.value.args = [last.value]
        # `rows = []` frees what an earlier run has left, which must not count as this cell's.
        resets = list(itertools.takewhile(_sets_a_literal, body))
        body = body[len(resets) :]
        block = _statement(f"with {meter}, {_SESSION}.guard(), {_SESSION}.figures(): pass", first)
        block.body = body or block.body
        node.body = [*futures, *resets, block]
        return node


def _sets_a_literal(statement: ast.stmt) -> bool:
    match statement:
        case ast.Assign([target], value) | ast.AnnAssign(target, ast.Name(), ast.expr() as value):
            nodes = [*ast.walk(target), *ast.walk(value)]
            return all(isinstance(node, _IN_LITERALS) or _is_stored(node) for node in nodes)
    return False


def _is_stored(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)


def _statement(source: str, origin: ast.stmt) -> Any:
    statement = ast.parse(source).body[0]
    for part in ast.walk(statement):
        ast.copy_location(part, origin)
    return statement
