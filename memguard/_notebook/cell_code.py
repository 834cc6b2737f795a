"""A cell's body as something that can be run again, here or in a child. It needs no IPython."""

from __future__ import annotations

import ast
import linecache
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

_SETS_UNWRITTEN_NAMES = re.compile(r"import\s*\*|\b(exec|globals|locals|vars)\b")


@dataclass
class CellCode:
    source: str
    filename: str
    overridden: set[str] = field(default_factory=set)  # whose assignments in the cell are skipped

    def override(self, name: str, namespace: Mapping[str, Any]) -> Any:
        """The value that the cell would run with, which from now on comes from outside."""
        values = [each.value for each in ast.parse(self.source).body if _assigns(each, {name})]  # type: ignore[attr-defined]
        self.overridden.add(name)
        if not values:
            return namespace[name]
        return eval(compile(ast.Expression(values[0]), self.filename, "eval"), dict(namespace))

    def inputs(self) -> set[str]:
        """The names that the cell reads before it sets them."""
        read: set[str] = set()
        written: set[str] = set()
        for statement in self._statements():
            nodes = list(ast.walk(statement))
            names = [node for node in nodes if isinstance(node, ast.Name)]
            targets = [getattr(n, "optional_vars", None) for n in nodes]
            targets += [n.target for n in nodes if isinstance(n, (ast.For, ast.comprehension))]
            own = {n.id for t in targets if t for n in ast.walk(t) if isinstance(n, ast.Name)}
            own |= {node.arg for node in nodes if isinstance(node, ast.arg)}
            loads = {name.id for name in names if isinstance(name.ctx, ast.Load)}
            loads |= {getattr(n.target, "id", "") for n in nodes if isinstance(n, ast.AugAssign)}
            read |= loads - written - own
            if isinstance(statement, (ast.Assign, ast.With)):
                written |= {name.id for name in names if isinstance(name.ctx, ast.Store)}
        return read

    def may_set(self, name: str) -> bool:
        """False only where that is sure without running the cell."""
        is_named = re.search(rf"(?<!\w){re.escape(name)}(?!\w)", self.source)
        return bool(is_named or _SETS_UNWRITTEN_NAMES.search(self.source))

    def run(self, namespace: dict[str, Any]) -> Any:
        """Returns the value of the last expression."""
        statements = self._statements()
        last = statements.pop() if statements and isinstance(statements[-1], ast.Expr) else None
        exec(
            compile(ast.Module(statements, []), self.filename, "exec", dont_inherit=True), namespace
        )
        if not isinstance(last, ast.Expr):
            return None
        value = eval(
            compile(ast.Expression(last.value), self.filename, "eval", dont_inherit=True), namespace
        )
        return None if self.source.rstrip().endswith(";") else value

    def run_apart(
        self, variables: Mapping[str, Any], keep: Sequence[str]
    ) -> tuple[Any, dict[str, Any]]:
        """For a child. Returns the last expression, and the variables to keep."""
        lines = self.source.splitlines(keepends=True)
        linecache.cache[self.filename] = (len(self.source), None, lines, self.filename)
        namespace = {"__name__": "__main__", **variables}
        value = self.run(namespace)
        if missing := [name for name in keep if name not in namespace]:
            raise NameError(f"--keep {missing[0]}: the cell set no variable of that name")
        return value, {name: namespace[name] for name in keep}

    def _statements(self) -> list[ast.stmt]:
        return [each for each in ast.parse(self.source).body if not _assigns(each, self.overridden)]


def _assigns(statement: ast.stmt, names: set[str]) -> bool:
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    return len(targets) == 1 and getattr(targets[0], "id", None) in names
