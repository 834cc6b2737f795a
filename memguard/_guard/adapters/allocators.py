"""Libraries whose allocation calls the C core puts behind the gate."""

from __future__ import annotations

import functools
import itertools
import os
import sys
from contextlib import suppress
from typing import Any

from memguard._guard.adapters import Adapter, LibraryChanged, minor_version
from memguard._guard.callers import RESERVED_BYTES, learn_reservation
from memguard._guard.core import core

_NUMPY_VERSIONS = ((1, 22), (3, 0))  # from the first with handlers, up to the next ABI


class Hooked(Adapter):
    """Keeps one of the C core's hooks in."""

    hook_name: str

    def install(self, library: Any) -> None:
        if not core.hook(self.hook_name, True):
            raise LibraryChanged("its allocation calls were not found")

    def renew(self) -> None:
        core.hook(self.hook_name, True)

    def remove(self) -> None:
        core.hook(self.hook_name, False)
        super().remove()


class Torch(Hooked):
    hook_name = "torch"

    def install(self, library: Any) -> None:
        super().install(library)
        _learn_tensor_makers(library)


class NumPy(Hooked):
    hook_name = "numpy"

    def install(self, library: Any) -> None:
        version = minor_version(library)
        if not _NUMPY_VERSIONS[0] <= version < _NUMPY_VERSIONS[1]:
            raise LibraryChanged(f"version {library.__version__}")
        package = "numpy._core" if version >= (2, 0) else "numpy.core"
        if not core.hook("numpy", True, sys.modules[f"{package}._multiarray_umath"]._ARRAY_API):
            raise LibraryChanged("its data handler has another layout")
        if not _learn_array_makers(library):
            raise LibraryChanged("its arrays do not come from its data handler")


@functools.cache
def _learn_tensor_makers(torch: Any) -> None:
    learn = functools.partial(learn_reservation, is_users_only=True)
    shape, options = (RESERVED_BYTES,), {"dtype": torch.uint8, "device": "cpu"}
    dense, single = torch.empty(shape, **options), torch.empty(1, **options)
    learn(torch.empty, shape, **options)
    learn(torch.empty_strided, shape, (1,), **options)
    learn(torch.empty_like, dense)
    learn(torch.empty_like, single.expand(shape))
    learn(torch.empty_like, dense, memory_format=torch.contiguous_format)
    learn(dense.new_empty, shape)
    learn(dense.new_empty_strided, shape, (1,))
    learn(dense.new, *shape)
    learn(single.resize_, shape)
    learn(torch.ByteTensor, *shape)
    with suppress(AttributeError):  # before torch 2.1
        learn(torch.UntypedStorage, *shape)
        learn(torch.empty_permuted, shape, (0,), **options)
    with suppress(RuntimeError):  # if the default type of tensor is a GPU's
        learn(torch.Tensor, *shape, device="cpu")


@functools.cache
def _learn_array_makers(numpy: Any) -> bool:
    learn_reservation(numpy.zeros, RESERVED_BYTES, "u1")
    learn_reservation(numpy.loadtxt, ["0"], "u1", max_rows=RESERVED_BYTES)
    learn_reservation(numpy.fromfile, os.devnull, "u1", count=RESERVED_BYTES)
    for make, dtype in itertools.product((numpy.empty, numpy.ndarray), ("u1", "U1")):
        learn_reservation(make, RESERVED_BYTES, dtype, is_users_only=True)
    learn_reservation(numpy.empty_like, numpy.empty(RESERVED_BYTES, "u1"), is_users_only=True)
    return all(core.learn_array_maker(make, 1000) for make in (numpy.empty, numpy.zeros))
