"""The user's files, each parsed once and only when a statement of it is asked for."""

from __future__ import annotations

import linecache
from typing import TYPE_CHECKING

from memguard._places import Place
from memguard._profile.statement import Statement

if TYPE_CHECKING:
    from memguard._profile.syntax import ParsedFile


class Sources:
    """Syntax trees are large, so keep it no longer than one report takes."""

    def __init__(self) -> None:
        self._files: dict[str, ParsedFile] = {}

    def statement(self, place: Place) -> Statement:
        from memguard._profile.syntax import ParsedFile

        if place.file not in self._files:
            self._files[place.file] = ParsedFile("".join(linecache.getlines(place.file)))
        return self._files[place.file].statement(place.number, place.text)
