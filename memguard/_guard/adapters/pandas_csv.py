"""pandas' CSV parser: its buffers go through the gate, and a trip ends a read on several threads.

From pandas 3.1, threads of its own parse the chunks of a large file, and the gate refuses only the
block's thread. If one chunk fails, pandas drops the rest and starts again on the calling thread,
where the interrupt is waiting.

pandas' `apply` and `map` also get a place to stop, between two calls of a native function.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from memguard._guard.adapters import wrapped_caller
from memguard._guard.adapters.allocators import Hooked
from memguard._guard.children import ownership
from memguard._guard.core import core
from memguard._guard.scope import open_scopes
from memguard._profile import frames

_READERS = "pandas.io.parsers.readers"


class PandasCsv(Hooked):
    hook_name = "pandas"

    def install(self, library: Any) -> None:
        super().install(library)
        for name in ("map_infer", "map_infer_mask"):
            self.wrap(library._libs.lib, name, _map)
        readers = sys.modules[_READERS]
        if hasattr(readers, "_read_csv_parallel"):
            self.wrap(readers.CParserWrapper, "read", _read)


def _map(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    match arguments:
        case (values, function, *rest) if not isinstance(function, (FunctionType, MethodType)):
            arguments = (values, functools.partial(core.call_after, _safe_point, function), *rest)
    return original(*arguments, **options)


def _safe_point() -> None:
    """Here Python lets the poller run, and an interrupt can be raised."""


def _read(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    caller = wrapped_caller()
    if (frames.module_of(caller), caller.f_code.co_name) == (_READERS, "_worker"):
        served = ownership.served_here()
        if any(scope.stop and scope.serial in served for scope in list(open_scopes)):
            raise MemoryError
    return original(*arguments, **options)
