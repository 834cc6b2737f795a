"""The user's files, each parsed once and only when a statement of it is asked for."""

import linecache
from typing import TYPE_CHECKING, NamedTuple

from memguard._locations import Location

if TYPE_CHECKING:
    import ast


class Statement(NamedTuple):
    assigned: str | None = None
    is_in_loop: bool = False
    has_comprehension: bool = False


class Sources:
    """Syntax trees are large, so keep it no longer than one report takes."""

    def __init__(self) -> None:
        self._trees: dict[str, ast.AST | None] = {}

    def statement(self, location: Location) -> Statement:
        from memguard._profile.syntax import parse, statement_at

        if location.file not in self._trees:
            self._trees[location.file] = parse("".join(linecache.getlines(location.file)))
        if tree := self._trees[location.file]:
            return statement_at(tree, location.number)
        return statement_at(parse(location.text), 1)
