"""Raises a trip inside the guarded block, and nowhere else.

Inside the block a trip is a BaseException, since `except Exception: pass` in a loop would swallow
anything else and silently lose rows. The guard turns it into BudgetExceeded at the block's edge.

The main thread is reached by SIGURG, which wakes blocked calls, is ignored by default, and is not
the SIGINT that notebooks keep resetting. Other threads get a callback (monitor.py) or, before
Python 3.12, an asynchronous exception. A suspended asyncio task is cancelled.

The supervisor keeps offering a trip until the block has ended, so declining is always safe:
`_is_welcome` declines wherever raising would skip an `__exit__`, break an import, or cut short a
handler that is cleaning up.

What can still go wrong: like Ctrl-C, a trip may land at any line of the user's, and a thread other
than the main one gets it only when its blocked call returns.
"""

from __future__ import annotations

import ctypes
import dis
import signal
import sys
import threading
import time
from contextlib import suppress
from types import FrameType
from typing import Any, NoReturn

from memguard._errors import error_chain, is_out_of_memory
from memguard._guard import message, monitor
from memguard._guard.core import core
from memguard._guard.importlib_bootstrap import importing_threads
from memguard._guard.scope import Scope, open_scopes
from memguard._profile import frames
from memguard._sizes import MIB

_GRACE_S = 0.5
_LINGERS_FROM_S = 0.001
_GRACE_GROWTH_BYTES = 4 * MIB
_SIGNAL = getattr(signal, "SIGURG", None)
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_EDGES = ("__enter__", "__exit__")
_OUR_MACHINERY = ("memguard._guard", "memguard._profile", "memguard._host")
# They run between a guard's entry and exit when a fixture or a cell holds it, and cannot recover.
_HARNESSES = ("_pytest", "pluggy", "pygments", "xdist", "execnet", "ipykernel", "IPython", "zmq")

_set_async_exception = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_ulong, ctypes.py_object)(
    ("PyThreadState_SetAsyncExc", ctypes.pythonapi)
)

busy_threads: set[int] = set()  # entering or leaving a guard
_handler_before: Any = None


class Trip(BaseException):
    """A guard is stopping its block. It leaves the block as memguard.BudgetExceeded."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)
        for scope in open_scopes[:]:
            if scope.verdict and scope.is_live and scope.thread_id == threading.get_ident():
                scope.note_raise()
                core.hush(scope.slot)


def listen() -> None:
    """Call it on the main thread, when that enters its first guard."""
    global _handler_before
    if _SIGNAL and signal.getsignal(_SIGNAL) not in (_on_signal, None):
        _handler_before = signal.signal(_SIGNAL, _on_signal)


def stop_listening() -> None:
    if _SIGNAL and signal.getsignal(_SIGNAL) is _on_signal:
        with suppress(ValueError):  # a generator that held the guard ended on another thread
            signal.signal(_SIGNAL, _handler_before)


def offer(scope: Scope) -> None:
    """From the supervisor: have the scope's thread raise, if this is a good moment."""
    is_main = scope.thread_id == threading.main_thread().ident
    if _is_suspended(scope):
        if _is_overdue(scope, handled=None):
            with suppress(RuntimeError):  # the loop has closed
                scope.task.get_loop().call_soon_threadsafe(_cancel, scope)
    elif is_main and _SIGNAL and signal.getsignal(_SIGNAL) is _on_signal:
        if scope.is_live:
            signal.pthread_kill(scope.thread_id, _SIGNAL)
    else:
        _offer_to_thread(scope)


def raise_trip(scope: Scope, frame: FrameType | None = None) -> NoReturn:
    assert scope.verdict
    held_by = scope.generator_frame
    if held_by and held_by not in frames.stack(frame or sys._getframe()):
        scope.note_raise()  # the consumer of a generator has no edge that would convert a Trip
        raise message.stop_error(scope, scope.verdict)
    raise Trip(message.headline(scope, scope.verdict))


def _on_signal(number: int, frame: FrameType | None) -> None:
    if frame:
        _raise_if_welcome(frame)
    if callable(_handler_before) and not any(scope.verdict for scope in open_scopes[:]):
        _handler_before(number, frame)


def _raise_if_welcome(frame: FrameType) -> None:
    for scope in open_scopes[:]:
        if (
            scope.verdict
            and scope.is_running_here()
            and _is_welcome(scope, frame, sys.exc_info()[1])
        ):
            raise_trip(scope, frame)


