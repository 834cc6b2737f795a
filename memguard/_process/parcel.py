"""Carries values between processes through a file, so that they are never in memory twice."""

from __future__ import annotations

import marshal
import pickle
import pkgutil
import sys
import traceback
import types
from typing import Any

import cloudpickle

_TEXT_CHUNK_CHARS = 1 << 20


class ChildTraceback(Exception):
    """The traceback that an error had in the child. It is that error's `__cause__`."""


class _Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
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


def send(value: object, path: str) -> None:
    """One long text goes in pieces, since pickle would decode it from a second copy."""
    starts = range(0, len(value), _TEXT_CHUNK_CHARS) if type(value) is str else range(0)
    with open(path, "wb") as file:
        pickle.dump(len(starts), file)
        for start in starts:
            pickle.dump(str(value)[start : start + _TEXT_CHUNK_CHARS], file)
        if not starts:
            _Pickler(file, protocol=5).dump(value)


def receive(path: str) -> Any:
    with open(path, "rb") as file:
        piece_count, text = pickle.load(file), ""
        for _ in range(piece_count):
            text += pickle.load(file)  # CPython extends it in place
        return text if piece_count else pickle.load(file)


def send_error(error: BaseException, path: str) -> None:
    trace = error.__traceback__ and error.__traceback__.tb_next  # without our own frame
    text = "".join(traceback.format_exception(type(error), error, trace)).rstrip()
    try:
        cloudpickle.loads(cloudpickle.dumps(error))
    except Exception:
        # Keep the name, by which a lack of memory is told from other errors.
        base = MemoryError if isinstance(error, MemoryError) else RuntimeError
        error = type(type(error).__name__, (base,), {})(str(error))
    send((error, text), path)


def receive_error(path: str) -> BaseException:
    error, text = receive(path)
    error.__cause__ = ChildTraceback(f"\n{text}")
    assert isinstance(error, BaseException)
    return error
