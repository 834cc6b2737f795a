"""Turns the values of one column into an Arrow array, or refuses them. None is changed silently."""

from __future__ import annotations

import collections
import datetime
import io
import itertools
import operator
import os
import sys
import uuid
from array import array as array_of
from collections.abc import Mapping, Set, ValuesView
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from memguard._store.shape import lists_of

REFUSALS = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, TypeError)
_UNCHANGING_TYPES = {type(None), bool, int, float, str, bytes}
_PLAIN_TYPES = {*_UNCHANGING_TYPES, list, tuple, dict}
_PANDAS_GAPS = ("NAType", "NaTType")
_FAMILIES = (bool, (int, float), str, bytes, datetime.datetime)  # what may share a column


def column_of(values: Any, int_type: str) -> tuple[Any, bool]:
    """The array, and whether it holds images. Lists of ints get `int_type` if they fit it."""
    if isinstance(values, (pa.Array, pa.ChunkedArray)):
        return pa.concat_arrays(getattr(values, "chunks", [values]) or [pa.nulls(0)]), False
    if _is_array(values):
        return _of_array(_as_numpy(values)), False
    values = values if isinstance(values, list) else list(values)
    if _is_image(_first(values)):
        return _of_values([*map(_encoded_image, values)]), True
    return _of_values(values, int_type), False


def copied(value: Any) -> Any:
    """What the value holds now, whatever is done to it later."""
    if type(value) in _UNCHANGING_TYPES:
        return value
    if _is_image(value):
        return value.copy()
    value = _plain(value)
    if isinstance(value, Mapping):
        return {name: copied(member) for name, member in value.items()}
    if isinstance(value, (list, tuple)):
        return list(value if set(map(type, value)) <= _UNCHANGING_TYPES else map(copied, value))
    return value.copy() if isinstance(value, (np.ndarray, bytearray)) else value


def _of_values(values: list[Any], int_type: str = "int64") -> Any:
    """Level by level. Given a mix of types, Arrow may take one for all, and 0.5 for 0."""
    if type(_first(values)) is str:
        with suppress(*REFUSALS):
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
    # `array` reads ints far quicker than Arrow does, and unsigned 32-bit ones the quickest.
    for code in ("I", "q") if has_ints else ():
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
    if any(
        issubclass(kind, (datetime.datetime, datetime.time, datetime.timedelta)) for kind in kinds
    ):
        return _of_times(values)
    if _is_image(_first(values)):
        raise TypeError("an image cannot lie in a list or a dict. Give it a column of its own")
    try:
        return _whole(pa.array(values))
    except OverflowError:
        if kinds == {int} and min(filter(None, values)) >= 0:
            return pa.array(values, pa.uint64())
        raise


def _of_times(values: list[Any]) -> Any:
    """By itself, Arrow reads all in the first one's zone, and drops pandas' nanoseconds."""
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


def _gaps(values: list[Any]) -> Any:
    gaps = [each is None for each in values]
    return pa.array(gaps) if any(gaps) else None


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
    if _is_array(value):
        array = _as_numpy(value)
        if np.ma.isMaskedArray(array):
            return array.tolist()
        return array if array.ndim else array[()]
    if isinstance(value, (range, Set, array_of, collections.deque, ValuesView)):
        return list(value)
    if type(value).__name__ in _PANDAS_GAPS:
        return None
    if isinstance(value, uuid.UUID):
        return str(value)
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
    options = {"format": "PNG", "compress_level": 1} if is_common else {"format": "TIFF"}
    try:
        image.save(file, **options)
    except (OSError, ValueError, AssertionError, AttributeError) as error:
        raise TypeError(
            f"this {image.mode} image cannot be saved ({error!r}). Convert it to RGB, and do that "
            "before its file is closed"
        ) from None
    return {"bytes": file.getvalue(), "path": ""}
