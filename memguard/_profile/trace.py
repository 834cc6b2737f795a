"""`trace=True`: a memray capture that lasts as long as one guard."""

from __future__ import annotations

import os
import tempfile
import warnings
from collections.abc import Iterable

from memguard._errors import MemguardWarning
from memguard._profile import report
from memguard._profile.attribution import Attribution, Line, TracingUnavailable, top_lines

_MOST_LINES = 10
_LEAST_SHARE = 0.01
_MISSED_BELOW_SHARE = 0.75


class Trace:
    def __init__(self) -> None:
        self.pid = os.getpid()  # a fork must leave the capture alone
        self._folder = tempfile.TemporaryDirectory(prefix="memguard-")
        self._path = os.path.join(self._folder.name, "capture.bin")
        self._attribution = Attribution(self._path)

    @classmethod
    def start(cls) -> Trace | None:
        """None, with a warning, where memray cannot run. The guard works without it."""
        trace = cls()
        try:
            trace._attribution.start()
        except TracingUnavailable as error:
            trace._folder.cleanup()
            warnings.warn(f"trace=True is off: {error}", MemguardWarning, stacklevel=4)
            return None
        return trace

    def finish(self) -> list[Line]:
        self._attribution.stop()
        with self._folder:
            lines = top_lines(self._path) if os.path.exists(self._path) else []
        least_bytes = _LEAST_SHARE * sum(line.bytes for line in lines)
        return [line for line in lines[:_MOST_LINES] if line.bytes >= least_bytes]


def with_the_untraced(traced: list[Line], logged: Iterable[report.Line]) -> list[Line]:
    """Uses the guard's figure for a line on which it saw much more growth than memray did.

    memray cannot see an allocator use pages that it had mapped earlier, as Arrow's does.
    """
    lines = {(line.file, line.number): line for line in traced}
    for file, number, text, size_bytes, *_ in logged:
        seen = lines.get((file, number))
        if seen is None or seen.bytes < _MISSED_BELOW_SHARE * size_bytes:
            lines[file, number] = Line(file, number, text, size_bytes)
    return sorted(lines.values(), key=lambda line: -line.bytes)[:_MOST_LINES]
