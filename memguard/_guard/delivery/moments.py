"""Looks at where a tripped block is, and tells whether a trip may be raised there."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import dis
import functools
import sys
import time
from types import CodeType, FrameType, FunctionType, MethodType

from memguard._errors import error_chain
from memguard._guard import policy
from memguard._guard.callers import CRASHES_ON_CTRL_C
from memguard._guard.edges import uninterrupted_code
from memguard._guard.importlib_bootstrap import import_library
from memguard._guard.policy import Moment
from memguard._guard.scope import Scope, Stop
from memguard._profile import frames

JUMPS = {*dis.hasjrel, *dis.hasjabs}

_OUR_MACHINERY = ("memguard._guard", "memguard._profile", "memguard._host")
# These run inside a guard that a fixture or a cell holds, and a trip in them would end the session.
_HARNESSES = ("_pytest", "pluggy", "pygments", "xdist", "execnet", "ipykernel", "IPython", "zmq")
# Their state outlives the block, and an exception at a random place leaves it locked or half made.
_DELICATE_PACKAGES = frozenset(
    """
    _weakrefset asyncio concurrent contextlib logging multiprocess multiprocessing queue subprocess
    threading weakref
    """.split()  # noqa: SIM905
)
_DELICATE_METHODS = ("__enter__", "__exit__", "__aenter__", "__aexit__")


def moment_at(scope: Scope, stop: Stop, frame: FrameType, handled: BaseException | None) -> Moment:
    """`frame` is the innermost of the block's thread, and `handled` the error that it handles."""
    stack, is_inside_with = scope.owner.block_stack(frame)
    if _is_held_back(stack, stop):
        return Moment.LATER
    called = stack[:-1] if is_inside_with else stack  # a handler may hold a guard of its own
    if scope.owner.is_main and _is_handling_signal(called) and not stop.is_desperate:
        return Moment.LATER
    if not is_inside_with and not (scope.owner.is_consumer_here() and any(map(_is_users, stack))):
        return Moment.LATER
    if _is_ours(stack):
        return Moment.SOON
    situation = _situation(scope, stop, frame, handled)
    if stop.is_delivered and not is_inside_with and not (situation.is_growing or stop.is_ignored):
        return Moment.LATER
    if situation.is_cleaning_up and stop.told_at:
        stop.told_at = time.monotonic()
    stop.is_ignored |= situation.is_growing and stop.told_at is not None
    moment = policy.moment(situation)
    # Delicate code that only waits can take a trip, unless it is a scheduler between two tasks.
    may_wake = situation.is_waiting and is_inside_with
    is_unsafe = (_is_delicate(frame) and not may_wake) or _skips_handlers(frame, handled)
    return Moment.SOON if moment is Moment.NOW and is_unsafe else moment


def is_native_code_ready(
    scope: Scope, stop: Stop, frame: FrameType, *, is_between_bytecodes: bool
) -> bool:
    """Whether the native calls that the block is in can take an exception. Ask on its own thread.

    A library that is not listed can if it looks for Ctrl-C itself, or has called the user's code,
    which may raise at any time. Otherwise the trip waits for its call to return.
    """
    is_in_users_callback = is_between_bytecodes and _is_users(frame)
    return is_in_users_callback or stop.is_desperate or scope.slot.native_callers() != "unknown"


def is_in_our_code(frame: FrameType) -> bool:
    return _is_ours(list(frames.stack(frame)))


def _situation(
    scope: Scope, stop: Stop, frame: FrameType, handled: BaseException | None
) -> policy.Situation:
    place = (id(frame), frame.f_lasti)
    has_stayed, stop.last_seen_at = stop.last_seen_at == place, place
    is_handling = handled is not None and handled is not scope.owner.handled_error
    is_interrupted = any(isinstance(error, KeyboardInterrupt) for error in error_chain(handled))
    needed_bytes = stop.verdict.used_bytes + stop.verdict.requested_bytes
    is_over = scope.usage.latest.used_bytes >= min(scope.terms.threshold_bytes, needed_bytes)
    refusal_count = scope.slot.refusals()[0]
    was_told = stop.told_at is not None or refusal_count > 0
    return policy.Situation(
        seconds_since_told=stop.told_at and time.monotonic() - stop.told_at,
        refusal_count=refusal_count,
        growth_bytes=scope.usage.latest.root_bytes - stop.own_bytes if is_over else 0,
        is_ignored=stop.is_ignored,
        is_cleaning_up=is_handling and (was_told or is_interrupted),
        is_users_line=_is_users(frame),
        is_waiting=has_stayed and _may_block(frame),
    )


