"""Copies a notebook's variables to a child, or back.

A function of the notebook keeps no copy of its globals. On either side it gets that side's one
namespace, and the variables that it reads are copied as variables.
"""

from __future__ import annotations

import io
import pickle
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import IO, Any

from memguard._process import transfer
from memguard._resize.fingerprint import is_a
from memguard._resize.names import globals_read

NAMESPACE = "namespace"  # the reference that stands for it

_FUNCTION_FIELDS = (
    *("__name__", "__qualname__", "__module__", "__doc__"),
    *("__defaults__", "__kwdefaults__", "__annotations__", "__dict__"),
)


class CannotCopy(Exception):
    """Its arguments are the variable's name, and why."""


class Pickler(transfer.CallPickler):
    """`references` maps the id of each object that the other side already has to its key there."""

    def __init__(
        self, file: IO[bytes], namespace: dict[str, Any], references: Mapping[int, object]
    ) -> None:
        super().__init__(file)
        self._namespace, self._references = namespace, references
        self.codes: list[types.CodeType] = []  # of the notebook's functions among what was dumped

    def persistent_id(self, value: object) -> object:
        return NAMESPACE if value is self._namespace else self._references.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        if type(value) is types.FunctionType and value.__globals__ is self._namespace:
            self.codes.append(value.__code__)
            fields = {name: getattr(value, name) for name in _FUNCTION_FIELDS}
            made_from = value.__code__, self._namespace, value.__closure__
            return _function, made_from, fields, None, None, _set_fields
        if type(value) is types.CellType:  # by itself, so that two closures still share it
            with suppress(ValueError):  # it is empty
                return _cell, (), {"cell_contents": value.cell_contents}, None, None, _set_fields
            return _cell, ()
        if isinstance(value, io.TextIOWrapper) and value not in (sys.stdout, sys.stderr):
            raise TypeError("it is or holds a file object")  # cloudpickle would copy all its text
        if is_a(value, "numpy.memmap") and value.mode in ("r+", "w+"):
            raise TypeError("a copy of a memmap would not write to its file")
        if is_a(value, "torch.Tensor") and value.is_leaf and value.grad is not None:
            return *value.__reduce_ex__(5), {"grad": value.grad}, None, None, _set_fields
        return super().reducer_override(value)

    def dump_variables(
        self, wanted: Mapping[str, frozenset[str]], is_wanted: Callable[[str], bool]
    ) -> Iterator[str]:
        """Dumps the wanted variables, and the globals that their functions read.

        `wanted` maps each name to the globals to skip for it. Yields each name that is reached,
        whether or not it is dumped.
        """
        met: set[str] = set()
        for first, skipped in wanted.items():
            pending = [first]
            while pending:
                if (name := pending.pop()) in met:
                    continue
                met.add(name)
                count = len(self.codes)
                if name in self._namespace and is_wanted(name):
                    try:
                        self.dump((name, self._namespace[name]))
                    except (MemoryError, OSError):
                        raise
                    except Exception as error:
                        raise CannotCopy(name, str(error)) from None
                yield name
                pending += [n for code in self.codes[count:] for n in globals_read(code) - skipped]


class Unpickler(pickle.Unpickler):
    def __init__(
        self, file: IO[bytes], namespace: dict[str, Any], resolve: Callable[[Any], object]
    ) -> None:
        super().__init__(file)
        self._namespace, self._resolve = namespace, resolve

    def persistent_load(self, reference: Any) -> object:
        return self._namespace if reference == NAMESPACE else self._resolve(reference)

    def load_variables(self) -> dict[str, object]:
        """Loads (name, value) pairs up to a None."""
        return dict(iter(self.load, None))


def can_copy(
    value: object, namespace: dict[str, Any], references: Mapping[int, object], most_bytes: float
) -> bool:
    try:
        Pickler(_Counter(most_bytes), namespace, references).dump(value)  # type: ignore[arg-type]
    except Exception:
        return False
    return True


class _Counter:
    def __init__(self, most_bytes: float) -> None:
        self._left_bytes = most_bytes

    def write(self, data: Any) -> None:
        self._left_bytes -= memoryview(data).nbytes
        if self._left_bytes < 0:
            raise OverflowError


def _function(code: types.CodeType, namespace: dict[str, Any], cells: Any) -> types.FunctionType:
    return types.FunctionType(code, namespace, closure=cells)


def _cell() -> types.CellType:
    return types.CellType()


def _set_fields(value: object, fields: dict[str, object]) -> None:
    for name, field in fields.items():
        setattr(value, name, field)
