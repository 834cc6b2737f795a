"""Finds what an isolated cell changed in the objects that it was given, and repeats that on the
originals.

The kernel lists every mutable object within the cell's input variables. The list is pickled along
with them, so an index in it pairs each copy with its original. An edit is made in place, so every
other name for that object sees it, as after a plain cell.
"""

from __future__ import annotations

import collections
import functools
import itertools
import operator
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from memguard._resize import fingerprint
from memguard._resize.fingerprint import BULK_DATA, CONTAINERS, SCALARS, is_a, members, rule_for

Edit = tuple[int, Callable[[Any, Any], None], Any]  # an object's index, a setter, and the new state

_IMMUTABLE = (tuple, frozenset, types.MethodType, types.ModuleType, types.BuiltinFunctionType)
_BUFFERS = ("builtins.bytearray", "array.array")
_DEFAULTS = ("__defaults__", "__kwdefaults__")


class CannotRepeat(Exception):
    """Its arguments are the object's index in the list, and the reason."""


def mutable_objects(value: object, seen: dict[int, object]) -> list[object]:
    """The mutable objects within a value whose ids are not in `seen`. They are added to `seen`."""
    found, pending = [], [value]
    while pending:
        if id(each := pending.pop()) in seen or type(each) in SCALARS:
            continue
        seen[id(each)] = each
        if type(each) in (dict, list):  # the same as below, and quick for millions of rows
            pending += [part for part in members(each) if type(part) not in SCALARS]
            found.append(each)
            continue
        is_bulk = rule_for(each, BULK_DATA)
        parts = () if is_bulk else list(_parts(each))
        pending += [part for part in parts if type(part) not in SCALARS]
        classes = each.__bases__ if isinstance(each, type) else [type(each)]
        pending += [kind for kind in classes if kind.__module__ == "__main__"]
        if (is_bulk or parts or _is_plain(each)) and not isinstance(each, _IMMUTABLE):
            found.append(each)
    return found


def drop_temporaries(objects: list[object]) -> None:
    """Drops the objects that were made only for pickling. Each precedes its own parts."""
    lone = [object()]
    lone_count = sys.getrefcount(lone[0])
    for at in range(len(objects)):
        if sys.getrefcount(objects[at]) == lone_count:
            objects[at] = None


class Snapshot:
    """The state of the child's copies before the cell runs."""

    def __init__(self, objects: Sequence[object]) -> None:
        self._objects = objects
        self.indexes = {id(each): at for at, each in enumerate(objects) if each is not None}
        self._before = list(map(self._state, objects))

    def edits(self) -> Iterator[Edit]:
        for at, (value, before) in enumerate(zip(self._objects, self._before, strict=True)):
            after = self._state(value)
            if _is_plain(value):
                if len(after) != len(before) or not all(map(operator.is_, after, before)):
                    yield at, _refill, after
            elif after[1:] != before[1:]:
                raise CannotRepeat(at, "in a way that cannot be copied back from the child")
            elif after != before:
                yield at, *_edit_of(value)

    def _state(self, value: Any) -> tuple[object, ...]:
        """A plain object's members. Otherwise two fingerprints: of the whole, and of the part that
        cannot be edited in place."""
        if _is_plain(value):
            return _contents(value)
        if value is None:
            return ()
        digest = functools.partial(
            fingerprint.fingerprint, parts_of=_parts, by_identity=self.indexes
        )
        if is_a(value, "numpy.ndarray"):
            return digest(value), value.shape, value.dtype
        is_replaced_whole = is_a(
            value, "torch.Tensor", "pandas.NDFrame", "pyarrow.Table", *_BUFFERS
        )
        return digest(value), is_replaced_whole or digest(fingerprint.reduced(value)[:2])


def check_views(objects: Sequence[Any], edits: Iterable[Edit]) -> None:
    """Two views of one array are separate copies in the child, so a change to one is an error."""
    changed = {at for at, how, _ in edits if how in (_set_array, _set_tensor)}
    arrays = (
        (fingerprint.address_range(each), at)
        for at, each in enumerate(objects if changed else ())
        if is_a(each, "numpy.ndarray", "torch.Tensor")
    )
    # the end address and index of each array that is still open
    reaching: list[tuple[int, int]] = []
    for (start, end), at in sorted((found, at) for found, at in arrays if found):
        reaching = [each for each in reaching if each[0] > start]
        for _, other in reaching:
            pair = objects[at], objects[other]
            if changed & {at, other} and _share_memory(*pair):
                why = "and also uses another view of the same memory, which a child cannot share"
                raise CannotRepeat(at if at in changed else other, why)
        reaching.append((end, at))


def _share_memory(first: Any, second: Any) -> bool:
    """Their address ranges overlap, but so do those of two columns."""
    are_arrays = is_a(first, "numpy.ndarray") and is_a(second, "numpy.ndarray")
    return not are_arrays or bool(sys.modules["numpy"].shares_memory(first, second))


