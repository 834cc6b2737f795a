"""Has a thread call a listener at each call and error, and at each instruction of chosen frames.

From Python 3.12 that is sys.monitoring. Before, it is a trace function that stands in front of the
one of a debugger or coverage: see _native/tracer.c, or without the C core, no_core_tracer.py.
Either way the listener also hears the error of a refused allocation, before any handler runs.
"""

from __future__ import annotations

import ctypes
import functools
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, Literal

from memguard._errors import MemguardWarning
from memguard._guard.core import WHY_NO_CORE, core
from memguard._guard.edges import uninterrupted
from memguard._guard.os_threads import os_threads
from memguard._profile import frames

if TYPE_CHECKING:
    from memguard._core import Slot


# A call, a generator's or coroutine's resumption, an error in each frame that it reaches, and an
# instruction that is about to run.
Event = Literal["call", "resume", "error", "instruction"]
# Returns whether it wants the frame's instructions, or None if it wants nothing of the thread.
Listener = Callable[[FrameType, Event, "BaseException | None"], "bool | None"]

_listener: Listener
# By thread. While its set has ids of frames, the listener hears only of those frames and of errors.
paused: dict[int, set[int]] = {}


def _tell(frame: FrameType, event: Event, error: BaseException | None) -> bool | None:
    kept = paused.get(os_threads.get_ident())
    if kept and id(frame) not in kept and error is None:
        return False
    return _listener(frame, event, error)


if sys.version_info >= (3, 12):
    _monitoring = sys.monitoring
    _EVENTS = _monitoring.events
    _HAS_GIL = getattr(sys, "_is_gil_enabled", lambda: True)

    # Instructions are monitored for a whole function, so each counts the frames that want them.
    _followed: dict[int, tuple[CodeType, set[int]]] = {}

    def listen(listener: Listener) -> None:
        """Until `follow`, only errors are monitored, and the C core lets pass just refusals."""
        global _listener
        _listener = listener
        if (tool := _tool()) and not _monitoring.get_events(tool) & _EVENTS.PY_START:
            stop(has_guards=True)

    def follow(slot: Slot, stack: list[FrameType]) -> None:
        if tool := _tool():
            # Without the GIL, another thread's frames cannot be read.
            events = sum(_CALLBACKS) - _EVENTS.INSTRUCTION * _HAS_GIL()
            if _monitoring.get_events(tool) != events:
                for event, callback in _CALLBACKS.items():
                    _monitoring.register_callback(tool, event, callback)
                _monitoring.set_events(tool, events)
            for frame in stack:
                _set_followed(frame, True)

    def stop(*, has_guards: bool) -> None:
        if tool := _tool():
            # Errors stay on, since Python allows only so many changes in a process's life.
            _monitoring.set_events(tool, _EVENTS.RAISE)
            _monitoring.register_callback(tool, _EVENTS.RAISE, _ON_REFUSAL if has_guards else None)
            while _followed:
                _monitoring.set_local_events(tool, _followed.popitem()[1][0], 0)

    @functools.cache
    def _tool() -> int | None:
        for tool in (4, 3, 5):  # the others are for debuggers, coverage and profilers
            with suppress(ValueError):
                if _monitoring.get_tool(tool) != "memguard":  # Ctrl-C may have cut the first try
                    _monitoring.use_tool_id(tool, "memguard")
                return tool
        text = "sys.monitoring has no free tool id, so memguard can stop only the main thread"
        warnings.warn(text, MemguardWarning, stacklevel=2)
        return None

    def _set_followed(frame: FrameType, is_wanted: bool) -> None:
        code, frame_ids = _followed.setdefault(id(frame.f_code), (frame.f_code, set()))
        if is_wanted != (id(frame) in frame_ids):
            (frame_ids.add if is_wanted else frame_ids.discard)(id(frame))
            _monitoring.set_local_events(_tool(), code, _EVENTS.INSTRUCTION if frame_ids else 0)

    def _callback(event: Event) -> Callable[..., None]:
        @uninterrupted
        def callback(code: CodeType, _offset: int, error: BaseException | None = None) -> None:
            frame = sys._getframe(1)
            if (is_wanted := bool(_tell(frame, event, error))) or id(code) in _followed:
                _set_followed(frame, is_wanted)

        return callback if WHY_NO_CORE else functools.partial(core.shielded, callback)

    _CALLBACKS = {
        _EVENTS.PY_START: _callback("call"),
        _EVENTS.PY_RESUME: _callback("resume"),
        _EVENTS.RAISE: _callback("error"),
        _EVENTS.INSTRUCTION: _callback("instruction"),
    }
    _ON_REFUSAL = (
        None if WHY_NO_CORE else functools.partial(core.call_if_refused, _CALLBACKS[_EVENTS.RAISE])
    )

else:
    _set_async_exception = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_ulong, ctypes.py_object)(
        ("PyThreadState_SetAsyncExc", ctypes.pythonapi)
    )

    def listen(listener: Listener) -> None:
        global _listener
        _listener = listener
        core.trace_with(_on_event)

    def follow(slot: Slot, stack: list[FrameType]) -> None:
        # Python 3.11 spins in traced code while any thread has an asynchronous exception waiting,
        # until some thread takes one. On the main thread, Ctrl-C could come first.
        if (thread_id := os_threads.get_ident()) != threading.main_thread().ident:
            with suppress(InterruptedError):
                _set_async_exception(thread_id, InterruptedError)
        slot.trace()
        for frame in stack:
            frame.f_trace_opcodes = True

    def stop(*, has_guards: bool) -> None:
        """Each thread's trace function takes itself out, at its next event."""

    @uninterrupted
    def _on_event(frame: FrameType, name: str, detail: Any) -> bool:
        """Returns whether to go on tracing the thread."""
        if name == "call":  # in 3.11 it is at RESUME, whose argument is 0 for a new frame
            at = frame.f_lasti
            is_new = at < 0 or (sys.version_info >= (3, 11) and not frame.f_code.co_code[at + 1])
            is_wanted = _tell(frame, "call" if is_new else "resume", None)
        elif name == "opcode":
            is_wanted = _tell(frame, "instruction", None)
        else:
            is_wanted = _tell(frame, "error", detail[1])
        frame.f_trace_opcodes = bool(is_wanted)
        if is_wanted is None:
            for each in frames.stack(frame):
                each.f_trace_opcodes = False
        return is_wanted is not None
