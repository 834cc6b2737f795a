"""Stands in for _native/tracer.c, before Python 3.12."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from memguard._guard.os_threads import os_threads
from memguard._profile import frames

_STATE_WORD_COUNT = 16  # a thread's state has its trace function among these

_per_thread = os_threads._local()
_listener: Callable[[FrameType, str, Any], bool]


def trace_with(listener: Callable[[FrameType, str, Any], bool]) -> None:
    global _listener
    _listener = listener


def this_threads_tracer() -> Tracer:
    tracer: Tracer = vars(_per_thread).setdefault("tracer", Tracer())
    return tracer


class Tracer:
    def __init__(self) -> None:
        self._thread_id, self._state = os_threads.get_ident(), _own_state()
        self._before: Any = None  # the thread's own trace function

    def install(self) -> None:
        self._take_thread()
        for frame in frames.stack(frames.frame_of(self._thread_id)):
            if not isinstance(frame.f_trace, _Chained):
                frame.f_trace = _Chained(self.on_event, frame.f_trace)

    def _take_thread(self) -> None:
        index, trampoline = _layout()
        present = (ctypes.py_object * _STATE_WORD_COUNT).from_address(self._state)
        before = present[index] if _words(self._state)[index] else self._before
        if before is not self or not _words(self._state)[index]:
            self._before = before
            _function("_PyEval_SetTrace", ctypes.c_int, *[ctypes.c_void_p] * 2, ctypes.py_object)(
                self._state, trampoline, self
            )

    def __call__(self, frame: FrameType, event: str, detail: Any) -> Any:
        return self.on_event(self._before, frame, event, detail)

    def on_event(self, before: Any, frame: FrameType, event: str, detail: Any) -> Any:
        if before and event != "opcode":
            before = before(frame, event, detail) or (None if event == "call" else before)
            self._take_thread()  # coverage puts itself back at each call
        if event == "return":
            frame.f_trace_opcodes = False
        try:
            if event in ("line", "return") or _listener(frame, event, detail):
                return _Chained(self.on_event, before)
        except BaseException:
            # Python takes out a trace function that raises, and then drops the frame's.
            frame.f_trace = _WhenDropped(self._reinstall, frame, before)
            raise
        sys.settrace(self._before)
        for each in frames.stack(frame):
            if isinstance(each.f_trace, _Chained):
                each.f_trace = each.f_trace.args[0]
        return before

    def _reinstall(self, frame: FrameType, before: Any) -> None:
        frame.f_trace = _Chained(self.on_event, before)
        self._take_thread()


class _Chained(functools.partial[Any]):
    """A frame's trace function, with the one that it stands in front of."""


class _WhenDropped(functools.partial[None]):
    def __del__(self) -> None:
        self()


@functools.cache
def _function(name: str, *types: Any) -> Any:
    return ctypes.PYFUNCTYPE(*types)((name, ctypes.pythonapi))


def _own_state() -> int:
    return int(_function("PyThreadState_Get", ctypes.c_void_p)())


def _words(state: int) -> Any:
    return (ctypes.c_size_t * _STATE_WORD_COUNT).from_address(state)


@functools.cache
def _layout() -> tuple[int, int]:
    """Where a thread keeps the argument of `sys.settrace`, and the C function that calls it."""

    def probe(*_: object) -> None:
        pass

    before = sys.gettrace()
    sys.settrace(probe)
    words = _words(_own_state())[:]
    sys.settrace(before)
    index = words.index(id(probe))
    return index, words[index - 2]  # see PyThreadState in cpython/pystate.h
