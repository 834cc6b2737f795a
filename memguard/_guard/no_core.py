"""Stands in for the C core, so that the poller alone does the watching."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from memguard._guard.no_core_tracer import this_threads_tracer
from memguard._guard.no_core_tracer import trace_with as trace_with
from memguard._guard.os_threads import os_threads

_CLOSE_TRY_COUNT = 1000
_wakeup = (
    os_threads.allocate_lock()
)  # free when it has rung; an interrupt cannot leave it half done


def _nothing(*_arguments: object) -> int:
    return 0


publish = start = stop = record_to = list_caller = listen = has_refused = hook = _nothing
set_alarm = set_origins = end_step = snapshot_with = take_events = _nothing
allow_spilling = know_allocator = own_bytes = uses_spilling = spilled_bytes = allow_forks = _nothing
READS_STACKS = False


class NativeScope:
    open = close = answer = take_peak = _nothing

    def __init__(self, *_settings: object) -> None:
        if sys.version_info < (3, 12):
            self.trace = this_threads_tracer().install

    def refusals(self) -> tuple[int, int, int]:
        return 0, 0, 0

    def native_callers(self) -> str:
        return "listed"  # they cannot be seen


def forks_growth() -> tuple[int, int]:
    return 0, 0


def wait(wakeup_count: int, timeout_s: float) -> int:
    return wakeup_count + _wakeup.acquire(timeout=timeout_s)


def wake() -> None:
    with suppress(RuntimeError):
        _wakeup.release()


def shielded(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def call_from(_caller: object, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def close(block: Any, *_ignored: object) -> BaseException | None:
    interruption = None
    for _ in range(_CLOSE_TRY_COUNT):
        try:
            block._close()
            break
        except BaseException as error:
            interruption = interruption if isinstance(error, Exception) and interruption else error
    return interruption


def leave(block: Any, _kind: object, error: BaseException | None, trace: object) -> Any:
    __tracebackhide__ = True
    return block._conclude(error, trace, close(block))
