"""Sends values between processes through a file, so that they are never in memory twice."""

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
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import cloudpickle

from memguard._errors import ChildFailed, InputError, RecordFailed, error_chain
from memguard._process import exceptions, tracebacks

_TEXT_CHUNK_CHARS = 1 << 20
_RAISED_ON_PURPOSE = (MemoryError, OSError, ImportError, InputError, ChildFailed, RecordFailed)

# A class that was sent as a copy comes back as a key. Left to itself, cloudpickle would replace
# the methods of the caller's class with copies that no longer see the caller's globals.
_sent_classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
_received_keys: dict[int, tuple[type, int]] = {}  # by the copy's id

# In a child, the globals of all functions from the caller's `__main__`, however many calls or files
# they came in. So each sees what another has set, as it would in the caller.
main_globals: dict[str, Any] = {"__name__": "__main__"}


class _ChainedError(NamedTuple):
    """An error, or one of those that led to it."""

    copies: list[bytes]  # pickles, the most exact first: only the receiver knows what it can load
    frames: list[tracebacks.Frame]
    has_cause: bool  # the next link is its `__cause__`, and not only its `__context__`


class ChildTraceback(Exception):
    """The traceback that an error had in the child. It is that error's `__cause__`."""

    links: Sequence[_ChainedError] = ()


class Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, BaseException) and exceptions.is_pickled_by_its_arguments(value):
            return exceptions.reduced(value)
        if type(value) is functools._lru_cache_wrapper and value.__module__ == "__main__":
            return _cached, (value.__wrapped__, value.cache_parameters())  # not by its name
        if isinstance(value, type):
            _import_module_of(value)
        if isinstance(value, types.CodeType):  # cloudpickle may drop its file name
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, types.ModuleType) and (home := _import_path_of(value)):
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
        reduced = super().reducer_override(value)
        if (
            isinstance(value, type)
            and reduced is not NotImplemented
            and vars(value).get("__slots__")
        ):
            # cloudpickle sets them after it has made the class, when they no longer have effect.
            for members in (each for each in reduced[1][3:4] if isinstance(each, dict)):
                members["__slots__"] = vars(value)["__slots__"]
        return reduced


class SharingPickler(Pickler):
    """The functions of `__main__` get `main_globals` for their globals when they are loaded."""

    def is_main(self, namespace: dict[str, Any]) -> bool:
        return namespace is main_globals or namespace is vars(sys.modules["__main__"])

    def reducer_override(self, value: object) -> Any:
        if type(value) is types.FunctionType and self.is_main(value.__globals__):
            self.globals_ref.setdefault(id(value.__globals__), _MainGlobals(value.__globals__))
        return super().reducer_override(value)


class _MainGlobals:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self._origin = {
            key: namespace[key] for key in ("__package__", "__file__") if key in namespace
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return _main_globals_with, (self._origin,)


def _main_globals_with(origin: dict[str, Any]) -> dict[str, Any]:
    main_globals.update(origin)
    return main_globals


class CallPickler(SharingPickler):
    def __init__(self, file: Any) -> None:
        super().__init__(file, protocol=5)
        self.copied_classes: dict[int, type] = {}

