"""A JSON array, on one line or many, by items. Samples keep each item byte for byte."""

from __future__ import annotations

import functools
import json
import re
from array import array
from collections.abc import Iterator, Sequence
from typing import Any

from memguard._corpus import compression
from memguard._corpus.names import stem_and_extension
from memguard._corpus.options import InputOptions
from memguard._corpus.readers.base import (
    Chunk,
    Place,
    Reader,
    UnreadableRecord,
    ignore_progress,
    positions,
)
from memguard._corpus.readers.lines import check_text, decoded
from memguard._corpus.source import CHUNK_BYTES, OnProgress, Source
from memguard._corpus.summary import CHAR_BYTES
from memguard._sizes import MIB, format_bytes

LONGEST_ITEM_BYTES = 16 * MIB
_BATCH_ITEMS = 1000
_SPACE = re.compile(r"[ \t\r\n]*")
_ENDING = re.compile(r"[ \t\r\n]*([,\]])")
_CUT_TOKEN_CHARS = 16  # an error this near the end of the buffer may be a token that goes on


class JsonArrayReader(Reader):
    """The standard library's decoder finds each item's end, in a window that slides on.

    The bytes are taken as Latin-1, so that offsets in the text are offsets in the file.
    """

    format, title, record_name = "json", "JSON array", "item"

    def __init__(self, source: Source, options: InputOptions) -> None:
        super().__init__(source.path)
        self.source, self._options, self.compression = source, options, source.compression
        self._opening = self._closing = ""

    def sizes(self, on_progress: OnProgress) -> Iterator[list[int]]:
        sizes: list[int] = []
        char_bytes = 1
        for index, item in enumerate(self.items(on_progress)):
            sizes.append((len(item) + 1) * self.source.unit_bytes)
            # `json.load` reads one string, whose widest character sets the size of all.
            if not item.isascii() and (wide := CHAR_BYTES[ord(max(item))]) > char_bytes:
                self.pinned, char_bytes = {index}, wide
            if len(sizes) == _BATCH_ITEMS:
                yield sizes
                sizes = []
        yield sizes

    def count_records(self) -> int:
        line_count, self.is_mended = check_text(self.source, self._options)
        if line_count == 1 and stem_and_extension(self.path)[1] in ("jsonl", "ndjson"):
            raise self.refusal(
                "its one line may be one record, or an array of records",
                "Pass records='rows' (--records rows) for the first, or rename it to .json",
            )
        return sum(1 for _ in self.items(ignore_progress))

    def records(self, start: int) -> Iterator[Chunk]:
        some: list[str] = []
        held_bytes = 0
        for item in self.items(ignore_progress):
            some.append(item)
            if (held_bytes := held_bytes + len(item)) > CHUNK_BYTES:
                yield Chunk([*map(len, some)], functools.partial(self._load, some))
                some, held_bytes = [], 0
        yield Chunk([*map(len, some)], functools.partial(self._load, some))

    def _load(self, items: list[str], start: int, stop: int) -> list[Any]:
        text = decoded(",".join(items[start:stop]).encode("latin-1"), self.source, self._options)
        try:
            return list(json.loads(f"[{text}]"))
        except (ValueError, RecursionError) as error:  # such as a number of 5,000 digits
            raise UnreadableRecord(f"Python's json cannot read it ({error}). Mend it") from None

    def keep(self, indexes: Sequence[int], scratch_path: str, on_progress: OnProgress) -> None:
        self._kept, self._kept_path, self._ends = indexes, scratch_path, array("q", [0])
        with open(scratch_path, "wb") as file:
            for index, item in enumerate(self.items(on_progress)):
                if len(self._ends) > len(indexes):
                    break
                if index == indexes[len(self._ends) - 1]:
                    self._ends.append(self._ends[-1] + file.write(item.encode("latin-1")))

    def texts(self, indexes: Sequence[int]) -> Iterator[bytes]:
        with open(self._kept_path, "rb") as file:
            for position in positions(indexes, self._kept):
                file.seek(self._ends[position])
                yield file.read(self._ends[position + 1] - self._ends[position])

    def columns(self, indexes: Sequence[int] | None) -> Iterator[Any]:
        if indexes is None:
            return ([item.encode("latin-1")] for item in self.items(ignore_progress))
        return ([item] for item in self.texts(indexes))

    def write(self, indexes: Sequence[int], place: Place) -> None:
        stored_form = self.source.stored_form
        with compression.writing(place(self.path), self.compression) as out:
            out.write(self.source.bom + stored_form(self._opening.encode()))
            for number, item in enumerate(self.texts(indexes)):
                out.write(stored_form(b"," + item if number else item))
            out.write(stored_form(self._closing.encode()))

    def items(self, on_progress: OnProgress) -> Iterator[str]:
        """Each with the white space before it."""
        chunks = (chunk.decode("latin-1") for chunk in self.source.chunks(on_progress))
        # Only each item's end is wanted, so `len` stands in for building its objects and numbers.
        decode = json.JSONDecoder(object_pairs_hook=len, parse_int=len).raw_decode
        opening, bracket, text = next(chunks).partition("[")
        self._opening, start, number = opening + bracket, 0, 1
        while True:
            end, ending, problem = _space_end(text, start), None, "a comma is missing"
            try:
                if number > 1 or not text.startswith("]", end):
                    end = decode(text, end)[1]
                ending, at = _ENDING.match(text, end), _space_end(text, end)
            except json.JSONDecodeError as error:
                problem = error.msg.removesuffix(" at").removesuffix(" starting")
                at = len(text) if problem.startswith("Unterminated") else error.pos
            except RecursionError:
                cause = f"item {number:,} is nested more deeply than Python's json can read"
                raise self.refusal(cause, "Flatten it") from None
            if ending is None:
                if at < len(text) - _CUT_TOKEN_CHARS or not (
                    more := self._more(chunks, len(text) - start, number)
                ):
                    raise ValueError(f"in item {number:,}: {problem}")
                text, start = text[start:] + more, 0
                continue
            if end > _space_end(text, start):
                yield text[start:end]
            if ending[1] == "]":
                break
            start, number = ending.end(), number + 1
        if text[ending.end() :].strip(" \t\r\n") or any(chunk.strip(" \t\r\n") for chunk in chunks):
            raise ValueError("more follows the array's end")
        self._closing = text[end:]

    def _more(self, chunks: Iterator[str], held_bytes: int, number: int) -> str:
        """As much again as is held, or a long item would be parsed over and over."""
        if held_bytes > LONGEST_ITEM_BYTES:
            limit = format_bytes(LONGEST_ITEM_BYTES)
            cause = f"item {number:,} is longer than {limit}, the most that is sampled"
            raise self.refusal(cause, "Split it, or look for a quote that is never closed")
        more: list[str] = []
        wanted_bytes = min(held_bytes, LONGEST_ITEM_BYTES - held_bytes)
        while wanted_bytes >= 0 and (chunk := next(chunks, "")):
            more.append(chunk)
            wanted_bytes -= len(chunk)
        return "".join(more)


def _space_end(text: str, start: int) -> int:
    space = _SPACE.match(text, start)
    return space.end() if space else start
