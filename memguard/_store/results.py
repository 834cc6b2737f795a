"""Turns what a function returns into Arrow rows that share no memory with it."""

from __future__ import annotations

import collections
import datetime
import io
import itertools
import os
import sys
from array import array as array_of
from collections.abc import Iterable, Iterator, Mapping, Set, ValuesView
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from memguard._errors import InputError
from memguard._store.shape import TypeConflict, cast, lists_of, plain_type

_YIELDED_ROWS = 64  # of a generator, converted together
# As `datasets` stores them. A column whose values do not fit keeps 64 bits.
_NARROW_COLUMNS = {
    "input_ids": "int32",
    **dict.fromkeys(("attention_mask", "token_type_ids", "special_tokens_mask"), "int8"),
}
_PLAIN_TYPES = {bool, int, float, str, bytes, list, tuple, dict}
_FAMILIES = (bool, (int, float), str, bytes, datetime.datetime)  # what may share a column
_REFUSALS = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, TypeError)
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
        yield from rows_in(pa.Table.from_pandas(result, preserve_index=False, nthreads=1))
    elif hasattr(result, "to_arrow") and hasattr(result, "columns"):  # polars
        yield from rows_in(result.to_arrow())
    elif isinstance(result, (pa.Table, pa.RecordBatch)):
        yield _of_columns(dict(zip(result.schema.names, result.columns, strict=True)))
    elif isinstance(result, (list, tuple)):
        yield _of_dicts(result)
    elif isinstance(result, Iterator):
        for is_ready, run in itertools.groupby(result, lambda each: isinstance(each, Rows)):
            if is_ready:
                yield from run
            else:
                yield from map(_of_dicts, _in_lists(run))
    else:
        raise WrongResult(f"the function returned {type(result).__name__}. {_EXPECTED}")


def _in_lists(rows: Iterator[Any]) -> Iterator[list[Any]]:
    """Copied, since a generator may fill and yield the same dict again."""
    copies = (dict(row) if isinstance(row, dict) else row for row in rows)
    return iter(lambda: list(itertools.islice(copies, _YIELDED_ROWS)), [])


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
            if _is_array(values):
                array = _of_array(_as_numpy(values))
            elif isinstance(values, (pa.Array, pa.ChunkedArray)):
                array = pa.concat_arrays(getattr(values, "chunks", [values]) or [pa.nulls(0)])
            else:
                values = values if isinstance(values, list) else list(values)
                if _is_image(_first(values)):
                    values = [*map(_encoded_image, values)]
                    image_columns.add(name)
                array = _of_values(values, _NARROW_COLUMNS.get(name, "int64"))
            arrays[name] = cast(array, plain_type(array.type, name))
        except (*_REFUSALS, OverflowError, UnicodeError) as error:
            raise TypeConflict(f"{name!r} cannot be stored: {str(error)[:300]}") from None
    if len(set(map(len, arrays.values()))) > 1:
        lengths = ", ".join(f"{name!r} has {len(array)}" for name, array in arrays.items())
        raise TypeConflict(f"the columns differ in length: {lengths}")
    if not arrays:
        return _of_dicts([])
    rows = pa.StructArray.from_arrays(list(arrays.values()), list(arrays))
    return Rows(rows, frozenset(image_columns))


def _of_values(values: list[Any], int_type: str = "int64") -> Any:
    """Level by level. Given a mix of types, Arrow may take one for all, and 0.5 for 0."""
    if type(_first(values)) is str:
        with suppress(*_REFUSALS):
            if (texts := _whole(pa.array(values))).type == pa.string():
                return texts
    kinds = set(map(type, values)) - {type(None)}
    if not all(kind in _PLAIN_TYPES or issubclass(kind, np.generic) for kind in kinds):
        values = [*map(_plain, values)]
        kinds = set(map(type, values)) - {type(None)}
    if kinds and all(issubclass(kind, (list, tuple, np.ndarray)) for kind in kinds):
        return _of_lists(values, int_type)
    if kinds and all(issubclass(kind, Mapping) for kind in kinds):
        names = list(dict.fromkeys(itertools.chain.from_iterable(filter(None, values))))
        if odd := [name for name in names if not isinstance(name, str)]:
            raise TypeError(f"the keys of a dict must be text, unlike {odd[0]!r}")
        if not names:
            return pa.array([None if each is None else {} for each in values], pa.struct([]))
        columns = [_of_values([(each or {}).get(name) for each in values]) for name in names]
        return pa.StructArray.from_arrays(columns, names, mask=_gaps(values))
    return _of_scalars(values, kinds)


