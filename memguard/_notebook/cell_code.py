"""A cell's body as something that can be run again, here or in a child. It needs no IPython."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from memguard._resize.names import Reads, names_read, names_set

# For a variable: the number of statements after which it is replaced, and what gives its new value.
Overrides = Mapping[str, tuple[int, Callable[[dict[str, Any]], object]]]


@dataclass(frozen=True)
class CellCode:
    source: str
    filename: str
    future_flags: int
    interactivity: str  # which values IPython shows: its `ast_node_interactivity`

    def statements(self) -> list[ast.stmt]:
        return ast.parse(self.source).body

    def set_after(self, name: str, *, is_size: bool) -> int | None:
        """How many statements run before the variable has the value that the cell works with.

        None if it is set and used within one statement, or if a size is set again after it is used.
        """
        statements, count = self.statements(), 0
        for at, statement in enumerate(statements):
            functions = [each for each in statements[:at] if isinstance(each, ast.FunctionDef)]
            is_set = name in names_set(statement)
            is_adjusted = is_size and is_set and not hasattr(statement, "body")  # n = min(n, 8)
            if name in Reads([*functions, statement]).inputs and not is_adjusted:
                is_set_again = any(name in names_set(each) for each in statements[at:])
                return None if is_size and is_set_again else count
            if is_set and name in names_read(statement) and not is_adjusted:
                return None
            count = at + 1 if is_set else count
        return count

    def run(self, namespace: dict[str, Any], overrides: Overrides, stop: int | None = None) -> None:
        """The first `stop` statements, or all. Values to be shown go to `sys.displayhook`."""
        statements = self.statements()
        if stop is not None:
            statements, shown_from = statements[:stop], stop
        elif self._ends_in_semicolon(statements):
            shown_from = len(statements)
        else:
            shown_from = len(statements) - _shown_count(statements, self.interactivity)
        cuts = {0, *range(shown_from, len(statements) + 1), *(at for at, _ in overrides.values())}
        starts = sorted(cuts)
        for start, end in zip(starts, [*starts[1:], len(statements)], strict=True):
            for name, (at, value_for) in overrides.items():
                if at == start:
                    namespace[name] = value_for(namespace)
            is_shown = shown_from <= start < end
            part = statements[start:end]
            tree = ast.Interactive(part) if is_shown else ast.Module(part, [])
            mode = "single" if is_shown else "exec"
            exec(compile(tree, self.filename, mode, self.future_flags, True), namespace)

    def _ends_in_semicolon(self, statements: Sequence[ast.stmt]) -> bool:
        last = statements[-1]
        line = self.source.split("\n")[(last.end_lineno or 1) - 1].encode()
        return len(statements) == 1 or line[last.end_col_offset :].lstrip().startswith(b";")


def _shown_count(statements: Sequence[ast.stmt], interactivity: str) -> int:
    counts = {"all": len(statements) - 1, "last": 1, "none": 0}  # the first is the magic's line
    return counts.get(interactivity, isinstance(statements[-1], ast.Expr))
