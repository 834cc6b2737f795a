"""pandas' CSV parser: its buffers go through the gate, and a trip ends a read on several threads.

From pandas 3.1, threads of its own parse the chunks of a large file, and the gate refuses only the
block's thread. If one chunk fails, pandas drops the rest and starts again on the calling thread,
where the trip is waiting.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from memguard._guard.adapters import wrapped_caller
from memguard._guard.adapters.allocators import Hooked
from memguard._guard.children import births
from memguard._guard.scope import open_scopes
from memguard._profile import frames

_READERS = "pandas.io.parsers.readers"


class PandasCsv(Hooked):
    hook_name = "pandas"

    def install(self, library: Any) -> None:
        super().install(library)
        readers = sys.modules[_READERS]
        if hasattr(readers, "_read_csv_parallel"):
            self.wrap(readers.CParserWrapper, "read", _read)


def _read(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    caller = wrapped_caller()
    if (frames.module_of(caller), caller.f_code.co_name) == (_READERS, "_worker"):
        served = births.served_here()
        if any(scope.stop and scope.serial in served for scope in list(open_scopes)):
            raise MemoryError
    return original(*arguments, **options)
