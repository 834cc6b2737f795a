"""Refuses a join of Arrow or polars before it starts, if its result alone surely cannot fit.

Neither engine survives a refused allocation, and in a child each needs up to 200 MiB more, which
would stop joins that fit. So the rows of each key are counted, by the engine itself. The result is
a lower bound, and a join of any form that is not known here is let through.
"""

from __future__ import annotations

import inspect
import random
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from memguard._guard.adapters import Adapter
from memguard._guard.headroom import headroom_bytes, require

_UNCOUNTED_BELOW_PAIRS = 4_000_000
_SAMPLE_ROWS = 1000
_SLICE_ROWS = _MOST_KEYS = 1 << 16  # these bound the memory that counting takes
_SAMPLE_MAY_MISS_BY = 2
_LEFT, _RIGHT = "left rows", "right rows"
_OFFSET_BYTES = 4  # a joined string may share its content with the input, but needs an offset


class _Join(NamedTuple):
    sides: tuple[Any, Any]
    keys: tuple[list[str], list[str]]  # none for a cross join
    row_bytes: int  # the least that one row of the result takes


class _Engine(Adapter):
    def describe(self, arguments: Mapping[str, Any]) -> _Join | None:
        raise NotImplementedError

    def key_rows(self, table: Any, keys: list[str], rows: slice | list[int], side: str) -> Any:
        """These rows' keys, less nulls, and two columns of counts: 1 for `side`, and 0."""
        raise NotImplementedError

    def summed(self, tables: list[Any]) -> Any:
        """One row for each key."""
        raise NotImplementedError

    def commonest(self, counts: Any, side: str) -> Any:
        raise NotImplementedError

    def pair_count(self, counts: Any) -> float:
        raise NotImplementedError

    def counted_first(self, original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        try:
            least_bytes = self._least_bytes(original, arguments, options)
        except Exception:  # the real call will say what is wrong
            least_bytes = 0
            require(0)
        if least_bytes:
            require(least_bytes)
        return original(*arguments, **options)

    def _least_bytes(self, original: Any, arguments: Any, options: Any) -> int:
        """0 if the result may fit."""
        kinds = ("Table", "DataFrame")
        sizes = [len(v) for v in (*arguments, *options.values()) if type(v).__name__ in kinds]
        if len(sizes) != 2 or sizes[0] * sizes[1] < _UNCOUNTED_BELOW_PAIRS:
            return 0
        headroom, named = headroom_bytes(), inspect.signature(original).bind(*arguments, **options)
        if headroom is None or not (join := self.describe(named.arguments)) or not join.row_bytes:
            return 0
        pairs: float = sizes[0] * sizes[1]
        if join.keys[0] and pairs * join.row_bytes > headroom:
            samples = [_sample_rows(table) for table in join.sides]
            share = (
                self._pairs(join, [samples[0]], [samples[1]]) / len(samples[0]) / len(samples[1])
            )
            if share * pairs * join.row_bytes * _SAMPLE_MAY_MISS_BY < headroom:
                return 0
            pairs = self._pairs(join, *map(_slices, join.sides))
        # Rows that match only once may share the input's memory.
        least_bytes = int((pairs - sum(sizes)) * join.row_bytes)
        return least_bytes if least_bytes > headroom else 0

    def _pairs(self, join: _Join, *parts: Iterable[slice | list[int]]) -> float:
        """Never too many: a key that is dropped for lack of space only lowers the count."""
        sides = []
        for table, keys, side, rows in zip(
            join.sides, join.keys, (_LEFT, _RIGHT), parts, strict=True
        ):
            kept: list[Any] = []
            for some in rows:
                counts = self.summed([*kept, self.key_rows(table, keys, some, side)])
                kept = [self.commonest(counts, side) if len(counts) > _MOST_KEYS else counts]
            sides += kept
        return self.pair_count(self.summed(sides))


def _sample_rows(table: Any) -> list[int]:
    return sorted(
        random.Random(len(table)).sample(range(len(table)), min(len(table), _SAMPLE_ROWS))
    )


def _slices(table: Any) -> Iterator[slice]:
    return (slice(start, start + _SLICE_ROWS) for start in range(0, len(table), _SLICE_ROWS))


def _listed(keys: Any) -> list[Any]:
    return list(keys) if isinstance(keys, (list, tuple)) else [keys]


class ArrowJoin(_Engine):
    _MULTIPLYING = ("inner", "left outer", "right outer", "full outer")
    _HARMLESS = re.compile(
        "join_type|(left|right)_(operand|keys|suffix)|use_threads|coalesce_keys|output_type"
    )

    def install(self, library: Any) -> None:
        import pyarrow
        import pyarrow.compute

        self._arrow: Any = pyarrow
        self.wrap(library, "_perform_join", self.counted_first)

    def describe(self, arguments: Mapping[str, Any]) -> _Join | None:
        others = [value for name, value in arguments.items() if not self._HARMLESS.fullmatch(name)]
        if arguments["join_type"] not in self._MULTIPLYING or any(v is not None for v in others):
            return None
        left, right = arguments["left_operand"], arguments["right_operand"]
        keys = _listed(arguments["left_keys"]), _listed(arguments["right_keys"])
        fields = [*left.schema, *(field for field in right.schema if field.name not in keys[1])]
        return _Join((left, right), keys, sum(self._cell_bytes(field.type) for field in fields))

    def _cell_bytes(self, kind: Any) -> int:
        types = self._arrow.types
        texts = (types.is_string, types.is_large_string, types.is_binary, types.is_large_binary)
        if any(is_text(kind) for is_text in texts):
            return _OFFSET_BYTES
        return kind.bit_width // 8 if types.is_primitive(kind) and not types.is_null(kind) else 0

    def key_rows(self, table: Any, keys: list[str], rows: slice | list[int], side: str) -> Any:
        arrow, table = self._arrow, table.select(keys)
        if isinstance(rows, slice):
            table = table[rows]
        else:  # Arrow's own `take` would first copy every chunk into one
            table = arrow.concat_tables([table.slice(row, 1) for row in rows]).combine_chunks()
        table = table.rename_columns([str(at) for at in range(len(keys))]).drop_null()
        counts = {each: arrow.repeat(float(each == side), len(table)) for each in (_LEFT, _RIGHT)}
        return arrow.table({**{name: table[name] for name in table.column_names}, **counts})

    def summed(self, tables: list[Any]) -> Any:
        table = self._arrow.concat_tables(tables)
        keys, sums = table.column_names[:-2], [(_LEFT, "sum"), (_RIGHT, "sum")]
        summed = table.group_by(keys, use_threads=False).aggregate(sums)
        ordered = summed.select([*keys, f"{_LEFT}_sum", f"{_RIGHT}_sum"])
        return ordered.rename_columns(table.column_names)

    def commonest(self, counts: Any, side: str) -> Any:
        return counts.sort_by([(side, "descending")])[:_MOST_KEYS]

    def pair_count(self, counts: Any) -> float:
        compute = self._arrow.compute
        return compute.sum(compute.multiply(counts[_LEFT], counts[_RIGHT])).as_py() or 0


class PolarsJoin(_Engine):
    _MULTIPLYING = ("inner", "left", "right", "full", "outer", "cross")
    _HARMLESS = re.compile(
        "self|other|(left_|right_)?on|how|suffix|nulls_equal|join_nulls|coalesce|maintain_order"
        "|build_side"
    )

    def install(self, library: Any) -> None:
        self._polars = library
        self.wrap(library.DataFrame, "join", self.counted_first)

    def describe(self, arguments: Mapping[str, Any]) -> _Join | None:
        how, on = arguments.get("how", "inner"), arguments.get("on")
        others = [value for name, value in arguments.items() if not self._HARMLESS.fullmatch(name)]
        if how not in self._MULTIPLYING or any(value not in (None, "m:m") for value in others):
            return None
        left, right = sides = arguments["self"], arguments["other"]
        if how == "cross":  # either side may be repeated by reference
            return _Join(sides, ([], []), min(self._row_bytes(left), self._row_bytes(right)))
        left_keys, right_keys = (
            [self._name(key) for key in _listed(arguments.get(name) if on is None else on)]
            for name in ("left_on", "right_on")
        )
        row_bytes = self._row_bytes(left) + self._row_bytes(right.drop(right_keys))
        return _Join(sides, (left_keys, right_keys), row_bytes)

    def _name(self, key: Any) -> str:
        if not isinstance(key, str) and not key.meta.is_column():
            raise ValueError("a key that is computed may depend on the whole table")
        return key if isinstance(key, str) else str(key.meta.output_name())

    def _row_bytes(self, table: Any) -> int:
        """A column of one value may be stored as that value alone."""
        row_bytes = 0
        for column in table[_sample_rows(table)] if table.width else ():
            kind = column.dtype
            if kind in (self._polars.String, self._polars.Binary):
                row_bytes += _OFFSET_BYTES * (column.n_unique() > 1)
            elif (kind.is_numeric() or kind.is_temporal()) and column.n_unique() > 1:
                row_bytes += min(column.estimated_size() // len(column), 8)
        return row_bytes

    def key_rows(self, table: Any, keys: list[str], rows: slice | list[int], side: str) -> Any:
        polars = self._polars
        named = [polars.col(key).alias(str(at)) for at, key in enumerate(keys)]
        counts = {each: polars.lit(float(each == side)) for each in (_LEFT, _RIGHT)}
        return table.select(named)[rows].drop_nulls().with_columns(**counts)

    def summed(self, tables: list[Any]) -> Any:
        table = self._polars.concat(tables)
        return table.group_by(table.columns[:-2]).sum()

    def commonest(self, counts: Any, side: str) -> Any:
        return counts.top_k(_MOST_KEYS, by=side)

    def pair_count(self, counts: Any) -> float:
        return float((counts[_LEFT] * counts[_RIGHT]).sum())
