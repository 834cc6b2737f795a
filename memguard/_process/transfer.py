"""Carries values between processes through a file, so that they are never in memory twice."""

from __future__ import annotations

import functools
import importlib
import io
import marshal
import pickle
import pkgutil
import sys
import traceback
import types
import weakref
from contextlib import suppress
from typing import Any

import cloudpickle

from memguard._process import exceptions

_TEXT_CHUNK_CHARS = 1 << 20

# A class that was sent as a copy comes back as a key. Left to itself, cloudpickle would replace
# the methods of the caller's class with copies that no longer see the caller's globals.
_lent_classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
_borrowed_keys: dict[int, tuple[type, int]] = {}  # by the copy's id


class ChildTraceback(Exception):
    """The traceback that an error had in the child. It is that error's `__cause__`."""


class Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, BaseException) and exceptions.is_pickled_by_its_arguments(value):
            return exceptions.reduced(value)
        if type(value) is functools._lru_cache_wrapper and value.__module__ == "__main__":
            return _cached, (value.__wrapped__, value.cache_parameters())  # not by its name
        if isinstance(value, type):
            _import_home(value)
        if isinstance(value, types.CodeType):  # cloudpickle may drop its file name
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, types.ModuleType) and (home := _home_of(value)):
            return pkgutil.resolve_name, (home,)
        torch: Any = sys.modules.get("torch")
        tensor: Any = value
        # torch copies a tensor to pickle it, and NumPy does not.
        if torch and type(value) is torch.Tensor and tensor.layout == torch.strided:
            is_whole = tensor._base is None and tensor.is_contiguous() and not vars(tensor)
            if is_whole and tensor.numel() * tensor.element_size() > _TEXT_CHUNK_CHARS:
                try:
                    return torch.from_numpy, (tensor.numpy(),)
                except (TypeError, RuntimeError):  # a type, device or gradient that NumPy lacks
                    pass
        return super().reducer_override(value)


class _CallPickler(Pickler):
    def __init__(self, file: Any) -> None:
        super().__init__(file, protocol=5)
        self.copied_classes: dict[int, type] = {}

    def reducer_override(self, value: object) -> Any:
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented:
            self.copied_classes[id(value)] = _lent_classes[id(value)] = value
        return reduced


class _ReplyPickler(Pickler):
    def reducer_override(self, value: object) -> Any:
        if id(value) in _borrowed_keys:
            return _lent_class, (_borrowed_keys[id(value)][1],)
        return super().reducer_override(value)


def _lent_class(key: int) -> type:
    return _lent_classes[key]


def _cached(function: Any, options: dict[str, Any]) -> Any:
    return functools.lru_cache(**options)(function)


def _import_home(kind: type) -> None:
    """cloudpickle copies a class whose module is not loaded, which a native one cannot survive."""
    name = str(getattr(kind, "__module__", ""))
    if name not in sys.modules and name.partition(".")[0] in sys.modules:
        with suppress(ImportError):
            importlib.import_module(name)


def _home_of(module: types.ModuleType) -> str | None:
    """Where a native submodule, such as tokenizers.trainers, can be had despite its own name.

    cloudpickle would copy it, which its classes do not survive.
    """
    if sys.modules.get(module.__name__) is module:
        return None
    leaf = module.__name__.rpartition(".")[2]
    for name, other in list(sys.modules.items()):
        if other is module:
            return f"{name}:"
        members = getattr(other, "__dict__", {})
        if name != "__main__" and members.get("__package__") and members.get(leaf) is module:
            return f"{name}:{leaf}"
    return None


def send(call: object, path: str) -> None:
    with open(path, "wb") as file:
        pickler = _CallPickler(file)
        pickler.dump((call, _Later(pickler.copied_classes)))


class _Later:
    """Pickles a dict as it is once all before it has been pickled."""

    def __init__(self, entries: dict[int, type]) -> None:
        self._entries = entries

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self._entries),)


def receive_call(path: str) -> Any:
    with open(path, "rb") as file:
        call, classes = pickle.load(file)
    _borrowed_keys.update({id(copy): (copy, key) for key, copy in classes.items()})
    return call


def reply(value: object, path: str) -> None:
    """One long text goes in pieces, since pickle would decode it from a second copy."""
    starts = range(0, len(value), _TEXT_CHUNK_CHARS) if type(value) is str else range(0)
    with open(path, "wb") as file:
        pickle.dump(len(starts), file)
        for start in starts:
            pickle.dump(str(value)[start : start + _TEXT_CHUNK_CHARS], file)
        if not starts:
            _ReplyPickler(file, protocol=5).dump(value)


def receive(path: str) -> Any:
    with open(path, "rb") as file:
        piece_count, text = pickle.load(file), ""
        for _ in range(piece_count):
            text += pickle.load(file)  # CPython extends it in place
        return text if piece_count else pickle.load(file)


def send_error(error: BaseException, path: str) -> None:
    """Several copies, the most faithful first, since only the receiver knows what it can load."""
    trace = error.__traceback__ and error.__traceback__.tb_next  # without our own frame
    text = "".join(traceback.format_exception(type(error), error, trace)).rstrip()
    copies = []
    for copy in (error, _Salvaged(error), exceptions.lookalike(error)):
        with suppress(Exception):
            file = io.BytesIO()
            _ReplyPickler(file, protocol=5).dump(copy)
            copies.append(file.getvalue())
    reply((copies, text), path)


class _Salvaged:
    """Pickles as the error, with text in place of each part that cannot be copied."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> Any:
        return exceptions.reduced(self._error, _copyable)


def _copyable(part: object) -> object:
    try:
        file = io.BytesIO()
        Pickler(file, protocol=5).dump(part)
        pickle.loads(file.getvalue())
    except Exception:
        return repr(part)
    return part


def receive_error(path: str) -> BaseException:
    copies, text = receive(path)
    error: BaseException = RuntimeError(text.rpartition("\n")[2])
    for copy in copies:
        with suppress(Exception):
            if isinstance(loaded := pickle.loads(copy), BaseException):
                error = loaded
                break
    BaseException.__setattr__(error, "__cause__", ChildTraceback(f"\n{text}"))  # it may be frozen
    return error
