"""Tells whether a value has changed, without keeping a copy of it.

A value is reduced to its *parts*, and those to theirs, until only numbers and strings are left.
Fingerprints are comparable only within one process.
"""

from __future__ import annotations

import collections
import ctypes
import functools
import itertools
import marshal
import sys
import types
import zlib
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from memguard._profile.origins import is_users
from memguard._sizes import MIB

Parts = Callable[[Any], Iterable[object]]

_TEXTS, _NUMBERS = frozenset({str, bytes}), frozenset({int, float, complex, bool})
_ROWS = frozenset({list, tuple, dict})
SCALARS = frozenset({type(None), *_NUMBERS, *_TEXTS})
CONTAINERS = (list, tuple, dict, set, frozenset, collections.deque)
_CHUNK_COUNT = 1024


def fingerprint(value: object, parts_of: Parts, *, by_identity: Container[int] = ()) -> int:
    """`by_identity` has the ids of parts that are not looked into."""
    digest, pending = 0, [iter([value] if type(value) in SCALARS else parts_of(value))]
    seen: dict[int, tuple[int, object]] = {id(value): (0, value)}  # kept alive, so no id is reused
    while pending:
        chunk: list[Any] = list(itertools.islice(pending[-1], _CHUNK_COUNT))
        if not chunk:
            pending.pop()
            continue
        kinds = list(map(type, chunk))
        if not by_identity and _ROWS.issuperset(kinds) and _hold_only_scalars(chunk):
            # There may be millions. None can be part of a cycle, so they are not added to `seen`.
            digest = hash((digest, *kinds, *map(len, chunk)))
            pending.append(_flat(chunk))
            continue
        texts = itertools.compress(chunk, map(_TEXTS.__contains__, kinds))
        # Not hashed, since -1 has the hash of -2. Later marshal versions depend on refcounts.
        numbers = marshal.dumps([*itertools.compress(chunk, map(_NUMBERS.__contains__, kinds))], 2)
        others = []
        for part in () if SCALARS.issuperset(kinds) else chunk:
            if id(part) in by_identity:
                others.append(id(part))
            elif type(part) not in SCALARS:
                if id(part) not in seen:
                    seen[id(part)] = len(seen), part
                    pending.append(iter(parts_of(part)))
                others.append(seen[id(part)][0])
        digest = hash((digest, numbers, *kinds, *texts, *others))
    return digest


def _flat(rows: list[Any]) -> Iterator[object]:
    values = [row.values() for row in rows if type(row) is dict]
    return itertools.chain(*rows, *values)


def _hold_only_scalars(rows: list[Any]) -> bool:
    return SCALARS.issuperset(map(type, _flat(rows)))


def members(container: Any) -> Iterable[object]:
    """The members of a built-in container, or of a subclass without running its methods."""
    if (kind := type(container)) in CONTAINERS:
        return itertools.chain(container, container.values()) if kind is dict else container
    bases: Any = (collections.OrderedDict, *CONTAINERS)
    base = next(each for each in bases if issubclass(kind, each))
    values = base.values(container) if issubclass(kind, dict) else ()
    return itertools.chain(base.__iter__(container), values)


def attributes(value: object) -> dict[str, object]:
    """The attributes in its `__dict__` and its slots. No property is run."""
    found: dict[str, object] = {}
    with suppress(AttributeError, TypeError):
        found.update(object.__getattribute__(value, "__dict__"))
    for name, slot in _slots(type(value)):  # type: ignore[arg-type]
        with suppress(AttributeError):
            found[name] = slot.__get__(value)
    return found


@functools.lru_cache(256)
def _slots(kind: type) -> list[tuple[str, Any]]:
    spaces = [vars(base) for base in kind.__mro__ if "__slots__" in vars(base)]
    pairs = [pair for space in spaces for pair in space.items()]
    return [pair for pair in pairs if isinstance(pair[1], types.MemberDescriptorType)]


def class_attributes(kind: type) -> dict[str, object]:
    """Its attributes, without those that Python and libraries keep there for themselves."""
    return {
        name: value
        for name, value in vars(kind).items()
        if (isinstance(value, types.FunctionType) or not name.startswith(("__", "_abc_")))
        and not isinstance(value, types.MemberDescriptorType)
    }


