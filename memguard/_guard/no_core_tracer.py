"""Stands in for _native/tracer.c before Python 3.12. `sys.settrace` reaches no other thread."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

from memguard._guard.os_threads import os_threads
from memguard._profile import frames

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
        self._thread_id, self._state = os_threads.get_ident(), _call("PyThreadState_Get")
        self._before: Any = None  # the thread's own trace function

    def install(self) -> None:
        if (thread_id := os_threads.get_ident()) != self._thread_id:
            # Python 3.11 spins in traced code while a blocked thread has an asynchronous exception
            # waiting, until some thread takes one.
            with suppress(InterruptedError):
                _call("PyThreadState_SetAsyncExc", thread_id, id(InterruptedError))
        self._take_thread()
        for frame in frames.stack(frames.frame_of(self._thread_id)):
            if not isinstance(frame.f_trace, _Chained):
                frame.f_trace = _Chained(self.on_event, frame.f_trace)

    def __call__(self, frame: FrameType, event: str, detail: Any) -> Any:
        return self.on_event(self._before, frame, event, detail)

    def on_event(self, before: Any, frame: FrameType, event: str, detail: Any) -> Any:
        if before and event != "opcode":
            before = before(frame, event, detail) or (None if event == "call" else before)
            self._take_thread()  # coverage puts itself back at each call
        frame.f_trace_opcodes &= event != "return"
        try:
            if event in ("line", "return") or _listener(frame, event, detail):
                return _Chained(self.on_event, before)
        except BaseException:
            # Python takes out a trace function that raises, and then drops the frame's.
            frame.f_trace = _WhenDropped(self._put_back, frame, before)
            raise
        sys.settrace(self._before)
        self._before = None
        for each in frames.stack(frame):
            each.f_trace = each.f_trace.args[0] if type(each.f_trace) is _Chained else each.f_trace
        return before

    def _take_thread(self) -> None:
        offset, trampoline = _layout()
        with suppress(ValueError):  # it has none
            if (present := ctypes.py_object.from_address(self._state + offset).value) is self:
                return
            self._before = present
        _call("_PyEval_SetTrace", self._state, trampoline, id(self))

    def _put_back(self, frame: FrameType, before: Any) -> None:
        frame.f_trace = _Chained(self.on_event, before)
        self._take_thread()


class _Chained(functools.partial[Any]):
    """A frame's trace function, with the one that it stands in front of."""


class _WhenDropped(functools.partial[None]):
    def __del__(self) -> None:
        self()


def _call(name: str, *words: int) -> int:
    prototype = ctypes.PYFUNCTYPE(ctypes.c_size_t, *[ctypes.c_size_t] * len(words))
    return int(prototype((name, ctypes.pythonapi))(*words))


@functools.cache
def _layout() -> tuple[int, int]:
    """Where a thread keeps the argument of `sys.settrace`, and the C function that calls it."""
    before = sys.gettrace()
    sys.settrace(probe := lambda *_: None)
    words = (ctypes.c_size_t * 16).from_address(_call("PyThreadState_Get"))[:]
    sys.settrace(before)
    index = words.index(id(probe))
    return index * ctypes.sizeof(ctypes.c_size_t), words[index - 2]  # see cpython/pystate.h
