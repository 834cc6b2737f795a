"""Which of the user's lines hold the memory, from one more trial under memray."""

from __future__ import annotations

import logging
import os
from contextlib import suppress

from memguard._forecast.builds import FunctionBuild
from memguard._forecast.result import HeldBy
from memguard._forecast.series import Series
from memguard._profile import attribution

_log = logging.getLogger("memguard")

_MOST_LINES, _LEAST_LINE_SHARE = 3, 0.05


def traced_lines(series: Series, flame_graph: str | None) -> tuple[tuple[HeldBy, ...], str | None]:
    """The largest lines, and the flame graph's path if one was written."""
    try:
        capture = _capture(series, is_asked_for=bool(flame_graph))
        lines = attribution.top_lines(capture)
        if flame_graph:
            attribution.write_flame_graph(capture, flame_graph)
    except (attribution.TracingUnavailable, OSError) as error:
        _log.log(
            logging.WARNING if flame_graph else logging.DEBUG, "memguard: no trace: %s.", error
        )
        return (), None
    if isinstance(series.runner.build, FunctionBuild):  # that line only starts the worker
        lines = [line for line in lines if (line.file, line.number) != ("<string>", 1)]
    total_bytes = max(sum(line.bytes for line in lines), 1)
    held = [HeldBy(line.file, line.number, line.text, line.bytes / total_bytes) for line in lines]
    return tuple(
        each for each in held[:_MOST_LINES] if each.share >= _LEAST_LINE_SHARE
    ), flame_graph


def _capture(series: Series, *, is_asked_for: bool) -> str:
    top = series.finished[-1]
    count = top.drawn.record_count // (4 if top.data_seconds > 1 else 1) or 1
    if "end" not in top.notes:
        raise attribution.TracingUnavailable("the build runs no Python")
    if not is_asked_for and series.seconds_for(count) > series.clock.left_if_needed_s:
        raise attribution.TracingUnavailable("there is no time left")
    capture = os.path.join(series.runner.captures, "capture.bin")
    with suppress(FileNotFoundError):  # an earlier table's, which memray would not replace
        os.unlink(capture)
    event = next((name for name in ("open", "start") if name in top.notes), "launch")
    run = series.extra(count, "Tracing allocations", trace=(event, capture))
    if not run.has_finished or not os.path.exists(capture):
        raise attribution.TracingUnavailable("memray did not run in the build")
    return capture