def is_users_class(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return kind.__module__ == "__main__" or (isinstance(file, str) and is_users(file))


def reduced(value: object) -> tuple[Any, ...]:
    """What pickle would make the value from: a function, arguments, state, items and pairs."""
    try:
        found = value.__reduce_ex__(5)
    except Exception:
        return ()
    return () if isinstance(found, str) else (*found, None, None, None)[:5]


@functools.lru_cache(1024)
def names_of(kind: type) -> tuple[str, ...]:
    """Such as "pandas.DataFrame", for the class and each of its bases."""
    return tuple(f"{str(b.__module__).partition('.')[0]}.{b.__name__}" for b in kind.__mro__)


def is_a(value: object, *class_names: str) -> bool:
    return any(name in class_names for name in names_of(type(value)))  # type: ignore[arg-type]


def rule_for(value: object, rules: Mapping[str, Parts]) -> Parts | None:
    return next((rules[name] for name in names_of(type(value)) if name in rules), None)  # type: ignore[arg-type]


def address_range(value: Any) -> tuple[int, int] | None:
    """The addresses of the elements of a NumPy array, or of a dense tensor in RAM."""
    if is_a(value, "numpy.ndarray"):
        start, size_bytes, strides = value.ctypes.data, value.itemsize, value.strides
    elif (
        value.device.type == "cpu" and str(value.layout) == "torch.strided" and not value.is_nested
    ):
        start, size_bytes = value.data_ptr(), value.element_size()
        strides = [size_bytes * each for each in value.stride()]
    else:
        return None
    reaches = [(count - 1) * stride for count, stride in zip(value.shape, strides, strict=True)]
    low, high = sum(min(each, 0) for each in reaches), sum(max(each, 0) for each in reaches)
    return (start + low, start + high + size_bytes) if start and all(value.shape) else None


def _array_parts(value: Any) -> Iterator[object]:
    numpy: Any = sys.modules["numpy"]
    yield from (*value.shape, value.dtype.str, attributes(value).get("_mask"))
    if isinstance(value, numpy.memmap) and not value.flags.writeable:
        return
    flags = ["external_loop", "buffered", "zerosize_ok", "refs_ok"]
    for chunk in numpy.nditer(value, flags, buffersize=MIB // max(value.itemsize, 1) or 1):
        yield from chunk.tolist() if value.dtype.hasobject else [zlib.crc32(chunk.tobytes())]


def _tensor_parts(value: Any) -> Iterator[object]:
    """Not through `numpy()`, after which a tensor can no longer be resized."""
    yield from (str(value.dtype), str(value.device), value.requires_grad)
    yield value.grad if value.is_leaf else None
    with suppress(RuntimeError, ValueError):  # this kind of tensor has no shape, storage or version
        yield from value.shape
        if found := address_range(value):
            yield zlib.crc32((ctypes.c_char * (found[1] - found[0])).from_address(found[0]))
        else:
            yield value._version  # torch counts the changes that are made in place


def _frame_parts(value: Any) -> Iterable[object]:
    """By column, since pandas regroups its blocks when they are only read."""
    columns = (value.iloc[:, at].array for at in range(value.shape[1]))
    return itertools.chain([value.index, value.columns, value.attrs], columns)


def _column_parts(value: Any) -> Iterable[object]:
    stores = ("_ndarray", "_pa_array", "_data", "_mask", "_sparse_values", "_left", "_right")
    found = [getattr(value, name, None) for name in (*stores, "categories")]
    return [str(value.dtype), *found]


def _arrow_parts(value: Any) -> Iterable[object]:
    buffers = [each for each in value.buffers() if each is not None and each.is_cpu]
    return [value.offset, len(value), *map(zlib.crc32, buffers)]


# Values that keep their data outside of Python's objects, and would be copied by pickle.
BULK_DATA: dict[str, Parts] = {
    "builtins.bytearray": lambda value: [zlib.crc32(value)],
    "array.array": lambda value: [zlib.crc32(value)],
    "numpy.ndarray": _array_parts,
    "numpy.generic": lambda value: [value.tobytes()],
    "torch.Tensor": _tensor_parts,
    "pandas.DataFrame": _frame_parts,
    "pandas.Series": lambda value: [value.name, value.index, value.array, value.attrs],
    "pandas.RangeIndex": lambda value: [value.name, value.start, value.stop, value.step],
    "pandas.MultiIndex": lambda value: [*value.names, *value.codes, *value.levels],
    "pandas.Index": lambda value: [value.name, value.array],
    "pandas.ExtensionArray": _column_parts,
    "pyarrow.ChunkedArray": lambda value: value.chunks,
    "pyarrow.Array": _arrow_parts,
    # These cannot change, and may be mapped files that take minutes to read.
    "pyarrow.Table": lambda value: [id(value)],
    "pyarrow.RecordBatch": lambda value: [id(value)],
}
