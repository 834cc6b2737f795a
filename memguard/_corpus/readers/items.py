"""The records of an object in memory: a sequence, a data frame or an Arrow table."""

from __future__ import annotations

import functools
import reprlib
from collections.abc import Iterator
from typing import Any

from memguard._corpus.readers.base import Chunk, RecordSource

_CHUNK_ITEMS = 1024
_USUAL_ITEM_BYTES = 64


class Items(RecordSource):
    format, path = "items", ""

    def __init__(self, items: Any) -> None:
        self.user_object, self.paths = items, []

    def count_records(self) -> int:
        return len(self.user_object)

    def start_for(self, index: int) -> int:
        return index

    def records(self, start: int) -> Iterator[Chunk]:
        items = self.user_object
        for first in range(start, len(items), _CHUNK_ITEMS):
            count = min(_CHUNK_ITEMS, len(items) - first)
            # Other sequences may do real work for each item, so they are asked only once.
            is_cheap = isinstance(items, (list, tuple))
            sizes = [*map(_weight, items[first : first + count])] if is_cheap else [0] * count
            yield Chunk(sizes, functools.partial(self._load, first))

    def location_of(self, index: int) -> str:
        is_cheap = isinstance(self.user_object, (list, tuple, range))
        return f"item {index}" + (f" ({reprlib.repr(self.user_object[index])})" if is_cheap else "")

    def _load(self, first: int, start: int, stop: int) -> list[Any]:
        items, span = self.user_object, slice(first + start, first + stop)
        if hasattr(items, "iloc"):  # pandas
            some = with_index_columns(items.iloc[span]).astype(object)
            some = some.where(some.notna(), None)  # or a missing text would be a float
            return list(some.to_dict("records") if some.ndim > 1 else some)
        if convert := next((n for n in ("to_dicts", "to_pylist") if hasattr(items, n)), None):
            return list(getattr(items[span], convert)())  # polars and Arrow
        return [*map(items.__getitem__, range(span.start, span.stop))]


def with_index_columns(frame: Any) -> Any:
    """Turn a named index into columns: it holds data, as after `set_index` or `groupby`."""
    if frame.ndim == 1:
        return frame
    names = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(names) if names else frame


def _weight(item: Any, depth: int = 2) -> int:
    if isinstance(item, (str, bytes)):
        return len(item)
    if isinstance(item, dict) and depth:
        return sum(_weight(each, depth - 1) for each in item.values())
    if isinstance(item, (list, tuple)) and item and depth:
        return len(item) * (8 + _weight(item[0], depth - 1))
    size_bytes = getattr(item, "nbytes", None)
    return size_bytes if isinstance(size_bytes, int) else _USUAL_ITEM_BYTES