def _is_plain(value: object) -> bool:
    """Whether it is no more than its members and attributes."""
    if type(value) in CONTAINERS:
        return True
    if isinstance(value, (type, types.FunctionType)):
        return value.__module__ == "__main__"
    return _has_plain_instances(type(value))  # type: ignore[arg-type]


@functools.lru_cache(1024)
def _has_plain_instances(kind: type) -> bool:
    if issubclass(kind, CONTAINERS) or kind in (types.CellType, types.SimpleNamespace):
        return True
    hooks = ("__reduce__", "__reduce_ex__", "__getstate__", "__getnewargs__", "__getnewargs_ex__")
    is_usual = all(getattr(kind, name, None) is getattr(object, name, None) for name in hooks)
    is_python = all("__dict__" in dir(b) or "__slots__" in vars(b) for b in kind.__mro__[:-1])
    return is_usual and is_python and kind is not object and not issubclass(kind, types.ModuleType)


def _parts(value: Any) -> Iterable[object]:
    if _is_plain(value):
        return _contents(value)
    if rule := rule_for(value, BULK_DATA):
        return rule(value)
    if isinstance(value, (staticmethod, classmethod, functools._lru_cache_wrapper)):
        return [value.__wrapped__]
    if isinstance(value, (type, types.FunctionType, types.ModuleType)):
        return ()
    _, arguments, state, items, pairs = fingerprint.reduced(value) or (None, (), None, None, None)
    state = members(state) if type(state) is dict else [state] * (state is not None)
    return itertools.chain(arguments, state, items or (), *pairs or ())


class _Attributes:
    """Separates the members from the attributes in `_contents`."""


def _contents(value: Any) -> tuple[object, ...]:
    """The members, and then the attributes' names and values."""
    if type(value) in CONTAINERS:
        return tuple(members(value))
    found = _attributes(value)
    own = members(value) if isinstance(value, CONTAINERS) else ()
    cells = value.__closure__ or () if isinstance(value, types.FunctionType) else ()
    return (*own, *cells, _Attributes, *members(found))


def _attributes(value: Any) -> dict[str, object]:
    if isinstance(value, type):
        return fingerprint.class_attributes(value)
    found = fingerprint.attributes(value)
    if isinstance(value, types.FunctionType):
        found.update({name: getattr(value, name) for name in _DEFAULTS})
    with suppress(ValueError):  # it is empty
        found.update(
            {"cell_contents": value.cell_contents} if type(value) is types.CellType else {}
        )
    return found


def _refill(value: Any, contents: tuple[Any, ...]) -> None:
    end = next((at for at, each in enumerate(contents) if each is _Attributes), len(contents))
    own, named = contents[:end], _paired(contents[end + 1 :])
    bases: Any = (collections.OrderedDict, dict, list, set, collections.deque)
    if base := next((each for each in bases if isinstance(value, each)), None):
        base.clear(value)
        if issubclass(base, dict):
            for key, member in _paired(own).items():
                base.__setitem__(value, key, member)
        else:
            (base.update if base is set else base.extend)(value, own)
    old, owner = _attributes(value), type if isinstance(value, type) else object
    for name in old.keys() - named.keys():
        owner.__delattr__(value, name)
    for name in (name for name in named if name not in old or named[name] is not old[name]):
        if hasattr(getattr(type(value), name, None), "fget"):  # a property of that name
            vars(value)[name] = named[name]
        else:
            owner.__setattr__(value, name, named[name])


def _paired(keys_then_values: Sequence[Any]) -> dict[Any, Any]:
    half = len(keys_then_values) // 2
    return dict(zip(keys_then_values[:half], keys_then_values[half:], strict=True))


def _edit_of(value: Any) -> tuple[Callable[[Any, Any], None], Any]:
    if is_a(value, "numpy.ndarray"):
        return _set_array, value.view()
    if is_a(value, "torch.Tensor"):
        return _set_tensor, (value.detach(), value.requires_grad, value.grad)
    if is_a(value, *_BUFFERS):
        return _set_slice, value[:]
    state = fingerprint.reduced(value)[2]
    return _set_state, dict(state) if type(state) is dict else state


def _set_array(array: Any, new: Any) -> None:
    array[...] = new


def _set_slice(sequence: Any, new: Any) -> None:
    sequence[:] = new


def _set_tensor(tensor: Any, new: tuple[Any, bool, Any]) -> None:
    data, requires_grad, grad = new
    if (tensor.shape, tensor.dtype, tensor.device) == (data.shape, data.dtype, data.device):
        tensor.detach().copy_(data)
    else:
        tensor.data = data
    if tensor.is_leaf:
        tensor.requires_grad, tensor.grad = requires_grad, grad


def _set_state(value: Any, state: Any) -> None:
    """As pickle would, on an object that has just been made."""
    if type(state) is dict and type(old := fingerprint.reduced(value)[2]) is dict:
        for name in old.keys() - state.keys():
            getattr(value, "__dict__", {}).pop(name, None)
    if hasattr(value, "__setstate__"):
        value.__setstate__(state)
    else:
        own, slots = state if isinstance(state, tuple) else (state, {})
        for name, member in {**(own or {}), **slots}.items():
            object.__setattr__(value, name, member)
