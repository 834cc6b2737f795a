"""polars: a lazy query's joins are counted first too, where they could not be cancelled.

Only a join of two frames that are in memory can be counted without running a part of the query.
The optimized plan is read, so that filters, projections and limits have been moved into place.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any

from memguard._guard.adapters import minor_version
from memguard._guard.adapters.joins import PolarsJoin
from memguard._guard.adapters.polars_query import VERSIONS
from memguard._guard.headroom import headroom_bytes, require

_STREAMS_BY_DEFAULT_FROM = (2, 0)
_ENGINE_VARIABLES = (
    "POLARS_ENGINE_AFFINITY",
    "POLARS_AUTO_NEW_STREAMING",
    "POLARS_FORCE_NEW_STREAMING",
)
_MULTIPLYING = ("Inner", "Left", "Right", "Full")


class PolarsJoins(PolarsJoin):
    def install(self, library: Any) -> None:
        self._eager_join = library.DataFrame.join
        super().install(library)
        if minor_version(library) <= VERSIONS[1]:  # the plan is private
            self.wrap(library.LazyFrame, "collect", self._query_counted_first)

    def _query_counted_first(
        self, original: Callable[..., Any], query: Any, *arguments: Any, **options: Any
    ) -> Any:
        # Other options change the plan. Eager methods pass some, and are counted on their own.
        is_plain = not arguments and options.keys() <= {"engine"}
        is_in_memory = is_plain and self._runs_in_memory(options.get("engine", "auto"))
        if is_in_memory and headroom_bytes(0) is not None:
            try:
                least_bytes = max(self._join_sizes_bytes(query._ldf.visit()), default=0)
            except Exception:  # the real call will say what is wrong
                least_bytes = 0
            if least_bytes:
                require(least_bytes)
        return original(query, *arguments, **options)

    def _runs_in_memory(self, engine: object) -> bool:
        if engine != "auto":
            return engine == "in-memory"
        is_default = minor_version(self._polars) < _STREAMS_BY_DEFAULT_FROM
        return is_default and not any(map(os.environ.get, _ENGINE_VARIABLES))

    def _join_sizes_bytes(self, plan: Any) -> Iterator[int]:
        waiting, seen = [plan.get_node()], set()
        while waiting:
            plan.set_node(at := waiting.pop())
            seen.add(at)
            node, inputs = plan.view_current_node(), plan.get_inputs()
            if type(node).__name__ == "Join":
                yield self._join_bytes(plan, node, inputs)
            elif type(node).__name__ in ("Slice", "Union"):  # a limit may leave an input unread
                continue
            waiting += set(inputs) - seen

    def _join_bytes(self, plan: Any, join: Any, inputs: list[int]) -> int:
        how, _, limit, *_ = join.options
        if how not in _MULTIPLYING or limit or getattr(join, "predicate", None) is not None:
            return 0
        keys = [
            [plan.view_expression(key.node) for key in on] for on in (join.left_on, join.right_on)
        ]
        is_by_columns = all(type(key).__name__ == "Column" for side in keys for key in side)
        sides = [self._frame(plan, at) for at in inputs]
        if not is_by_columns or any(s is None for s in sides):
            return 0
        left_on, right_on = ([key.name for key in side] for side in keys)
        return self._least_bytes(
            self._eager_join, sides, {"left_on": left_on, "right_on": right_on}
        )

    def _frame(self, plan: Any, at: int) -> Any:
        plan.set_node(at)
        node, columns = plan.view_current_node(), list(plan.get_schema())
        frame = None
        if type(node).__name__ in ("Cache", "SimpleProjection"):  # as in a frame's join with itself
            frame = self._frame(plan, node.input)
        elif type(node).__name__ == "DataFrameScan" and node.selection is None:
            frame = self._polars.DataFrame._from_pydf(node.df)
        return None if frame is None else frame[columns]
