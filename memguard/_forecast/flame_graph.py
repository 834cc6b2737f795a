"""memray's flame graph of one more trial."""

from __future__ import annotations

import logging
import os
from contextlib import suppress

from memguard._forecast.series import Series
from memguard._profile import attribution

_log = logging.getLogger("memguard")


def write_flame_graph(series: Series, path: str) -> str | None:
    """Returns the path, if it was written."""
    try:
        attribution.write_flame_graph(_capture(series), path)
    except (attribution.TracingUnavailable, OSError) as error:
        _log.warning("memguard: no trace: %s.", error)
        return None
    return path


def _capture(series: Series) -> str:
    largest = series.finished[-1]
    count = largest.sample.record_count // (4 if largest.data_seconds > 1 else 1) or 1
    if "end" not in largest.events:
        raise attribution.TracingUnavailable("the build runs no Python")
    capture = os.path.join(series.runner.captures, "capture.bin")
    with suppress(FileNotFoundError):  # memray would not replace an earlier table's capture
        os.unlink(capture)
    event_type = next((name for name in ("open", "start") if name in largest.events), "launch")
    run = series.extra(count, "Tracing allocations", trace=(event_type, capture))
    if not run.has_finished or not os.path.exists(capture):
        raise attribution.TracingUnavailable("memray did not run in the build")
    return capture
