"""From Python 3.12: has a thread call back at its next call or loop, through sys.monitoring.

An asynchronous exception lands wherever Python next looks for one, which may be the first line of
`__exit__`. A callback runs in the thread itself, sees where that is, and can decline.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from types import CodeType, FrameType
from typing import Any

_monitoring: Any = getattr(sys, "monitoring", None)
_UNRESERVED_TOOLS = (3, 4)

_tool: int | None = None
_watched: set[CodeType] = set()


def watch(frames: Iterable[FrameType], callback: Callable[[FrameType], None]) -> bool:
    """False where this cannot be done. Any thread that runs the same code calls back too."""
    global _tool
    if _tool is None:
        free = [
            tool for tool in _UNRESERVED_TOOLS if _monitoring and not _monitoring.get_tool(tool)
        ]
        if not free:
            return False

        def on_call(_code: CodeType, _offset: int, function: object, _first: object) -> None:
            if getattr(function, "__name__", "") not in ("__exit__", "__aexit__"):
                callback(sys._getframe(1))

        def on_jump(_code: CodeType, offset: int, destination: int) -> None:
            if destination < offset:
                callback(sys._getframe(1))

        _tool = free[0]
        _monitoring.use_tool_id(_tool, "memguard")
        _monitoring.register_callback(_tool, _monitoring.events.CALL, on_call)
        _monitoring.register_callback(_tool, _monitoring.events.JUMP, on_jump)
    for code in {frame.f_code for frame in frames} - _watched:
        _watched.add(code)
        _monitoring.set_local_events(_tool, code, _monitoring.events.CALL | _monitoring.events.JUMP)
    return True


def stop() -> None:
    global _tool
    if _tool is not None:
        while _watched:
            _monitoring.set_local_events(_tool, _watched.pop(), 0)
        for event in (_monitoring.events.CALL, _monitoring.events.JUMP):
            _monitoring.register_callback(_tool, event, None)
        _monitoring.free_tool_id(_tool)
        _tool = None