def _offer_to_thread(scope: Scope) -> None:
    handled = sys._current_exceptions().get(scope.thread_id)
    frame = sys._current_frames().get(scope.thread_id)
    outside = (each for each in frames.stack(frame) if not _module(each).startswith(_OUR_MACHINERY))
    if frame is None or monitor.watch(outside, _raise_if_welcome):
        return
    offset, thread_id = frame.f_lasti, scope.thread_id
    is_welcome = _is_welcome(scope, frame, handled[1] if isinstance(handled, tuple) else handled)
    if not is_welcome or not _lands_in_block(frame) or _is_suspended(scope):
        return
    # Nothing in this statement lets go of the GIL, so the thread is still where it was seen.
    if frame.f_lasti == offset and scope.is_live and thread_id not in busy_threads:
        _set_async_exception(thread_id, Trip)


def _lands_in_block(frame: FrameType) -> bool:
    """Python looks for a pending exception after a call, at a loop's end and at a function's start.

    From any other place, the next look could be at the start of `__exit__`.
    """
    here = frame.f_lasti
    instructions = list(dis.get_instructions(frame.f_code))
    current = next((each for each in reversed(instructions) if each.offset <= here), None)
    if current is None or "CALL" in current.opname or current.opname == "RESUME":
        return True
    # The same holds in a loop, unless that enters a `with` and so may be around the guard.
    entries = [each.offset for each in instructions if "WITH" in each.opname]
    return any(
        jump.argval <= here <= jump.offset and not any(jump.argval <= at <= here for at in entries)
        for jump in instructions
        if jump.opcode in _JUMPS
    )


def _is_welcome(scope: Scope, frame: FrameType, handled: BaseException | None) -> bool:
    if not scope.is_live or scope.thread_id in busy_threads or not scope.verdict:
        return False
    if scope.thread_id in importing_threads and scope.verdict.reason != "system":
        return False
    if frame.f_code.co_name == "__del__" or _module(frame) == "contextlib":
        return False
    callers = (f for f in frames.stack(frame) if not frames.is_standard(f.f_code.co_filename))
    module = _module(next(callers, frame))
    if module.partition(".")[0] in _HARNESSES:
        if scope.raised_at:
            core.disarm(scope.slot)  # it needs memory to report the failure
        return False
    is_our_edge = module.startswith("memguard.") and frame.f_code.co_name in _EDGES
    if module.startswith(_OUR_MACHINERY) or is_our_edge or _skips_handlers(frame):
        return False
    return _is_overdue(scope, handled)


def _skips_handlers(frame: FrameType) -> bool:
    """Python 3.12 and 3.13 leave the jump that closes some loops outside their `try` or `with`."""
    if sys.version_info < (3, 12):
        return False
    code, here = frame.f_code, frame.f_lasti
    jump = next((each for each in dis.get_instructions(code) if each.offset == here), None)
    if jump is None or jump.opname != "JUMP_BACKWARD":
        return False
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined,unused-ignore]
    is_covered = [any(e.start <= at < e.end for e in entries) for at in (here, jump.argval)]
    return is_covered == [False, True]


def _is_overdue(scope: Scope, handled: BaseException | None) -> bool:
    if scope.raised_at is None:
        return True
    if scope.used_bytes > max(scope.used_at_raise_bytes, scope.line_bytes) + _GRACE_GROWTH_BYTES:
        return True
    is_cleaning_up = any(
        isinstance(error, (Trip, KeyboardInterrupt))
        or is_out_of_memory(error)
        or (scope.cancel_count and type(error).__name__ == "CancelledError")
        for error in error_chain(handled)
    )
    if is_cleaning_up:  # a loop that swallows one error after another gains no time by it
        outermost = [*error_chain(handled)][-1]
        first_seen_at = vars(outermost).setdefault("_memguard_seen_at", time.monotonic())
        if time.monotonic() - first_seen_at > _LINGERS_FROM_S:
            scope.raised_at = time.monotonic()
        return False
    return time.monotonic() - scope.raised_at > _GRACE_S


def _is_suspended(scope: Scope) -> bool:
    task = scope.task
    if task is None or task.done():
        return False
    return sys.modules["asyncio"].current_task(task.get_loop()) is not task


def _cancel(scope: Scope) -> None:
    """Runs in the task's loop. A task that is already unwinding may await its clean-up in peace."""
    has_grown = scope.used_bytes > scope.used_at_raise_bytes + _GRACE_GROWTH_BYTES
    if scope.is_live and (not scope.cancel_count or has_grown):
        scope.cancel_count += 1
        scope.note_raise()
        scope.task.cancel()


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