    def reducer_override(self, value: object) -> Any:
        if any(kind.__name__ == "_ConnectionBase" for kind in type(value).__mro__):
            raise TypeError("a multiprocessing connection is only the number of a descriptor")
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented:
            self.copied_classes[id(value)] = _sent_classes[id(value)] = value
        return reduced


class _ReplyPickler(Pickler):
    def reducer_override(self, value: object) -> Any:
        if id(value) in _received_keys:
            return _sent_class, (_received_keys[id(value)][1],)
        return super().reducer_override(value)


def _sent_class(key: int) -> type:
    return _sent_classes[key]


def _cached(function: Any, options: dict[str, Any]) -> Any:
    return functools.lru_cache(**options)(function)


def _import_module_of(kind: type) -> None:
    """cloudpickle copies a class whose module is not loaded, which breaks a native class."""
    name = str(getattr(kind, "__module__", ""))
    if name not in sys.modules and name.partition(".")[0] in sys.modules:
        with suppress(ImportError):
            importlib.import_module(name)


def _import_path_of(module: types.ModuleType) -> str | None:
    """The import path of a native submodule, such as tokenizers.trainers, whose name is not one.

    cloudpickle would otherwise copy the module, which breaks its classes.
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
        pickler = CallPickler(file)
        pickler.dump(call)
        pickler.dump(dict(pickler.copied_classes))


def receive_call(path: str) -> Any:
    with open(path, "rb") as file:
        unpickler = pickle.Unpickler(file)
        call = unpickler.load()
        register_received_classes(unpickler.load())
    return call


def register_received_classes(copied_classes: dict[int, type]) -> None:
    _received_keys.update({id(copy): (copy, key) for key, copy in copied_classes.items()})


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
    reply(packed_error(error), path)


def receive_error(path: str) -> BaseException:
    return unpacked_error(receive(path))


def packed_error(error: BaseException) -> tuple[list[_ChainedError], str]:
    """With its causes and their frames, which pickle would drop."""
    links, seen = [], set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        shown = tracebacks.without_ours(link.__traceback__, is_expected=_is_expected(error))
        BaseException.with_traceback(link, tracebacks.joined(shown))
        frames = [tracebacks.described(each) for each in shown]
        links.append(_ChainedError(_copies_of(link), frames, link.__cause__ is not None))
        link = link.__cause__ if link.__suppress_context__ else link.__context__
    return links, "".join(traceback.format_exception(error)).rstrip()


def _copies_of(error: BaseException) -> list[bytes]:
    copies = []
    for copy in (error, _PartialCopy(error), exceptions.substitute(error)):
        with suppress(Exception):
            file = io.BytesIO()
            _ReplyPickler(file, protocol=5).dump(copy)
            copies.append(file.getvalue())
    return copies


class _PartialCopy:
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


def unpacked_error(packed: tuple[list[_ChainedError], str]) -> BaseException:
    links, text = packed
    cause = ChildTraceback(f"\n{text}")
    cause.links = links
    error = _first_that_loads(links[0].copies) or RuntimeError(text.rpartition("\n")[2])
    BaseException.__setattr__(error, "__cause__", cause)  # it may be frozen
    return error


def _first_that_loads(copies: list[bytes]) -> BaseException | None:
    for copy in copies:
        with suppress(Exception):
            if isinstance(loaded := pickle.loads(copy), BaseException):
                return loaded
    return None


def _is_expected(error: BaseException) -> bool:
    """Whether memguard raises this error on purpose, or only passes it on."""
    is_passed_on = isinstance(error.__cause__, ChildTraceback) or not isinstance(error, Exception)
    return is_passed_on or isinstance(error, _RAISED_ON_PURPOSE)


def hide_our_frames(error: BaseException, *, inlines_child: bool) -> None:
    """Take memguard's frames out of the tracebacks of an error and its causes.

    `inlines_child` puts a child's frames and causes in place of the `ChildTraceback`, as if the
    error had been raised in this process. IPython draws those, where it only quotes a text.
    """
    is_expected = _is_expected(error)
    for each in list(error_chain(error)):
        kept = tracebacks.without_ours(each.__traceback__, is_expected=is_expected)
        links = getattr(each.__cause__, "links", ()) if inlines_child else ()
        if isinstance(each.__cause__, ChildTraceback) and links:
            _inline(each, kept, links)
        else:
            BaseException.with_traceback(each, tracebacks.joined(kept))


def _inline(
    error: BaseException, outer: list[types.TracebackType], links: Sequence[_ChainedError]
) -> None:
    link, *earlier = links
    frames = [*outer, *map(tracebacks.rebuilt, link.frames)]
    BaseException.with_traceback(error, tracebacks.joined(frames))
    origin = _first_that_loads(earlier[0].copies) if earlier else None
    BaseException.__setattr__(error, "__cause__", origin if link.has_cause else None)
    BaseException.__setattr__(error, "__context__", origin)
    BaseException.__setattr__(error, "__suppress_context__", link.has_cause)
    if origin is not None:
        _inline(origin, [], earlier)
