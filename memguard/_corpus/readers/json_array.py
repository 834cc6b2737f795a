"""A JSON array, on one line or many, by items. Samples keep each item byte for byte."""

from __future__ import annotations

import functools
import json
from array import array
from collections.abc import Iterator, Sequence
from typing import Any

from memguard._corpus import compression
from memguard._corpus.names import stem_and_extension
from memguard._corpus.options import InputOptions
from memguard._corpus.readers.base import (
    Chunk,
    Reader,
    SamplePath,
    UnreadableRecord,
    positions,
)
from memguard._corpus.readers.json_window import JsonWindow
from memguard._corpus.readers.lines import check_text, decoded
from memguard._corpus.source import CHUNK_BYTES, OnProgress, Source, ignore_progress
from memguard._corpus.summary import CHAR_BYTES
from memguard._sizes import MIB, format_bytes

LONGEST_ITEM_BYTES = 16 * MIB
_BATCH_ITEMS = 1000


class JsonArrayReader(Reader):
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
                self.always_sampled, char_bytes = {index}, wide
            if len(sizes) == _BATCH_ITEMS:
                yield sizes
                sizes = []
        yield sizes

    def count_records(self) -> int:
        line_count, self.differs_from_format_2 = check_text(self.source, self._options)
        if line_count == 1 and stem_and_extension(self.path)[1] in ("jsonl", "ndjson"):
            raise self.refusal(
                "its one line may be one record, or an array of records",
                "Pass records='rows' (--records rows) for the first, or rename it to .json",
            )
        return sum(1 for _ in self.items(ignore_progress))

    def records(self, start: int) -> Iterator[Chunk]:
        some: list[str] = []
        buffered_bytes = 0
        for item in self.items(ignore_progress):
            some.append(item)
            if (buffered_bytes := buffered_bytes + len(item)) > CHUNK_BYTES:
                yield Chunk([*map(len, some)], functools.partial(self._load, some))
                some, buffered_bytes = [], 0
        yield Chunk([*map(len, some)], functools.partial(self._load, some))

    def _load(self, items: list[str], start: int, stop: int) -> list[Any]:
        text = decoded(",".join(items[start:stop]).encode("latin-1"), self.source, self._options)
        try:
            return list(json.loads(f"[{text}]"))
        except (ValueError, RecursionError) as error:  # such as a number of 5,000 digits
            raise UnreadableRecord(f"Python's json cannot read it ({error}). Fix it") from None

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

    def write(self, indexes: Sequence[int], sample_path: SamplePath) -> None:
        stored_form = self.source.stored_form
        with compression.writing(sample_path(self.path), self.compression) as out:
            out.write(self.source.bom + stored_form(self._opening.encode()))
            for number, item in enumerate(self.texts(indexes)):
                out.write(stored_form(b"," + item if number else item))
            out.write(stored_form(self._closing.encode()))

    def items(self, on_progress: OnProgress) -> Iterator[str]:
        """Yield each item's source as Latin-1, with the whitespace before it."""
        window = JsonWindow(self.source.chunks(on_progress), LONGEST_ITEM_BYTES)
        self._opening, number = window.take_mark(), 1
        try:
            ending = window.take_mark() if window.next_mark() == "]" else ","
            while ending[-1] == ",":
                item, ending = window.take_value(",]")
                yield item
                number += 1
        except ValueError as error:
            raise ValueError(f"in item {number:,}: {error}") from None
        except RecursionError:
            cause = f"item {number:,} is nested more deeply than Python's json can read"
            raise self.refusal(cause, "Flatten it") from None
        except OverflowError:
            cause = f"item {number:,} is longer than {format_bytes(LONGEST_ITEM_BYTES)}"
            raise self.refusal(cause, "Split it, or look for an open quote") from None
        if window.next_mark():
            raise ValueError("more follows the array's end")
        self._closing = ending + window.take_mark()