def _of_lists(values: list[Any], int_type: str) -> Any:
    mask = _gaps(values)
    present = values if mask is None else [each for each in values if each is not None]
    lengths = [*map(len, values)] if mask is None else [len(() if v is None else v) for v in values]
    if (joined := _joined_arrays(present)) is not None:
        return lists_of(_of_array(joined, is_ours=True), lengths, mask)
    has_ints = type(next((each[0] for each in present if len(each)), None)) is int
    for code in "Iq" if has_ints else "":  # far quicker than Arrow, and the first the quickest
        flat = array_of(code)
        with suppress(TypeError, OverflowError):
            collections.deque(map(flat.fromlist, present), maxlen=0)
            numbers = np.frombuffer(flat, code)
            narrow = numbers.astype(int_type)
            exact = narrow if np.array_equal(narrow, numbers) else numbers.astype("int64")
            return lists_of(pa.array(exact), lengths, mask)
    members: list[Any] = []
    collections.deque(map(members.extend, present), maxlen=0)
    return lists_of(_of_values(members), lengths, mask)


def _of_scalars(values: list[Any], kinds: set[type]) -> Any:
    if len(kinds) > 1:
        values = [each.item() if isinstance(each, np.generic) else each for each in values]
        kinds = set(map(type, values)) - {type(None)}
        families = {next((f for f in _FAMILIES if issubclass(kind, f)), kind) for kind in kinds}
        if len(families) > 1:
            raise TypeError(f"it holds {' and '.join(sorted(kind.__name__ for kind in kinds))}")
    try:
        return _whole(pa.array(values))
    except OverflowError:
        if kinds == {int} and min(filter(None, values)) >= 0:
            return pa.array(values, pa.uint64())
        raise


def _gaps(values: list[Any]) -> Any:
    gaps = [each is None for each in values]
    return pa.array(gaps) if any(gaps) else None


def _joined_arrays(values: list[Any]) -> Any:
    """None unless all are arrays of one type, which differ only in their first length."""
    if set(map(type, values)) == {np.ndarray}:
        with suppress(TypeError, ValueError):
            return np.concatenate(values, dtype=values[0].dtype, casting="no")
    return None


def _of_array(array: Any, *, is_ours: bool = False) -> Any:
    if array.dtype.hasobject or array.dtype.kind in "US" or np.ma.isMaskedArray(array):
        return _of_values(array.tolist())
    if array.dtype.kind in "cV":
        raise TypeError(f"Arrow has no type for {array.dtype}. Return its parts as columns")
    # The function may fill the same array again for the next batch.
    flat = array.astype(array.dtype.newbyteorder("="), order="C", copy=not is_ours).reshape(-1)
    values = pa.array(flat)
    for axis in range(array.ndim - 1, 0, -1):
        values = lists_of(values, np.full(int(np.prod(array.shape[:axis])), array.shape[axis]))
    return values


def _whole(array: Any) -> Any:
    return pa.concat_arrays(array.chunks) if isinstance(array, pa.ChunkedArray) else array


def _first(values: list[Any]) -> Any:
    return next((each for each in values if each is not None), None)


def _is_array(value: Any) -> bool:
    is_arrow = isinstance(value, (pa.Array, pa.ChunkedArray))
    return hasattr(value, "__array__") and not is_arrow and not isinstance(value, np.generic)


def _as_numpy(value: Any) -> Any:
    if hasattr(value, "detach"):  # torch
        value = value.detach().cpu()
        value = value.float() if "bfloat16" in str(value.dtype) else value
        return value.numpy()
    return value if np.ma.isMaskedArray(value) else np.asarray(value)


def _plain(value: Any) -> Any:
    if type(value) is np.ndarray and value.ndim:
        return value
    if _is_array(value):
        array = _as_numpy(value)
        if np.ma.isMaskedArray(array):
            return array.tolist()
        return array if array.ndim else array[()]
    if isinstance(value, (range, Set, array_of, collections.deque, ValuesView)):
        return list(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _is_image(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def _encoded_image(image: Any) -> dict[str, Any] | None:
    """Without loss, and in the form that `datasets` decodes."""
    if image is None:
        return None
    if not _is_image(image):
        raise TypeError(f"it holds both images and {type(image).__name__}")
    file, is_common = io.BytesIO(), image.mode in ("1", "L", "LA", "P", "RGB", "RGBA")
    image.save(file, "PNG" if is_common else "TIFF", **({"compress_level": 1} if is_common else {}))
    return {"bytes": file.getvalue(), "path": ""}
