"""Copies of records, so that a function may edit those it gets and still be called again."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

_IMMUTABLE = frozenset({type(None), bool, int, float, complex, str, bytes})
_TREES = ("lxml", "bs4")  # a copy of one of their nodes has no parent


class Copier:
    """Copies one batch. `uncopied` names the type of any value that had to be passed on as is."""

    def __init__(self) -> None:
        self.uncopied: str | None = None
        self._memo: dict[int, Any] = {}

    def copies(self, values: list[Any]) -> list[Any]:
        if set(map(type, values)) <= _IMMUTABLE:
            return list(values)
        return [*map(self._record, values)]

    def _record(self, value: Any) -> Any:
        try:
            return self._copy(value)
        except RecursionError:  # it holds itself
            return self._deep_copy(value)

    def _copy(self, value: Any) -> Any:
        """`deepcopy` is slow on plain data, and copies all of the storage behind a tensor."""
        kind = type(value)
        if kind in _IMMUTABLE:
            return value
        if kind is dict:
            return {k: v if type(v) in _IMMUTABLE else self._copy(v) for k, v in value.items()}
        if kind is list or kind is tuple:
            return kind(value if set(map(type, value)) <= _IMMUTABLE else map(self._copy, value))
        if hasattr(kind, "untyped_storage"):  # torch
            return value.clone()
        if hasattr(kind, "setflags") and not value.flags.writeable and not value.dtype.hasobject:
            return value
        if kind.__module__.startswith("pyarrow"):
            return value
        return self._deep_copy(value)

    def _deep_copy(self, value: Any) -> Any:
        kind = type(value)
        if not isinstance(value, Iterator) and kind.__module__.partition(".")[0] not in _TREES:
            try:
                return copy.deepcopy(value, self._memo)
            except MemoryError:
                raise
            except Exception:
                self._memo = {}  # it holds half a copy
        self.uncopied = kind.__name__
        return value
