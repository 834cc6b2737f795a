"""Reaches a thread that is not the main one.

The thread itself is made to call back, where it can see its native stack and decline: from Python
3.12 by sys.monitoring, and before that by a trace function (tracing.py). Failing both, there is
only an asynchronous exception, which lands at the thread's next look for one: the poller judges the
place from outside, and cannot see native code there.
"""

from __future__ import annotations

import ctypes
import sys
from types import CodeType, FrameType
from typing import Any

from memguard._errors import BudgetExceeded
from memguard._guard.core import WHY_NO_CORE
from memguard._guard.delivery import bytecode, moments, tasks, tracing
from memguard._guard.delivery.delicate import Look
from memguard._guard.delivery.trip import Trip, delivered_error, raise_if_due
from memguard._guard.os_threads import os_threads
from memguard._guard.policy import Moment
from memguard._guard.scope import Scope, Stop
from memguard._profile import frames

_monitoring: Any = getattr(sys, "monitoring", None)
_UNRESERVED_TOOLS, _TOOL_NAME = (3, 4), "memguard"

_set_async_exception = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_ulong, ctypes.py_object)(
    ("PyThreadState_SetAsyncExc", ctypes.pythonapi)
)

_watched_thread_ids: set[int] = set()


def offer(scope: Scope) -> None:
    thread_id = scope.owner.thread_id
    if _watched_thread_ids or _start_watching():
        _watched_thread_ids.add(thread_id)
    elif not tracing.follow(thread_id) and scope.stop and (frame := frames.frame_of(thread_id)):
        _send_exception(scope, scope.stop, frame)


def stop_watching() -> None:
    for tool in _UNRESERVED_TOOLS if _monitoring else ():
        if _monitoring.get_tool(tool) == _TOOL_NAME:
            _monitoring.set_events(tool, 0)
            for event in _callbacks():
                _monitoring.register_callback(tool, event, None)
            _monitoring.free_tool_id(tool)
    _watched_thread_ids.clear()


def _start_watching() -> bool:
    free = [tool for tool in _UNRESERVED_TOOLS if _monitoring and not _monitoring.get_tool(tool)]
    if not free:
        return False
    events = _monitoring.events
    _monitoring.use_tool_id(free[0], _TOOL_NAME)
    for event, callback in _callbacks().items():
        _monitoring.register_callback(free[0], event, callback)
    _monitoring.set_events(free[0], events.PY_START | events.JUMP | events.CALL)
    return True


def _callbacks() -> dict[int, object]:
    """The places where Ctrl-C lands. C_RETURN comes with CALL."""
    events = _monitoring.events
    return {events.PY_START: _on_event, events.C_RETURN: _on_event, events.JUMP: _on_jump}


def _on_event(*_details: object) -> None:
    if os_threads.get_ident() in _watched_thread_ids:
        raise_if_due(sys._getframe(1), Look.STEP)


def _on_jump(_code: CodeType, offset: int, destination: int) -> None:
    if destination < offset and os_threads.get_ident() in _watched_thread_ids:
        raise_if_due(sys._getframe(1), Look.STEP)


def _as_class(error: BudgetExceeded) -> type[BudgetExceeded]:
    """Only a class can be sent. This one's instance is the given error."""
    return type(type(error).__name__, (BudgetExceeded,), {"__new__": lambda *_: error})


def _send_exception(scope: Scope, stop: Stop, frame: FrameType) -> None:
    offset, thread_id = frame.f_lasti, scope.owner.thread_id
    handled: Any = sys._current_exceptions().get(thread_id)
    error = handled[1] if isinstance(handled, tuple) else handled
    moment = moments.moment_at(scope, stop, frame, error, Look.GLIMPSE)
    if moment is not Moment.NOW or tasks.is_suspended(scope):
        return
    if WHY_NO_CORE and not bytecode.lands_in_block(frame):
        return
    is_inside_with = scope.owner.block_stack(frame)[1]
    kind = Trip if is_inside_with else _as_class(delivered_error(scope, stop))
    # Nothing in this statement lets go of the GIL, so the thread is still where it was seen.
    if frame.f_lasti == offset:
        _set_async_exception(thread_id, kind)
    else:
        stop.is_delivered = False
