"""The user's files, each parsed once and only when a statement of it is asked for."""

from __future__ import annotations

import linecache
from typing import TYPE_CHECKING, NamedTuple

from memguard._places import Place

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

    def statement(self, place: Place) -> Statement:
        from memguard._profile.syntax import parse, statement_at

        if place.file not in self._trees:
            self._trees[place.file] = parse("".join(linecache.getlines(place.file)))
        if tree := self._trees[place.file]:
            return statement_at(tree, place.number)
        return statement_at(parse(place.text), 1)
