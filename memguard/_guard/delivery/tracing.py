"""Before Python 3.12: has another thread look for its trip wherever Ctrl-C could land."""

from __future__ import annotations

from types import FrameType

from memguard._guard.core import core
from memguard._guard.delivery import bytecode
from memguard._guard.delivery.trip import raise_at_step
from memguard._profile import frames

_CALL, _RETURN, _OPCODE = 0, 3, 7  # as PyTrace_CALL and so on
_CO_RESUMABLE = 0x20 | 0x80 | 0x200  # a generator, a coroutine, or both


def follow(thread_id: int) -> bool:
    """False if it cannot be done, as under a debugger."""
    return core.trace_thread(thread_id, _on_event)


def _on_event(frame: FrameType, event: int) -> bool:
    """Returns whether to go on tracing."""
    frame.f_trace_opcodes = event != _RETURN
    if event == _RETURN and frame.f_back:
        frame.f_back.f_trace_opcodes = True
    if event == _CALL:  # an exception as a generator resumes would skip its handlers
        is_landing = not frame.f_code.co_flags & _CO_RESUMABLE
    else:
        is_landing = event == _OPCODE and bytecode.is_where_ctrl_c_lands(frame)
    if not is_landing or raise_at_step(frame):
        return True
    for each in frames.stack(frame):  # a later debugger would not expect them
        each.f_trace_opcodes = False
    return False
