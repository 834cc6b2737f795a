"""Refuses a join of Arrow or polars before it starts, if its result alone cannot fit.

Neither engine survives a refused allocation, and in a child each needs up to 200 MiB more, which
would stop joins that fit. So a few rows of each side are joined first, to see how many pairs match.
"""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import Any

from memguard._guard.adapters import Adapter
from memguard._guard.room import require, room_bytes

_PROBE_ROWS, _PROBE_COUNT = 300, 3
_UNPRICED_BELOW_PAIRS = 4_000_000
_SURE_SHARE = 0.7  # of the lowest probe's figure
_MOST_CELL_BYTES = 8  # longer values may be shared with the input


class ArrowJoin(Adapter):
    def install(self, library: Any) -> None:
        self.wrap(library, "_perform_join", _priced_join)


class PolarsJoin(Adapter):
    def install(self, library: Any) -> None:
        self.wrap(library.DataFrame, "join", _priced_join)


def _priced_join(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    sides = [
        at for at, each in enumerate(arguments) if type(each).__name__ in ("Table", "DataFrame")
    ]
    pair_count = len(arguments[sides[0]]) * len(arguments[sides[1]]) if len(sides) == 2 else 0
    if pair_count >= _UNPRICED_BELOW_PAIRS and (room := room_bytes()) is not None:
        least_bytes = float("inf")
        for seed in range(_PROBE_COUNT):
            if least_bytes > room:
                probed_bytes = pair_count * _bytes_per_pair(
                    original, arguments, options, sides, seed
                )
                least_bytes = min(least_bytes, _SURE_SHARE * probed_bytes)
        if least_bytes > room:
            require(int(least_bytes))
    return original(*arguments, **options)


def _bytes_per_pair(
    join: Callable[..., Any], arguments: tuple[Any, ...], options: Any, sides: list[int], seed: int
) -> float:
    few, pair_count, randomly = list(arguments), 1, random.Random(seed)
    try:
        for at in sides:
            table = arguments[at]
            rows = randomly.sample(range(len(table)), min(len(table), _PROBE_ROWS))
            few[at], pair_count = _take(table, rows), pair_count * len(rows)
        result = join(*few, **options)
    except MemoryError:
        raise
    except Exception:  # the real call will say what is wrong
        return 0
    matched_count = len(result) - 2 * _PROBE_ROWS  # outer joins also keep rows with no match
    if matched_count <= 0:
        return 0
    is_arrow = hasattr(result, "nbytes")
    sizes = [c.nbytes for c in result.columns] if is_arrow else [c.estimated_size() for c in result]
    row_bytes: float = sum(min(size / len(result), _MOST_CELL_BYTES) for size in sizes)
    return matched_count * row_bytes / pair_count


def _take(table: Any, rows: list[int]) -> Any:
    if not hasattr(table, "nbytes"):
        return table[rows]
    # Arrow's own `take` would first copy every chunk into one.
    batches = [batch for row in rows for batch in table.slice(row, 1).to_batches()]
    return type(table).from_batches(batches, table.schema).combine_chunks()
