"""Finds where the values of a JSON document end, with the standard library's decoder."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable

_MARK = re.compile(r"[ \t\r\n]*(.?)", re.DOTALL)
_CUT_TOKEN_CHARS = 16  # an error this near the end of the window may be a token that goes on
# Only each value's end is wanted, so `len` stands in for building its objects and numbers.
_decode = json.JSONDecoder(object_pairs_hook=len, parse_int=len).raw_decode


class JsonWindow:
    """A sliding window over a document, decoded as Latin-1 so that offsets count bytes."""

    def __init__(self, chunks: Iterable[bytes], longest_bytes: int) -> None:
        self._chunks, self._longest_bytes = iter(chunks), longest_bytes
        self._text, self._start, self._at = "", 0, 0

    @property
    def offset(self) -> int:
        return self._start + self._at

    def next_mark(self) -> str:
        """The next character that is not whitespace. Empty at the end."""
        while not (mark := self._mark_from(self._at)[1]) and self._extend():
            pass
        return str(mark)

    def take_mark(self) -> str:
        """Consume the next character, and return it with the whitespace before it."""
        self.next_mark()
        self._at = (found := self._mark_from(self._at)).end()
        return found[0]

    def take_value(self, marks: str) -> tuple[str, str]:
        """Consume a value and the delimiter in `marks` after it, each with leading whitespace."""
        while True:
            try:
                end = _decode(self._text, self._mark_from(self._at).start(1))[1]
                if (found := self._mark_from(end))[1] and found[1] in marks:
                    value, self._at = self._text[self._at : end], found.end()
                    return value, found[0]
                at, problem = found.start(1), f"a {'colon' if marks == ':' else 'comma'} is missing"
            except json.JSONDecodeError as error:
                problem = error.msg.removesuffix(" at").removesuffix(" starting")
                at = len(self._text) if problem.startswith("Unterminated") else error.pos
            if at < len(self._text) - _CUT_TOKEN_CHARS or not self._extend():
                raise ValueError(problem)

    def _mark_from(self, at: int) -> re.Match[str]:
        return _MARK.match(self._text, at)  # type: ignore[return-value]

    def _extend(self) -> bool:
        """Double the buffered text, or a long value would be parsed quadratically often."""
        if (buffered_bytes := len(self._text) - self._at) > self._longest_bytes:
            raise OverflowError("a value is too long")
        more, wanted_bytes = [], min(buffered_bytes, self._longest_bytes - buffered_bytes)
        while wanted_bytes >= 0 and (chunk := next(self._chunks, None)) is not None:
            more.append(chunk.decode("latin-1"))
            wanted_bytes -= len(chunk)
        self._text = "".join([self._text[self._at :], *more])
        self._start, self._at = self.offset, 0
        return bool(more)
