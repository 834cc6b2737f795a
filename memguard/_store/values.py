"""Converts one column's values to an Arrow array, or refuses them. It never changes a value."""

from __future__ import annotations

import collections
import datetime
import io
import itertools
import operator
import os
import re
import sys
import uuid
from array import array as array_of
from collections.abc import Mapping, Set, ValuesView
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from memguard._store.schema import PAIRS_HINT, cast, is_list, lists_of, plain_type

ARROW_ERRORS = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, TypeError)
_UNCHANGING_TYPES = {type(None), bool, int, float, str, bytes}
_PLAIN_TYPES = {*_UNCHANGING_TYPES, list, tuple, dict}
# Arrow would take as long to infer these as to convert the values.
_ARROW_TYPES = {frozenset([int]): pa.int64(), frozenset([float]): pa.float64()}
_PANDAS_NULLS = ("NAType", "NaTType")
_STORED_AS_THEY_READ = re.compile(r"arrow\.json|datasets\..*")  # Arrow's extension types
_FAMILIES = (bool, (int, float), str, bytes, datetime.datetime)  # what may share a column


class _Mixed(TypeError):
    pass


def column_of(values: Any, int_type: str) -> tuple[Any, bool]:
    """The array, and whether it holds images. Lists of ints get `int_type` if they fit it."""
    values = unwrapped(values)
    if isinstance(values, pa.Array):
        return _of_arrow(pa.concat_arrays([values])), False  # a copy: see `_of_array`
    if isinstance(values, np.ndarray):
        if not values.dtype.hasobject:
            return _of_array(values), False
        values = values.tolist()
    if is_image(_first(values)):
        return _of_values([*map(encoded_image, values)]), True
    return _of_values(values, int_type), False


def unwrapped(values: Any) -> Any:
    """A column of any library as a list, a NumPy array or an Arrow array.

    Their own conversion to NumPy turns nullable integers into floats, and drops time zones.
    """
    if isinstance(values, (list, pa.Array)):
        return values
    if isinstance(values, pa.ChunkedArray):
        return pa.concat_arrays(values.chunks) if values.chunks else pa.nulls(0)
    if hasattr(values, "columns"):
        raise TypeError("a table cannot be one value. Return its columns, or a list of dicts")
    if hasattr(values, "to_arrow") and hasattr(values, "dtype"):  # polars
        is_foreign = re.search(r"Object|Int128", str(values.dtype))
        return values.to_list() if is_foreign else unwrapped(values.to_arrow())
    if hasattr(values, "isna") and hasattr(values, "dtype"):  # pandas
        if isinstance(values.dtype, np.dtype) or "Sparse" in str(values.dtype):
            return _with_pandas_nulls(np.asarray(values))
        return unwrapped(pa.array(values))
    return _as_numpy(values) if _is_array(values) else list(values)


def _with_pandas_nulls(array: Any) -> Any:
    """In an object column without floats, NaN is pandas' missing value."""
    if not array.dtype.hasobject:
        return array
    values = array.tolist()
    cleaned = [None if type(each) is float and each != each else each for each in values]
    has_numbers = any(isinstance(each, (float, np.floating)) for each in cleaned)
    return values if has_numbers else cleaned


def _of_arrow(values: Any) -> Any:
    """Convert extension types, whose storage may not be their values: a period stores a count."""
    kind = values.type
    if "extension<" not in str(kind):
        return values
    if pa.types.is_struct(kind):
        columns, names = [*map(_of_arrow, values.flatten())], [each.name for each in kind]
        return pa.StructArray.from_arrays(columns, names, mask=values.is_null())
    if is_list(kind):
        lists = cast(values, pa.list_(kind.value_type))
        lengths = lists.value_lengths().fill_null(0).to_numpy()
        return lists_of(_of_arrow(lists.flatten()), lengths, lists.is_null())
    name = getattr(kind, "extension_name", str(kind))
    if _STORED_AS_THEY_READ.fullmatch(name):
        return cast(values, plain_type(kind))
    if name == "arrow.fixed_shape_tensor":
        return _of_values([each.to_numpy() if each.is_valid else None for each in values])
    if name in ("arrow.uuid", "arrow.bool8"):
        return _of_values(values.to_pylist())
    raise TypeError(f"a dataset has no type for {name}. Return it as text")


def copied(value: Any) -> Any:
    """A snapshot of the value, unaffected by later changes to it."""
    if type(value) in _UNCHANGING_TYPES:
        return value
    if is_image(value):
        return value.copy() if getattr(value, "n_frames", 1) == 1 else value
    value = _plain(value)
    if isinstance(value, Mapping):
        return {name: copied(member) for name, member in value.items()}
    if isinstance(value, (list, tuple)):
        return list(value if set(map(type, value)) <= _UNCHANGING_TYPES else map(copied, value))
    return value.copy() if isinstance(value, (np.ndarray, bytearray)) else value


def _of_values(values: list[Any], int_type: str = "int64") -> Any:
    """Convert one nesting level at a time. Given mixed types, Arrow may turn 0.5 into 0."""
    if type(_first(values)) is str:
        with suppress(*ARROW_ERRORS):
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
            raise TypeError(f"the keys of a dict must be text, unlike {odd[0]!r}. {PAIRS_HINT}")
        if not names:
            return pa.array([None if each is None else {} for each in values], pa.struct([]))
        columns = [_of_values([(each or {}).get(name) for each in values]) for name in names]
        return pa.StructArray.from_arrays(columns, names, mask=_null_mask(values))
    return _of_scalars(values, kinds)


