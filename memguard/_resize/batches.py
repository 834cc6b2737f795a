"""`memguard.map_batches`."""

from __future__ import annotations

import collections
import logging
import reprlib
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import GeneratorType
from typing import Any, TypeVar

from memguard._errors import BudgetExceeded
from memguard._guard.guard import Guard
from memguard._host.budget import Budget
from memguard._resize.attempts import fixed_budget
from memguard._resize.backoff import Backoff
from memguard._resize.copies import Copier
from memguard._resize.retry import free_after_failure, is_retryable
from memguard._sizes import KIB, MIB, format_bytes

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_log = logging.getLogger("memguard")

_ITEM_OVERHEAD_BYTES = 64
_FIRST_BATCH_BYTES, _LARGEST_BATCH_BYTES = 4 * KIB, 64 * MIB
_GROW_BELOW, _SHRINK_ABOVE = 0.25, 0.75  # shares of the headroom that a call took
_LONGEST_BACKOFF_BATCHES = 64


def map_batches(
    function: Callable[[list[_Item]], _Result],
    items: Iterable[_Item],
    *,
    budget: int | str | None = None,
    max_items: int = 10_000,
) -> Iterator[_Result]:
    """Yield `function(batch)` for successive lists of `items`, each as large as the budget allows.

    Items are read lazily, and each is in exactly one successful call, in order. A call that runs
    out of memory is repeated with fewer items. The function gets copies, so it may edit them. Only
    the calls are guarded, never the consumer.

    Raises `BudgetExceeded`, naming the item, if one does not fit alone.
    """
    if not callable(function):
        raise TypeError(f"map_batches takes a function first, not {type(function).__name__}")
    if max_items < 1:
        raise ValueError(f"max_items must be at least 1, not {max_items!r}")
    return _results(function, _Queue(iter(items), max_items), fixed_budget(budget))


def item_bytes(item: Any, depth: int = 3) -> int:
    if isinstance(item, (str, bytes, bytearray)):
        return len(item)
    if isinstance(size_bytes := getattr(item, "nbytes", None), int):
        return size_bytes
    members = list(item.values()) if isinstance(item, Mapping) else item
    if depth and isinstance(members, (list, tuple)) and members:
        some = members[:: max(1, len(members) // 16)]
        return sum(item_bytes(each, depth - 1) + 8 for each in some) * len(members) // len(some)
    return sys.getsizeof(item)


class _Queue:
    """The pending items. Those of a failed batch are put back in front."""

    def __init__(self, items: Iterator[Any], max_items: int) -> None:
        self._items, self._max_items = items, max_items
        self.waiting: collections.deque[tuple[Any, int]] = collections.deque()

    def take(self, limit_bytes: float) -> list[tuple[Any, int]]:
        batch: list[tuple[Any, int]] = []
        while len(batch) < self._max_items and self._has_next():
            limit_bytes -= self.waiting[0][1]
            if batch and limit_bytes < 0:
                break
            batch.append(self.waiting.popleft())
        return batch

    def _has_next(self) -> bool:
        if not self.waiting:
            for item in self._items:
                self.waiting.append((item, item_bytes(item) + _ITEM_OVERHEAD_BYTES))
                break
        return bool(self.waiting)


class _BatchSizer:
    """The bytes of input for the next batch."""

    def __init__(self) -> None:
        self.limit_bytes: float = _FIRST_BATCH_BYTES
        self._backoff = Backoff(_LONGEST_BACKOFF_BATCHES)

    def fitted(self, size_bytes: int, guard: Guard) -> None:
        headroom_bytes = max(guard.budget - guard.baseline, 1)
        share = (guard.peak - guard.baseline) / headroom_bytes
        self._backoff.fitted()
        if share > _SHRINK_ABOVE:
            self.limit_bytes = min(self.limit_bytes, size_bytes) / 2
        elif share < _GROW_BELOW:
            ceiling_bytes = self._backoff.ceiling
            grown_bytes = max(self.limit_bytes, 2 * min(size_bytes, 2 * self.limit_bytes))
            self.limit_bytes = min(
                grown_bytes, ceiling_bytes, _LARGEST_BATCH_BYTES, headroom_bytes / 4
            )

    def failed(self, size_bytes: int) -> None:
        self._backoff.failed(size_bytes)
        self.limit_bytes = size_bytes / 4


def _results(
    function: Callable[..., _Result], queue: _Queue, budget: Budget | None
) -> Iterator[_Result]:
    sizer, done_count = _BatchSizer(), 0
    while batch := queue.take(sizer.limit_bytes):
        size_bytes, guard = sum(size for _, size in batch), Guard(budget, is_reported=False)
        results = []  # a list, so that the result can be yielded without a name that holds it
        copier = Copier()
        try:
            with guard:
                results.append(_run_to_its_end(function(copier.copies([i for i, _ in batch]))))
        except Exception as error:
            if not is_retryable(error):
                raise
            if len(batch) == 1:
                raise _item_too_large(batch[0][0], done_count, error, guard) from error
            if copier.uncopied:
                raise _not_repeatable(len(batch), copier.uncopied, error) from error
            results.clear()
            del copier
            free_after_failure(error)
            _log.info("memguard: %d items did not fit; trying fewer.", len(batch))
            queue.waiting.extendleft(reversed(batch))
            sizer.failed(size_bytes)
            continue
        sizer.fitted(size_bytes, guard)
        done_count += len(batch)
        del batch, copier
        yield results.pop()


def _run_to_its_end(result: Any) -> Any:
    """Otherwise a generator would do its work in the consumer, where nothing guards it."""
    return iter(list(result)) if isinstance(result, (GeneratorType, map)) else result


def _not_repeatable(count: int, kind: str, error: Exception) -> BudgetExceeded:
    failure = BudgetExceeded(
        f"a batch of {count:,} items did not fit, and cannot be retried: they hold a {kind}, which "
        "cannot be copied and may be used up. Pass paths or plain values, or lower max_items."
        f"\n{error}"
    )
    vars(failure).update(vars(error) if isinstance(error, BudgetExceeded) else {})
    return failure


def _item_too_large(item: object, index: int, error: Exception, guard: Guard) -> BudgetExceeded:
    headroom = format_bytes(max(guard.budget - guard.baseline, 0))
    failure = BudgetExceeded(
        f"item {index} ({reprlib.repr(item)}, {format_bytes(item_bytes(item))}) does not fit even "
        f"alone, in the {headroom} left of the budget. Split or skip it, or raise the budget. "
        f"Results that you keep in memory also count against the budget.\n{error}",
        budget=guard.budget,
    )
    vars(failure).update(vars(error) if isinstance(error, BudgetExceeded) else {}, item_index=index)
    return failure
