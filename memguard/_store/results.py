"""Turns what a function returns into Arrow rows that share no memory with it."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from memguard._errors import InputError
from memguard._sizes import MIB
from memguard._store.shape import TypeConflict, cast, plain_type
from memguard._store.values import REFUSALS, column_of, copied

_MOST_YIELDED_ROWS, _AIMED_YIELDED_BYTES = 256, MIB  # of a generator, converted together
# As `datasets` stores them. A column whose values do not fit keeps 64 bits.
_NARROW_COLUMNS = {
    "input_ids": "int32",
    **dict.fromkeys(("attention_mask", "token_type_ids", "special_tokens_mask"), "int8"),
}
_EXPECTED = "Return a list of dicts, or a dict of columns"


class WrongResult(InputError):
    """The function's result is not rows, whatever the records were."""


class Rows(NamedTuple):
    values: Any  # a struct array
    image_columns: frozenset[str] = frozenset()
    dropped_count: int = 0  # tokens that truncation cut off


def rows_in(result: Any) -> Iterator[Rows]:
    if isinstance(result, Mapping):
        yield _of_columns(result)
    elif hasattr(result, "iloc") and hasattr(result, "columns"):  # pandas
        yield from rows_in(_table_of_frame(result))
    elif hasattr(result, "to_arrow") and hasattr(result, "columns"):  # polars
        yield from rows_in(result.to_arrow())
    elif isinstance(result, (pa.Table, pa.RecordBatch)):
        _check_distinct(result.schema.names)
        yield _of_columns(dict(zip(result.schema.names, result.columns, strict=True)))
    elif isinstance(result, (list, tuple)):
        yield _of_dicts(result)
    elif isinstance(result, Iterator):
        for is_converted, run in itertools.groupby(result, lambda each: isinstance(each, Rows)):
            convert = iter if is_converted else _of_yielded
            yield from convert(run)
    else:
        raise WrongResult(f"the function returned {type(result).__name__}. {_EXPECTED}")


def _table_of_frame(frame: Any) -> Any:
    """An index with a name becomes a column, as the keys of a `groupby` should."""
    _check_distinct([*map(str, frame.columns)])
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    try:
        frame = frame.reset_index(named) if named else frame
        return pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
    except (*REFUSALS, OverflowError) as error:
        raise TypeConflict(f"the data frame cannot be stored: {str(error)[:300]}") from None


def _check_distinct(names: list[str]) -> None:
    if len(set(names)) < len(names):
        raise WrongResult(f"the result has two columns named {max(names, key=names.count)!r}")


def _of_yielded(rows: Iterator[Any]) -> Iterator[Rows]:
    """Each is copied at once, since a generator may fill the same dict or array again."""
    copies, count = map(copied, rows), 1
    while some := list(itertools.islice(copies, count)):
        yield (converted := _of_dicts(some))
        fitting_count = count * _AIMED_YIELDED_BYTES // max(converted.values.nbytes, 1)
        count = max(min(fitting_count, 8 * count, _MOST_YIELDED_ROWS), 1)


def _of_dicts(rows: list[Any] | tuple[Any, ...]) -> Rows:
    for kind in set(map(type, rows)):
        if not issubclass(kind, Mapping):
            raise WrongResult(f"the function returned a list with {kind.__name__}. {_EXPECTED}")
    names = dict.fromkeys(itertools.chain.from_iterable(rows))
    if not names:
        return Rows(pa.array([{}] * len(rows), pa.struct([])))
    return _of_columns({name: [row.get(name) for row in rows] for name in names})


def _of_columns(columns: Mapping[Any, Any]) -> Rows:
    arrays, image_columns = {}, set()
    for name, values in columns.items():
        if not isinstance(name, str):
            raise WrongResult(f"a column's name is text, not {name!r}")
        is_single = isinstance(values, (str, bytes, Mapping)) or getattr(values, "ndim", 1) == 0
        if is_single or not isinstance(values, Iterable):
            raise WrongResult(
                f"the column {name!r} is one {type(values).__name__}. The function gets a list of "
                "records: return a list for each column, or a list of dicts"
            )
        try:
            array, has_images = column_of(values, _NARROW_COLUMNS.get(name, "int64"))
            arrays[name] = cast(array, plain_type(array.type, name))
        except (*REFUSALS, OverflowError, UnicodeError) as error:
            raise TypeConflict(f"{name!r} cannot be stored: {str(error)[:300]}") from None
        if has_images:
            image_columns.add(name)
    if len(set(map(len, arrays.values()))) > 1:
        lengths = ", ".join(f"{name!r} has {len(array)}" for name, array in arrays.items())
        raise TypeConflict(f"the columns differ in length: {lengths}")
    if not arrays:
        return _of_dicts([])
    rows = pa.StructArray.from_arrays(list(arrays.values()), list(arrays))
    return Rows(rows, frozenset(image_columns))