def _of_lists(values: list[Any], int_type: str) -> Any:
    mask = _null_mask(values)
    present = values if mask is None else [each for each in values if each is not None]
    lengths = [*map(len, values)] if mask is None else [len(() if v is None else v) for v in values]
    if (joined := _joined_arrays(present)) is not None:
        return lists_of(_of_array(joined, is_ours=True), lengths, mask)
    has_ints = type(next((each[0] for each in present if len(each)), None)) is int
    # `array` reads ints far quicker than Arrow does, and unsigned 32-bit ones the quickest.
    for code in ("I", "q") if has_ints else ():
        flat = array_of(code)
        with suppress(TypeError, OverflowError):
            collections.deque(map(flat.fromlist, present), maxlen=0)
            numbers = np.frombuffer(flat, code)
            if numbers.min() <= 1 and bool in set(map(type, itertools.chain(*present))):
                break  # `array` takes True for 1
            narrow = numbers.astype(int_type)
            exact = narrow if np.array_equal(narrow, numbers) else numbers.astype("int64")
            return lists_of(pa.array(exact), lengths, mask)
    members: list[Any] = []
    collections.deque(map(members.extend, present), maxlen=0)
    try:
        return lists_of(_of_values(members), lengths, mask)
    except _Mixed as error:
        # An Arrow map is read as such pairs.
        if all(type(each) is tuple and len(each) == 2 for each in present):
            raise TypeError(f"{error} in pairs. {PAIRS_HINT}") from None
        raise


def _of_scalars(values: list[Any], kinds: set[type]) -> Any:
    if len(kinds) > 1:
        values = [_item(each) if isinstance(each, np.generic) else each for each in values]
        kinds = set(map(type, values)) - {type(None)}
        families = {next((f for f in _FAMILIES if issubclass(kind, f)), kind) for kind in kinds}
        if len(families) > 1:
            raise _Mixed(f"it holds {' and '.join(sorted(kind.__name__ for kind in kinds))}")
    if any(
        issubclass(kind, (datetime.datetime, datetime.time, datetime.timedelta)) for kind in kinds
    ):
        return _of_times(values)
    if is_image(_first(values)):
        raise TypeError("an image in a list or a dict needs features=, or a column of its own")
    try:
        return _whole(pa.array(values, _ARROW_TYPES.get(frozenset(kinds))))
    except OverflowError:
        if kinds == {int} and min(filter(None, values)) >= 0:
            return pa.array(values, pa.uint64())
        raise


def _item(scalar: Any) -> Any:
    """NumPy gives a time in nanoseconds as a bare int."""
    item = scalar.item()
    return scalar if scalar.dtype.kind in "mM" and type(item) is int else item


def _of_times(values: list[Any]) -> Any:
    """Arrow's inference would use the first value's zone for all, and drop pandas' nanoseconds."""
    zones = {getattr(each, "tzinfo", None) is None for each in values if each is not None}
    if len(zones) > 1:
        raise TypeError("it holds times both with and without a zone")
    kind = pa.array([_first(values)]).type
    if pa.types.is_time(kind) and zones == {False}:
        raise TypeError("Arrow has no type for a time of day with a zone. Return it as text")
    has_nanos = any(getattr(v, "nanosecond", 0) or getattr(v, "nanoseconds", 0) for v in values)
    unit = "ns" if has_nanos else "us"
    if pa.types.is_timestamp(kind):
        is_one_zone = len({str(each.tzinfo) for each in values if each is not None}) == 1
        kind = pa.timestamp(unit, kind.tz if is_one_zone else "UTC")
    return pa.array(values, pa.duration(unit) if pa.types.is_duration(kind) else kind)


def _null_mask(values: list[Any]) -> Any:
    nulls = [each is None for each in values]
    return pa.array(nulls) if any(nulls) else None


def _joined_arrays(values: list[Any]) -> Any:
    """None unless all are arrays that differ only in their first length, and join exactly."""
    if set(map(type, values)) != {np.ndarray}:
        return None
    dtypes = set(map(operator.attrgetter("dtype"), values))
    is_exact = len(dtypes) == 1 or all(
        each.kind == "f" or (each.kind in "iu" and each.itemsize < 8) for each in dtypes
    )
    with suppress(ValueError):
        return np.concatenate(values) if is_exact else None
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
    if isinstance(value, pa.Scalar):
        return value.as_py()
    if _is_array(value) or isinstance(value, (pa.Array, pa.ChunkedArray)):
        array = unwrapped(value)
        if not isinstance(array, np.ndarray):
            return array if isinstance(array, list) else _of_arrow(array).to_pylist()
        if np.ma.isMaskedArray(array):
            return array.tolist()
        return array if array.ndim else array[()]
    if isinstance(value, (range, Set, array_of, collections.deque, ValuesView)):
        return list(value)
    if type(value).__name__ in _PANDAS_NULLS:
        return None
    if isinstance(value, uuid.UUID):
        return str(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def is_image(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def encoded_image(image: Any) -> dict[str, Any] | None:
    """Encode an image losslessly, in the form that `datasets` decodes."""
    if image is None:
        return None
    if not is_image(image):
        raise TypeError(f"it holds both images and {type(image).__name__}")
    file, is_common = io.BytesIO(), image.mode in ("1", "L", "LA", "P", "RGB", "RGBA")
    options: dict[str, Any] = {"format": "PNG" if is_common else "TIFF", "compress_level": 1}
    if getattr(image, "n_frames", 1) > 1:
        options = {"format": "TIFF", "save_all": True}
    try:
        image.save(file, **options)
    except (OSError, ValueError, AssertionError, AttributeError) as error:
        raise TypeError(
            f"this {image.mode} image cannot be saved ({error!r}). Convert it to RGB, and do that "
            "before its file is closed"
        ) from None
    return {"bytes": file.getvalue(), "path": ""}
