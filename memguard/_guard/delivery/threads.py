"""Reaches a thread without a signal, which only the main one can get.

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
from memguard._guard.delivery import bytecode, moments, steps, tasks, tracing
from memguard._guard.delivery.delicate import Look
from memguard._guard.delivery.trip import Trip, delivered_error, raise_at_step
from memguard._guard.policy import Moment
from memguard._guard.scope import Scope, Stop
from memguard._profile import frames

_monitoring: Any = getattr(sys, "monitoring", None)
_UNRESERVED_TOOLS, _TOOL_NAME = (3, 4), "memguard"

_set_async_exception = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_ulong, ctypes.py_object)(
    ("PyThreadState_SetAsyncExc", ctypes.pythonapi)
)

_looping_code: dict[int, CodeType] = {}  # by id, since two codes can be equal


def offer(scope: Scope) -> None:
    thread_id = scope.owner.thread_id
    steps.grant(thread_id)
    if _our_tools() or _start_watching() or tracing.follow(thread_id):
        return
    if scope.stop and (frame := frames.frame_of(thread_id)):
        _send_exception(scope, scope.stop, frame)


def stop_watching() -> None:
    steps.revoke_all()
    for tool in _our_tools():
        _monitoring.set_events(tool, 0)
        while _looping_code:
            _monitoring.set_local_events(tool, _looping_code.popitem()[1], 0)
        for event in _callbacks():
            _monitoring.register_callback(tool, event, None)
        _monitoring.free_tool_id(tool)


def _our_tools() -> list[int]:
    tools = _UNRESERVED_TOOLS if _monitoring else ()
    return [tool for tool in tools if _monitoring.get_tool(tool) == _TOOL_NAME]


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
    calls: dict[int, object] = dict.fromkeys([events.PY_START, events.C_RETURN], _on_call)
    return {**calls, events.JUMP: _on_jump, events.INSTRUCTION: _on_instruction}


def _on_call(*_details: object) -> None:
    raise_at_step(sys._getframe(1))


def _on_jump(code: CodeType, offset: int, destination: int) -> None:
    """It only notes the loop. Before 3.14 an exception from here skips all the frame's handlers."""
    if destination < offset and id(code) not in _looping_code and steps.are_left():
        _looping_code[id(code)] = code
        for tool in _our_tools():
            _monitoring.set_local_events(tool, code, _monitoring.events.INSTRUCTION)


def _on_instruction(*_details: object) -> None:
    if steps.are_left() and bytecode.is_at_turn(frame := sys._getframe(1)):
        raise_at_step(frame)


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
