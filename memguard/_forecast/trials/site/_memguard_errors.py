"""Logs the user's lines that usually raise an exception, in any process or thread.

A build that catches such an error succeeds, but has skipped its work. So has one whose filter drops
everything, which shows in the lines that ran and in the lengths of its variables.
"""

import collections
import contextlib
import importlib
from typing import Any

events: Any = importlib.import_module("_memguard_events")

# These are control flow, or depend on the machine or the encoding and not on the sample.
_ORDINARY = (StopIteration, StopAsyncIteration, ImportError, OSError, EOFError, UnicodeError)
_CONTAINERS = (list, set, dict, collections.deque)
_WATCHED_LINES = 5000  # per function; tracing more would only slow it

visits: dict[Any, collections.Counter[int]] = collections.defaultdict(collections.Counter)
_lines_seen: collections.Counter[Any] = collections.Counter()
_failures: collections.Counter[tuple[Any, int]] = collections.Counter()
_names: dict[tuple[Any, int], str] = {}
_last: tuple[Any, int] | None = None


def watch(frame: Any) -> Any:
    """The trace function for a frame that has no steps of its own."""
    frame.f_trace_lines = _lines_seen[frame.f_code] < _WATCHED_LINES
    return _on_event


def _on_event(frame: Any, event: str, value: Any) -> Any:
    if event == "line":
        _lines_seen[code := frame.f_code] += 1
        visits[code][number := frame.f_lineno] += 1
        frame.f_trace_lines = _lines_seen[code] < _WATCHED_LINES
        if (code, number) in _failures:
            _log_failures((code, number), visits[code][number])
    elif event == "exception":
        on_error(frame, *value)
    return _on_event


def on_error(frame: Any, kind: type, error: BaseException, trace: Any) -> None:
    """Count an error at the outermost line of the user's code that it reaches."""
    global _last
    if not issubclass(kind, Exception) or issubclass(kind, _ORDINARY) or not events.has_begun():
        return
    while trace := trace and trace.tb_next:
        if _last and _last == (trace.tb_frame.f_code, trace.tb_lineno):
            _failures[_last] -= 1
            if not _failures[_last]:
                _log_failures(_last, 1)
            break
    _failures[_last := (frame.f_code, frame.f_lineno)] += 1
    _names[_last] = kind.__name__
    _log_failures(_last, _failures[_last])


def log_all() -> None:
    for location in list(_failures):
        _log_failures(location, 1)
    events.log("ran", locations=[(c.co_filename, n) for c in list(visits) for n in _lines_run(c)])


def log_return(frame: Any) -> None:
    if events.has_begun():
        lengths = {str(name): _length(value) for name, value in list(frame.f_locals.items())}
        known = {name: count for name, count in lengths.items() if count is not None}
        code = frame.f_code
        events.log("returned", file=code.co_filename, lines=_lines_run(code), lengths=known)


def _lines_run(code: Any) -> list[int]:
    return [number for number, count in list(visits[code].items()) if count]


def _length(value: Any) -> int | None:
    """The length of a container, an array or a table. None for a lazy one, or anything else."""
    kind = type(value)
    for container in _CONTAINERS:
        if issubclass(kind, container):
            return container.__len__(value)
    if hasattr(kind, "shape") and hasattr(kind, "__len__"):
        with contextlib.suppress(Exception):
            return count if type(count := value.shape[0]) is int else None
    return None


def _log_failures(location: tuple[Any, int], count: int) -> None:
    """Log at each power of two, since a worker may be killed before it can log a total."""
    if not count & (count - 1):
        code, number = location
        counts = {"failures": _failures[location], "visits": visits[code][number]}
        events.log("error", file=code.co_filename, number=number, name=_names[location], **counts)
