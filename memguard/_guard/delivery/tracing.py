"""Has a thread call a listener at each call and error, and at each instruction of chosen frames.

From Python 3.12 that is sys.monitoring. Before, it is a trace function that stands in front of the
one of a debugger or coverage: _native/tracer.c, or without the C core, no_core_tracer.py. Either
way the listener also hears the error of a refused allocation, before any handler runs.

The listener is Python code, so a real Ctrl-C is raised inside it, and would come out at whatever
instruction is being traced: even one where it skips a `with` statement's exit. So such an error is
postponed until the next instruction that can take it, or the next call. That needs the C core.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from memguard._guard.block import is_uninterrupted, uninterrupted
from memguard._guard.core import WHY_NO_CORE, core
from memguard._guard.delivery.bytecode import offsets_in
from memguard._guard.os_threads import os_threads
from memguard._profile import frames

# It is given "on_call", "on_error" with the error, or "on_instruction". It returns whether it wants
# the frame's instructions, or None if it wants nothing of the thread.
_listener: Callable[[FrameType, str, object], bool | None]
_postponed: dict[int, BaseException] = {}  # by thread


def _raise_postponed() -> None:
    if _postponed and os_threads.get_ident() in _postponed:
        raise _postponed.pop(os_threads.get_ident())


def _postpone(error: BaseException, frame: FrameType, event: str) -> None:
    """Raises the error instead, if it is safe here."""
    try:
        if event != "on_instruction" or frame.f_lasti in offsets_in(frame.f_code).safe_points:
            raise error
        _postponed[os_threads.get_ident()] = error
    finally:
        del error  # its traceback holds this frame


def _interruptible(stack: list[FrameType]) -> list[FrameType]:
    """Our own entry and exit are not traced: they bear Ctrl-C only where Python looks for it."""
    depths = [depth for depth, frame in enumerate(stack) if is_uninterrupted(frame)]
    return stack[max(depths, default=-1) + 1 :]


if sys.version_info >= (3, 12):
    _monitoring, _EVENTS = sys.monitoring, sys.monitoring.events
    # The last three ids are meant for profilers, coverage and debuggers.
    _TOOL = next(tool for tool in (4, 3, 5, 2, 1, 0) if not _monitoring.get_tool(tool))
    _monitoring.use_tool_id(_TOOL, "memguard")
    # Instructions are monitored for a whole function, so each counts the frames that want them.
    _followed: dict[int, tuple[CodeType, set[int]]] = {}

    def listen(listener: Callable[[FrameType, str, object], bool | None]) -> None:
        global _listener
        _listener = listener
        if not _monitoring.get_events(_TOOL):
            stop()

    def follow(native: Any, stack: list[FrameType]) -> None:
        # Without the GIL another thread's frames cannot be read, so all are followed.
        has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
        events = sum(_CALLBACKS) - _EVENTS.INSTRUCTION * has_gil
        if _monitoring.get_events(_TOOL) != events:
            for event, callback in _CALLBACKS.items():
                _monitoring.register_callback(_TOOL, event, callback)
            _monitoring.set_events(_TOOL, events)
        for frame in _interruptible(stack):
            _set_followed(frame, True)

    def stop() -> None:
        """Errors stay on, behind a filter in C: Python allows only so many changes in its life."""
        if _postponed:
            return
        refusals = None if WHY_NO_CORE else functools.partial(core.call_if_refused, _ON_ERROR)
        _monitoring.register_callback(_TOOL, _EVENTS.RAISE, refusals)
        _monitoring.set_events(_TOOL, _EVENTS.RAISE)
        while _followed:
            _monitoring.set_local_events(_TOOL, _followed.popitem()[1][0], 0)

    def _set_followed(frame: FrameType, is_wanted: bool) -> None:
        code, frame_ids = _followed.setdefault(id(frame.f_code), (frame.f_code, set()))
        if is_wanted != (id(frame) in frame_ids):
            (frame_ids.add if is_wanted else frame_ids.discard)(id(frame))
            _monitoring.set_local_events(_TOOL, code, _EVENTS.INSTRUCTION if frame_ids else 0)

    def _callback(event: str) -> Callable[..., None]:
        @uninterrupted
        def callback(code: CodeType, _offset: int, error: object = None) -> None:
            _raise_postponed()
            frame = sys._getframe(1)
            frame_ids = _followed.get(id(code), (None, None))[1]
            if event == "on_instruction" and frame_ids and id(frame) not in frame_ids:
                return
            if (is_wanted := bool(_listener(frame, event, error))) or frame_ids:
                _set_followed(frame, is_wanted)

        @uninterrupted
        def on_raised(error: BaseException, *_arguments: object) -> None:
            try:
                _postpone(error, sys._getframe(1), event)
            finally:
                del error
            _set_followed(sys._getframe(1), True)

        return callback if WHY_NO_CORE else functools.partial(core.catching, on_raised, callback)

    _CALLBACKS = {
        **dict.fromkeys([_EVENTS.PY_START, _EVENTS.PY_RESUME], _callback("on_call")),
        _EVENTS.RAISE: (_ON_ERROR := _callback("on_error")),
        _EVENTS.INSTRUCTION: _callback("on_instruction"),
    }

else:
    _NAMES = {"call": "on_call", "exception": "on_error", "opcode": "on_instruction"}

    def listen(listener: Callable[[FrameType, str, object], bool | None]) -> None:
        global _listener
        _listener = listener
        core.trace_with(
            _on_event if WHY_NO_CORE else functools.partial(core.catching, _on_raised, _on_event)
        )

    def follow(native: Any, stack: list[FrameType]) -> None:
        native.trace()
        for frame in _interruptible(stack):
            frame.f_trace_opcodes = True

    def stop() -> None:
        """Each thread's trace function takes itself out, at its next event."""

    @uninterrupted
    def _on_event(frame: FrameType, event: str, detail: Any) -> bool:
        _raise_postponed()
        is_wanted = _listener(frame, _NAMES[event], detail and detail[1])
        frame.f_trace_opcodes = bool(is_wanted)
        for each in frames.stack(frame) if is_wanted is None else ():
            each.f_trace_opcodes = False
        return is_wanted is not None

    @uninterrupted
    def _on_raised(error: BaseException, frame: FrameType, event: str, _detail: Any) -> bool:
        try:
            _postpone(error, frame, _NAMES[event])
        finally:
            del error
        frame.f_trace_opcodes = True
        return True
