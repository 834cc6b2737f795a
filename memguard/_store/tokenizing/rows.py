"""The function that turns lines, or one field of each record, into rows of token ids."""

from __future__ import annotations

import itertools
from array import array
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from memguard._corpus.readers.base import UnreadableRecord
from memguard._corpus.readers.lines import LinePieces
from memguard._sizes import KIB
from memguard._store.results import Rows
from memguard._store.schema import lists_of
from memguard._store.tokenizing.chat import Chat, Conversation, is_chat
from memguard._store.tokenizing.encoder import Encoder

_LONG_TEXT_CHARS = 64 * KIB


class Tokenizing:
    """With `is_packed`, text is not truncated, and a long text may give several rows."""

    def __init__(
        self, encoder: Encoder, block_size: int, is_packed: bool, field: str | None, chat: Chat
    ) -> None:
        self.encoder, self.block_size, self.is_packed = encoder, block_size, is_packed
        self.field, self.chat = field, chat

    def __call__(self, records: list[Any]) -> Iterator[Rows]:
        values = records if self.field is None else map(self._value_of, records)
        ends = self.encoder.prefix, self.encoder.suffix
        for kind, run in itertools.groupby(filter(None, values), type):
            if issubclass(kind, str):
                yield from self._text_rows([*itertools.filterfalse(str.isspace, run)], *ends)
            elif kind is LinePieces:
                for pieces in run:
                    if not all(map(str.isspace, pieces)):
                        yield from self._long_rows(pieces, *ends)
            else:  # a chat template writes the special tokens itself
                yield from self._text_rows([*map(self.chat.text_of, run)], [], [])

    def _value_of(self, record: Any) -> Any:
        if not isinstance(record, Mapping) or self.field not in record:
            raise UnreadableRecord(f"it has no field {self.field!r}")
        value = record[self.field]
        value = value.tolist() if isinstance(value, np.ndarray) else value
        if isinstance(value, bytes):
            return value.decode()
        if value is None or isinstance(value, str):
            return value
        if is_chat(value):
            tools = record.get("tools")
            tools = tools.tolist() if isinstance(tools, np.ndarray) else tools
            return value and Conversation(value, tools)
        raise UnreadableRecord(
            f"its field {self.field!r} is {type(value).__name__}, and neither text nor a list of "
            "messages that each have a 'role'"
        )

    def _text_rows(self, texts: list[str], prefix: list[int], suffix: list[int]) -> Iterator[Rows]:
        if texts and max(map(len, texts)) < _LONG_TEXT_CHARS:
            yield self._rows(self.encoder.encode(texts), prefix, suffix)
            return
        for is_long, run in itertools.groupby(texts, lambda text: len(text) >= _LONG_TEXT_CHARS):
            if is_long:
                for text in run:
                    yield from self._long_rows([text], prefix, suffix)
            else:
                yield self._rows(self.encoder.encode(list(run)), prefix, suffix)

    def _long_rows(
        self, pieces: Iterable[str], prefix: list[int], suffix: list[int]
    ) -> Iterator[Rows]:
        if self.is_packed:
            for ids in self.encoder.encode_long(pieces):
                yield self._rows([ids], prefix, [])
                prefix = []
            yield self._rows([[]], [], suffix)
            return
        row: list[int] = []
        kept, total_count = self._kept(len(prefix) + len(suffix)), 0
        for ids in self.encoder.encode_long(pieces):
            row = (row + ids)[kept]
            total_count += len(ids)
        yield self._rows([row], prefix, suffix)._replace(dropped_count=total_count - len(row))

    def _rows(self, id_lists: Iterable[list[int]], prefix: list[int], suffix: list[int]) -> Rows:
        special_count = len(prefix) + len(suffix)
        flat, ends, kept, total_count = array("I"), [0], self._kept(special_count), 0
        for ids in id_lists:
            flat.fromlist(prefix + ids[kept] + suffix)
            ends.append(len(flat))
            total_count += len(ids) + special_count
        lists = lists_of(pa.array(np.frombuffer(flat, "int32")), np.diff(ends))
        rows = pa.StructArray.from_arrays([lists], ["input_ids"])
        return Rows(rows, dropped_count=total_count - len(flat))

    def _kept(self, special_count: int) -> slice:
        """The ids of a text that truncation leaves."""
        if self.is_packed:
            return slice(None)
        count = self.block_size - special_count
        return slice(-count, None) if self.encoder.keeps_end else slice(count)
