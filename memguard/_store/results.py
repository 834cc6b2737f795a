"""Turns what a function returns into Arrow rows that share no memory with it."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from memguard._corpus.readers.items import with_index_columns
from memguard._errors import InputError
from memguard._sizes import MIB
from memguard._store.features import Column, Columns
from memguard._store.schema import (
    IMAGE,
    PAIRS_HINT,
    Feature,
    TypeConflict,
    cast,
    is_list,
    members_of,
    plain_type,
)
from memguard._store.values import ARROW_ERRORS, column_of, copied, unwrapped

_MAX_YIELDED_ROWS, _TARGET_YIELDED_BYTES = 256, MIB  # of a generator, converted together
# The types that `datasets` uses for these. A column whose values do not fit keeps 64 bits.
_NARROW_COLUMNS = {
    "input_ids": "int32",
    **dict.fromkeys(("attention_mask", "token_type_ids", "special_tokens_mask"), "int8"),
}
# Every key of a column's dicts takes space in every row, so sparse keys cost quadratic space.
_MAX_SPARSE_KEYS, _MIN_FILLED_SHARE = 500, 0.05
_EXPECTED = "Return a list of dicts, or a dict of columns"


class WrongResult(InputError):
    """The function's result cannot be rows, regardless of the records."""


class Rows(NamedTuple):
    values: Any  # a struct array
    features: Mapping[str, Feature] = MappingProxyType({})  # those that these values fit
    dropped_count: int = 0  # tokens that truncation cut off


def rows_in(result: Any, columns: Columns) -> Iterator[Rows]:
    if isinstance(result, Mapping):
        yield _of_columns(result, columns)
    elif hasattr(result, "iloc") and hasattr(result, "columns"):  # pandas
        yield _of_columns(_columns_of_frame(result), columns)
    elif hasattr(result, "get_columns"):  # polars
        yield _of_columns({each.name: each for each in result.get_columns()}, columns)
    elif isinstance(result, (pa.Table, pa.RecordBatch)):
        _check_distinct(result.schema.names)
        given = dict(zip(result.schema.names, result.columns, strict=True))
        yield _of_columns(given, columns.with_those_of(result.schema))
    elif isinstance(result, (list, tuple)):
        yield _of_dicts(result, columns)
    elif isinstance(result, Iterator):
        for is_converted, run in itertools.groupby(result, lambda each: isinstance(each, Rows)):
            rows = iter(run)
            yield from rows if is_converted else _of_yielded(rows, columns)
    else:
        raise WrongResult(f"the function returned {type(result).__name__}. {_EXPECTED}")


def check_dense(values: Any, kind: Any, exempt: Container[str], what: str = "the rows") -> None:
    """Refuse dicts whose keys are data, as in word counts. `kind` is that of all rows so far."""
    if is_list(values.type):
        check_dense(values.flatten(), kind.value_type, (), what)
    elif pa.types.is_struct(values.type):
        members, dict_count = members_of(values), len(values) - values.null_count
        filled_count = sum(len(v) - v.null_count * (k not in exempt) for k, v in members.items())
        is_sparse = filled_count < _MIN_FILLED_SHARE * kind.num_fields * dict_count
        if kind.num_fields > _MAX_SPARSE_KEYS and is_sparse:
            raise WrongResult(
                f"{what} have {kind.num_fields:,} different keys so far, and each key would take "
                f"space in every row. {PAIRS_HINT}"
            )
        for name, member in members.items():
            if name not in exempt:
                check_dense(member, kind.field(name).type, (), f"the dicts in {name!r}")


def _columns_of_frame(frame: Any) -> dict[str, Any]:
    frame = with_index_columns(frame)
    _check_distinct([*map(str, frame.columns)])
    return {str(name): _with_nulls(column) for name, column in frame.items()}


def _with_nulls(column: Any) -> Any:
    """pandas stores None as NaN in a column of floats, so convert it back."""
    is_float = isinstance(column.dtype, np.dtype) and column.dtype.kind == "f"
    return pa.array(column, from_pandas=True) if is_float else column


def _check_distinct(names: list[str]) -> None:
    if len(set(names)) < len(names):
        raise WrongResult(f"the result has two columns named {max(names, key=names.count)!r}")


def _of_yielded(rows: Iterator[Any], columns: Columns) -> Iterator[Rows]:
    """Each is copied at once, since a generator may fill the same dict or array again."""
    copies, count = map(copied, rows), 1
    while some := list(itertools.islice(copies, count)):
        yield (converted := _of_dicts(some, columns))
        fitting_count = count * _TARGET_YIELDED_BYTES // max(converted.values.nbytes, 1)
        count = max(min(fitting_count, 8 * count, _MAX_YIELDED_ROWS), 1)


def _of_dicts(rows: list[Any] | tuple[Any, ...], columns: Columns) -> Rows:
    for kind in set(map(type, rows)):
        if not issubclass(kind, Mapping):
            raise WrongResult(f"the function returned a list with {kind.__name__}. {_EXPECTED}")
    names = dict.fromkeys(itertools.chain.from_iterable(rows))
    if not names:
        return Rows(pa.array([{}] * len(rows), pa.struct([])))
    return _of_columns({name: [row.get(name) for row in rows] for name in names}, columns)


def _of_columns(given: Mapping[Any, Any], columns: Columns) -> Rows:
    arrays, features = {}, {}
    for name, values in given.items():
        if not isinstance(name, str):
            raise WrongResult(f"a column's name must be text, not {name!r}")
        is_single = isinstance(values, (str, bytes, Mapping)) or getattr(values, "ndim", 1) == 0
        if is_single or not isinstance(values, Iterable):
            raise WrongResult(
                f"the column {name!r} is one {type(values).__name__}. The function gets a list of "
                "records: return a list for each column, or a list of dicts"
            )
        try:
            arrays[name], feature = _converted(name, values, columns.by_name.get(name))
        except (*ARROW_ERRORS, OverflowError, ValueError, RecursionError) as error:
            if isinstance(error, TypeConflict):
                raise
            raise TypeConflict(f"{name!r} cannot be stored: {str(error)[:400]}") from None
        if feature:
            features[name] = feature
    if len(set(map(len, arrays.values()))) > 1:
        lengths = ", ".join(f"{name!r} has {len(array)}" for name, array in arrays.items())
        raise TypeConflict(f"the columns differ in length: {lengths}")
    if not arrays:
        return _of_dicts([], columns)
    if columns.are_declared:
        if arrays.keys() != columns.by_name.keys():
            raise WrongResult(
                f"the function returned the columns {list(arrays)}, and features= has "
                f"{list(columns.by_name)}. Make them the same, with None for a missing value"
            )
        arrays = {name: arrays[name] for name in columns.by_name}
    return Rows(pa.StructArray.from_arrays(list(arrays.values()), list(arrays)), features)


def _converted(name: str, values: Any, column: Column | None) -> tuple[Any, Feature | None]:
    if column and column.encoder:
        values = unwrapped(values)
        if encoded := column.encoded(values):
            array, _ = column_of(encoded, "int64")
            return column.forced(array), column.feature
    int_type = "int64" if column else _NARROW_COLUMNS.get(name, "int64")
    array, has_images = column_of(values, int_type)
    if column and column.is_declared:
        return column.forced(array), column.feature
    array = cast(array, plain_type(array.type, name))
    if has_images:
        return array, IMAGE
    return array, column.feature if column and not column.encoder and column.fits(array) else None
