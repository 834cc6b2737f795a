"""Snapshots of the user's variables: their names and estimated sizes, in some frames.

This runs inside profiled programs, so it imports only built-in modules.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found,unused-ignore]
import os
import sys
import time

from memguard._profile import origins, sizing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping
    from types import FrameType
    from typing import Any

    Found = tuple[str, int, str]  # a name, its bytes, and what it is

_MOST_LISTED, _LISTED_FROM_BYTES = 10, 1 << 18
_SLICES_FROM_BYTES, _GRAPHS_FROM_COUNT = 1 << 22, 4
_MOST_NAMES = 2000
_LONGEST_NAME = 60
# Objects visited per variable, and total CPU seconds: while the program runs, and at its end.
_QUICK, _THOROUGH = (2400, 0.02), (20_000, 0.25)
_CO_OPTIMIZED = 1  # the flag of a function's code
_NOTEBOOK_NAMES = frozenset({"In", "Out", "_ih", "_oh", "_dh", "exit", "quit"})
# No snapshot is taken inside these: torch would compile our code, and polars may hold a lock.
_UNSAFE_MODULES = ("torch._dynamo", "polars.")


def _frame_locals_reader() -> Callable[[FrameType], Mapping[str, object]]:
    try:
        if os.environ.get("MEMGUARD_NO_CORE", "") in ("", "0"):
            from memguard import _core

            return _core.frame_locals
    except ImportError:
        pass
    return _locals_without_core


def _locals_without_core(frame: FrameType) -> Mapping[str, object]:
    """Before Python 3.13 the frame caches `f_locals`, which would keep the values alive."""
    kept = frame.f_locals
    found = dict(kept)
    if type(kept) is dict:
        kept.clear()
    return found


frame_locals = _frame_locals_reader()


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def users_frames(frames: Iterable[FrameType]) -> list[FrameType]:
    frames = list(frames)
    return [frames[at] for at in origins.users_among([f.f_code.co_filename for f in frames])]


def quick_snapshot(frame: FrameType) -> bytes | None:
    """For the C core, which calls it between two bytecodes of the main thread."""
    try:
        frames = list(stack(frame))
        modules = [str(each.f_globals.get("__name__")) for each in frames]
        if any(module.startswith(_UNSAFE_MODULES) for module in modules):
            return None
        return _encode(largest(namespaces(frames), is_quick=True), _copied_from(frames))
    except Exception as error:  # such as too deep a stack; the program must not see it
        if _is_from_a_signal_handler(error):
            raise
        return None


def _encode(variables: Iterable[Found], copied_from: str = "") -> bytes:
    fields = (f"{name}\t{size_bytes}\t{kind}" for name, size_bytes, kind in variables)
    return "\t".join([copied_from, *fields]).encode(errors="replace")


def _copied_from(frames: Iterable[FrameType]) -> str:
    """cloudpickle drops a function's file name, as on its way to joblib, but keeps `__file__`."""
    copies = (each for each in frames if each.f_code.co_filename == origins.COPIED_FILE)
    file = next((each.f_globals.get("__file__") for each in copies), None)
    return file if type(file) is str and file.isprintable() and origins.is_users(file) else ""


def namespaces(frames: Iterable[FrameType]) -> list[Mapping[str, object]]:
    """The namespaces of the user's frames, outermost first. `frames` are innermost first."""
    users = users_frames(frames)[:50][::-1]
    modules = {id(each.f_globals): each.f_globals for each in users}
    return [*modules.values(), *map(frame_locals, filter(is_function, users))]


def is_function(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & _CO_OPTIMIZED)


