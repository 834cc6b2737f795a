"""Tells the part of a script that sets a function up from the part that does the job with it."""

from __future__ import annotations

import ast

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def job_start(statements: list[ast.stmt], function: str) -> int:
    """The index of the first statement that uses the function, after all that it needs is set."""
    needed = _reached(statements, {function})
    is_set_at = max((at for at, each in enumerate(statements) if _sets(each) & needed), default=-1)
    for at, statement in enumerate(statements[is_set_at + 1 :], is_set_at + 1):
        is_definition = isinstance(statement, _DEFINITIONS)
        if not is_definition and function in _reached(statements, _names(statement, ast.Load)):
            return at
    return len(statements)


def is_main_block(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__name__" in _names(statement.test, ast.Load)


def _reached(statements: list[ast.stmt], names: set[str]) -> set[str]:
    """These names, and all that the definitions of them mention."""
    mentions = {s.name: _names(s, ast.Load) for s in statements if isinstance(s, _DEFINITIONS)}
    found = set(names)
    while new := set().union(*(mentions.get(name, ()) for name in found)) - found:
        found |= new
    return found


def _sets(statement: ast.stmt) -> set[str]:
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    imports = (node for node in ast.walk(statement) if isinstance(node, ast.alias))
    imported = {each.asname or each.name.partition(".")[0] for each in imports}
    return imported | _names(statement, ast.Store)


def _names(node: ast.AST, use: type[ast.expr_context]) -> set[str]:
    """Of a definition, only those that are not its own variables."""
    nodes = list(ast.walk(node))
    names = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, use)}
    if isinstance(node, _DEFINITIONS):
        names -= {n.arg for n in nodes if isinstance(n, ast.arg)}
        names -= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return names
