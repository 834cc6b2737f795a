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
from memguard._store.shape import lists_of
from memguard._store.tokenizing.chat import Chat, is_chat
from memguard._store.tokenizing.encoder import Encoder

_LONG_TEXT_CHARS = 64 * KIB


class Tokenizing:
    """With `block_size` None nothing is cut off, and a long text may take several rows."""

    def __init__(
        self, encoder: Encoder, block_size: int | None, field: str | None, chat: Chat
    ) -> None:
        self._encoder, self._block_size, self.field, self.chat = encoder, block_size, field, chat

    def __call__(self, records: list[Any]) -> Iterator[Rows]:
        values = records if self.field is None else map(self._value_of, records)
        for is_messages, run in itertools.groupby(filter(_has_content, values), is_chat):
            texts = (self.chat.text_of(each) if is_chat(each) else each for each in run)
            # A chat template writes the special tokens itself.
            ends = ([], []) if is_messages else (self._encoder.prefix, self._encoder.suffix)
            for is_long, some in itertools.groupby(texts, _is_long):
                if not is_long:
                    yield self._rows(self._encoder.encode(list(some)), *ends)
                for text in some if is_long else ():
                    yield from self._long_rows([text] if isinstance(text, str) else text, *ends)

    def _value_of(self, record: Any) -> Any:
        if not isinstance(record, Mapping) or self.field not in record:
            raise UnreadableRecord(f"it has no field {self.field!r}")
        value = record[self.field]
        value = value.tolist() if isinstance(value, np.ndarray) else value
        if isinstance(value, bytes):
            return value.decode()
        if value is None or isinstance(value, str) or is_chat(value):
            return value
        raise UnreadableRecord(
            f"its field {self.field!r} is {type(value).__name__}, and neither text nor a list of "
            "messages that each have a 'role'"
        )

    def _rows(
        self, id_lists: Iterable[list[int]], prefix: list[int], suffix: list[int], dropped: int = 0
    ) -> Rows:
        flat, lengths = array("I"), []
        for ids in id_lists:
            kept = self._truncated(ids, len(prefix) + len(suffix))
            dropped += len(ids) - len(kept)
            flat.fromlist(prefix + kept + suffix)
            lengths.append(len(prefix) + len(kept) + len(suffix))
        lists = lists_of(pa.array(np.frombuffer(flat, "int32")), lengths)
        return Rows(pa.StructArray.from_arrays([lists], ["input_ids"]), dropped_count=dropped)

    def _long_rows(
        self, texts: Iterable[str], prefix: list[int], suffix: list[int]
    ) -> Iterator[Rows]:
        if self._block_size is None:
            for ids in self._encoder.encode_long(texts):
                yield self._rows([ids], prefix, [])
                prefix = []
            yield self._rows([[]], [], suffix)
            return
        row: list[int] = []
        total_count = 0
        for ids in self._encoder.encode_long(texts):
            row = self._truncated(row + ids, len(prefix) + len(suffix))
            total_count += len(ids)
        yield self._rows([row], prefix, suffix, total_count - len(row))

    def _truncated(self, ids: list[int], special_count: int) -> list[int]:
        if self._block_size is None or len(ids) + special_count <= self._block_size:
            return ids
        kept_count = self._block_size - special_count
        return ids[-kept_count:] if self._encoder.keeps_end else ids[:kept_count]


def _has_content(value: Any) -> bool:
    if isinstance(value, LinePieces):
        return not all(piece.isspace() for piece in value)
    return bool(value) and not (isinstance(value, str) and value.isspace())


def _is_long(text: Any) -> bool:
    return not isinstance(text, str) or len(text) >= _LONG_TEXT_CHARS