def largest(
    spaces: list[Mapping[str, object]],
    *,
    is_quick: bool = False,
    taken: set[object] | None = None,
    most_count: int | None = _MOST_LISTED,
) -> list[Found]:
    """The largest variables. A value with several names gets the outermost one.

    The innermost are sized first, since time may run out. Variables that hold native objects of
    unknown size follow at the end, with 0 bytes.
    """
    most_visits, most_s = _QUICK if is_quick else _THOROUGH
    ends_at = time.thread_time() + most_s
    named: dict[int, tuple[str, object, str]] = {}
    for name, value, remark in _variables(spaces):
        named.setdefault(id(value), (name, value, remark))
    taken = set() if taken is None else taken
    taken.update(named, map(id, spaces))
    sizer, found, opaque = sizing.Sizer(taken), [], []
    for name, value, remark in reversed(named.values()):
        try:
            size_bytes = sizer.size_bytes(value, most_visits)
            if sizer.has_met_view and size_bytes >= _SLICES_FROM_BYTES:
                copier = sizing.Sizer({*named, *map(id, spaces)}, copies_views=True)
                remark += sizing.OF_SLICES * (
                    3 * copier.size_bytes(value, most_visits) < size_bytes
                )
        # half built, changed by another thread, or of an unknown version
        except Exception as error:
            if _is_from_a_signal_handler(error):
                raise
            continue
        has_graphs = sizer.graph_count >= _GRAPHS_FROM_COUNT
        remark += sizing.WITH_GRAPHS * has_graphs
        if type(value).__name__ == sizing.CACHE_TYPE and type(value).__module__ == "functools":
            hit_count, miss_count, *_ = value.cache_info()  # type: ignore[attr-defined]
            remark += sizing.RARELY_HIT * (10 * hit_count <= miss_count)
        if size_bytes >= _LISTED_FROM_BYTES or has_graphs:
            found.append((name[:_LONGEST_NAME], size_bytes, _kind_of(value) + remark))
        if sizer.has_met_opaque:
            opaque.append((name[:_LONGEST_NAME], 0, _kind_of(value) + remark))
        if time.thread_time() > ends_at:
            break
    return sorted(found, key=lambda each: -each[1])[:most_count] + opaque[:_MOST_LISTED]


def _variables(spaces: list[Mapping[str, object]]) -> Iterator[tuple[str, object, str]]:
    pairs = [pair for space in spaces if len(space) < 50 * _MOST_NAMES for pair in _items(space)]
    pairs = [(name, value) for name, value in pairs[-_MOST_NAMES:] if _is_a_users_name(name)]
    yield from ((name, value, "") for name, value in pairs)
    for name, value in pairs:
        function: Any = value
        if type(function) is type(stack) and function.__closure__:
            for inner, cell in zip(
                function.__code__.co_freevars, function.__closure__, strict=True
            ):
                try:
                    yield inner, cell.cell_contents, f", kept by {name[:_LONGEST_NAME]}()"
                except ValueError:  # it is not bound
                    continue


def _items(space: Mapping[str, object]) -> list[tuple[str, object]]:
    return list(dict.items(space) if isinstance(space, dict) else space.items())


def _is_a_users_name(name: object) -> bool:
    if type(name) is not str or not name.isidentifier() or name in _NOTEBOOK_NAMES:
        return False
    is_history = name[0] == "_" and not name.lstrip("_i0123456789")
    return not is_history and not name.startswith("__")


def _kind_of(value: object) -> str:
    name, count = str(sizing.name_of(type(value)))[:_LONGEST_NAME], sizing.member_count(value)
    name = name if name.isprintable() else "object"
    return name if count is None else f"{name} of {count:,}"


def _is_from_a_signal_handler(error: Exception) -> bool:
    """A signal handler may run in the middle of a snapshot, and its error must propagate."""
    handlers = [_signal.getsignal(number) for number in range(1, _signal.NSIG)]
    codes = [getattr(getattr(each, "func", each), "__code__", None) for each in handlers]
    trace = error.__traceback__
    while trace:
        code = trace.tb_frame.f_code
        if code in codes or origins.is_users(code.co_filename):
            return True
        trace = trace.tb_next
    return False


def snapshot_at_exit(_frame: FrameType) -> bytes:
    """A snapshot of the main module, and of the frames of an uncaught exception."""
    frames: list[FrameType] = []
    trace = getattr(sys, "last_traceback", None)
    while trace:
        frames.insert(0, trace.tb_frame)
        trace = trace.tb_next
    main = getattr(sys.modules.get("__main__"), "__dict__", {})
    return _encode(largest([main, *namespaces(frames)], is_quick=True))
