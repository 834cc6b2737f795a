"""datasets: a `map` that is stopped removes its temporary file, as it does on Ctrl-C.

On any error, `map` first writes out the rows that it holds, and only then removes the file. After
a trip there is no headroom for that, so the rows are dropped instead: the file was going anyway.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from memguard._guard.adapters import Adapter, wrapped_caller
from memguard._guard.headroom import pending_trip


class DatasetsMap(Adapter):
    def install(self, library: Any) -> None:
        if hasattr(library, "arrow_writer"):  # many projects have a datasets.py of their own
            self.wrap(library.arrow_writer.ArrowWriter, "finalize", _finalize)


def _finalize(original: Callable[..., Any], writer: Any, *arguments: Any, **options: Any) -> Any:
    caller, trace = wrapped_caller(), sys.exc_info()[2]
    is_maps_clean_up = trace and trace.tb_frame is caller and caller.f_code.co_name == "_map_single"
    if is_maps_clean_up and pending_trip():
        writer.current_examples, writer.current_rows = [], []
        if writer.pa_writer is None:  # with nothing written, the original would raise
            return writer.stream.close()
    return original(writer, *arguments, **options)