def _is_held_back(stack: list[FrameType], stop: Stop) -> bool:
    """Whether the block is in a call that must finish first, such as a finalizer or an import."""
    for frame in stack:
        name = frame.f_code.co_name
        if name == "__del__" or (frames.module_of(frame), name) in CRASHES_ON_CTRL_C:
            return True
        if frame.f_code is import_library.__code__ and not stop.is_desperate:
            return True
    return _innermost_module(stack).partition(".")[0] in _HARNESSES


def _is_handling_signal(stack: list[FrameType]) -> bool:
    """A signal comes once, so a trip in its handler would lose a Ctrl-C or a last checkpoint."""
    # Not `signal.getsignal`, which is slow, and on some versions calls the handler's `__repr__`.
    handlers = map(_signal.getsignal, _signal.valid_signals())
    codes = set(map(_code_of, filter(callable, handlers)))
    return any(frame.f_code in codes and not _is_ours([frame]) for frame in stack)


def _code_of(function: object) -> CodeType | None:
    if isinstance(function, functools.partial):
        return _code_of(function.func)
    if not isinstance(function, (FunctionType, MethodType)):
        function = type(function).__call__
    return getattr(function, "__code__", None)


def _is_ours(stack: list[FrameType]) -> bool:
    is_inside = _innermost_module(stack).startswith(_OUR_MACHINERY)
    return is_inside or any(frame.f_code in uninterrupted_code for frame in stack)


def _innermost_module(stack: list[FrameType]) -> str:
    """The standard library's frames are skipped, since they work for their caller."""
    callers = (frame for frame in stack if not frames.is_standard(frame.f_code.co_filename))
    return frames.module_of(next(callers, stack[0]))


def _is_users(frame: FrameType) -> bool:
    return frames.is_users(frame.f_code.co_filename)


def _is_delicate(frame: FrameType) -> bool:
    package = frames.module_of(frame).partition(".")[0]
    return package in _DELICATE_PACKAGES or frame.f_code.co_name in _DELICATE_METHODS


def _may_block(frame: FrameType) -> bool:
    """False at a loop's jump and a function's start, where running code is seen repeatedly too."""
    is_starting = frame.f_lasti < 0 or dis.opname[_opcode(frame)] == "RESUME"
    return not is_starting and _opcode(frame) not in JUMPS


def _opcode(frame: FrameType, bytes_before: int = 0) -> int:
    return frame.f_code.co_code[max(frame.f_lasti - bytes_before, 0)]


def _skips_handlers(frame: FrameType, handled: BaseException | None) -> bool:
    """Whether an exception here would miss the `try` or `with` that the code seems to be in.

    Python 3.10 looks for signals between an error and the first step of its handler. From 3.12 the
    jump that closes some loops lies outside, and from 3.14 so does the call of `__enter__`.
    """
    if sys.version_info < (3, 12):
        trace = handled.__traceback__ if handled else None
        return trace is not None and (trace.tb_frame, trace.tb_lasti) == (frame, frame.f_lasti)
    if dis.opname[_opcode(frame, 2)] == "LOAD_SPECIAL":
        return True
    if dis.opname[_opcode(frame)] != "JUMP_BACKWARD":
        return False
    code, here = frame.f_code, frame.f_lasti
    target = next(each.argval for each in dis.get_instructions(code) if each.offset == here)
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined,unused-ignore]
    handlers = [[e.target for e in entries if e.start <= at < e.end] for at in (here, target)]
    return not handlers[0] and bool(handlers[1])
