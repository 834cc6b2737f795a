"""Looks at where a tripped block is, and tells whether a trip may be raised there."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import functools
import time
from types import CodeType, FrameType, FunctionType, MethodType

from memguard._errors import error_chain
from memguard._guard import policy
from memguard._guard.callers import CRASHES_ON_CTRL_C
from memguard._guard.delivery import bytecode, delicate
from memguard._guard.delivery.delicate import Look
from memguard._guard.edges import uninterrupted_code
from memguard._guard.importlib_bootstrap import import_library
from memguard._guard.policy import Moment
from memguard._guard.scope import Scope, Stop
from memguard._profile import frames

_OUR_MACHINERY = ("memguard._guard", "memguard._profile", "memguard._host")
_DELIVERY = "memguard._guard.delivery"
# These run inside a guard that a fixture or a cell holds, and a trip in them would end the session.
_HARNESSES = ("_pytest", "pluggy", "pygments", "xdist", "execnet", "ipykernel", "IPython", "zmq")


def moment_at(
    scope: Scope, stop: Stop, frame: FrameType, handled: BaseException | None, look: Look
) -> Moment:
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
    situation = _situation(scope, stop, frame, handled, look)
    if stop.is_delivered and not is_inside_with and not (situation.is_growing or stop.is_ignored):
        return Moment.LATER
    if situation.is_cleaning_up and stop.told_at:
        stop.told_at = time.monotonic()
    stop.is_ignored |= situation.is_growing and stop.told_at is not None
    if (moment := policy.moment(situation)) is not Moment.NOW:
        return moment
    if look is not Look.BLOCKED and bytecode.skips_handlers(frame, handled):
        stop.is_in_unprotected_loop |= bytecode.is_at_turn(frame)
        return Moment.SOON
    own_bytes = scope.usage.latest.root_bytes
    return delicate.moment(stack, stop, look, own_bytes, is_inside_with=is_inside_with)


def is_in_our_code(frame: FrameType) -> bool:
    return _is_ours(list(frames.stack(frame)))


def _situation(
    scope: Scope, stop: Stop, frame: FrameType, handled: BaseException | None, look: Look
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
        is_waiting=has_stayed and look is not Look.BUSY and bytecode.may_block(frame),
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
    """Also other code that runs in the middle of a look, such as an audit hook."""
    return _innermost_module(stack).startswith(_OUR_MACHINERY) or any(
        frame.f_code in uninterrupted_code or frames.module_of(frame).startswith(_DELIVERY)
        for frame in stack
    )


def _innermost_module(stack: list[FrameType]) -> str:
    """The standard library's frames are skipped, since they work for their caller."""
    callers = (frame for frame in stack if not frames.is_standard(frame.f_code.co_filename))
    return frames.module_of(next(callers, stack[0]))


def _is_users(frame: FrameType) -> bool:
    return frames.is_users(frame.f_code.co_filename)
