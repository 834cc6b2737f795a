"""Turns what a function returns into Arrow rows that share no memory with it."""

from __future__ import annotations

import io
import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from memguard._errors import InputError
from memguard._store.shape import TypeConflict, cast, lists_of, plain_type

_YIELDED_ROWS = 64  # of a generator, converted together
# As `datasets` stores them. A column whose values do not fit keeps 64 bits.
_NARROW_COLUMNS = {
    "input_ids": pa.int32(),
    **dict.fromkeys(("attention_mask", "token_type_ids", "special_tokens_mask"), pa.int8()),
}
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
                array = _narrowed(_of_values(values), name)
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


def _of_values(values: list[Any]) -> Any:
    """Arrow converts plain values at once. What it refuses is taken apart, level by level."""
    if not _is_array(_first(values)):
        with suppress(*_REFUSALS, OverflowError):
            return _whole(pa.array(values))
    values = [_plain(each) for each in values]
    present = [each for each in values if each is not None]
    has_gaps = len(present) < len(values)
    mask = pa.array([each is None for each in values]) if has_gaps else None
    if all(isinstance(each, (list, tuple, np.ndarray)) for each in present):
        lengths = [0 if each is None else len(each) for each in values]
        if len({getattr(each, "dtype", None) for each in present} | {None}) == 2 and all(
            isinstance(each, np.ndarray) and each.shape[1:] == present[0].shape[1:]
            for each in present
        ):
            return lists_of(_of_array(np.concatenate(present), is_ours=True), lengths, mask)
        members = (each.tolist() if _is_mixed(each, present) else each for each in present)
        return lists_of(_of_values([*itertools.chain.from_iterable(members)]), lengths, mask)
    if all(isinstance(each, Mapping) for each in present):
        names = list(dict.fromkeys(itertools.chain.from_iterable(present)))
        if not all(isinstance(name, str) for name in names):
            raise TypeError(f"the keys of a dict must be text, unlike {names[0]!r}")
        columns = [_of_values([(each or {}).get(name) for each in values]) for name in names]
        return pa.StructArray.from_arrays(columns, names, mask=mask)
    if len(set(map(type, present))) > 1:  # NumPy's scalars mix only as Python's
        values = [each.item() if isinstance(each, np.generic) else each for each in values]
    try:
        return _whole(pa.array(values))
    except OverflowError:
        if all(type(each) is int and 0 <= each < 1 << 64 for each in present):
            return pa.array(values, pa.uint64())
        raise


def _is_mixed(value: Any, others: list[Any]) -> bool:
    """Whether it is a row of numbers that cannot simply be joined to the others."""
    return isinstance(value, np.ndarray) and value.ndim == 1 and len(others) > 1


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


def _narrowed(array: Any, name: str) -> Any:
    if name in _NARROW_COLUMNS and array.type == pa.list_(pa.int64()):
        with suppress(pa.ArrowInvalid):
            return array.cast(pa.list_(_NARROW_COLUMNS[name]))
    return array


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
    if _is_array(value):
        array = _as_numpy(value)
        if np.ma.isMaskedArray(array):
            return array.tolist()
        return array if array.ndim else array[()]
    if isinstance(value, range):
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
