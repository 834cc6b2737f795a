"""Keeps a trip out of a native call that cannot take it, and lands it when that call returns.

A loop of short calls that each call back into Python is almost never seen between two of them. So
the block is followed step by step, and looked at again when a frame around the callback resumes.
"""

from __future__ import annotations

from types import FrameType

from memguard._guard.delivery.delicate import Look
from memguard._guard.policy import Moment
from memguard._guard.scope import Scope, Stop
from memguard._profile import frames

_FILE_METHODS = frozenset(
    "close flush read read1 readinto readline seek tell truncate write".split()  # noqa: SIM905
)
_MOST_FOLLOWED_STEP_COUNT = 200_000  # following slows a call, so a long one is left to finish


def moment(scope: Scope, stop: Stop, frame: FrameType, look: Look) -> Moment:
    """Ask on the block's own thread, when the trip is otherwise due."""
    stack, _ = scope.owner.block_stack(frame)
    if stop.is_desperate or _can_take_exception(scope, stack, look):
        return Moment.NOW
    if look is not Look.STEP:
        return Moment.SOON
    stop.frame_ids_around_callback = frozenset(map(id, stack[1:]))
    return Moment.NEXT if is_following(stop, frame) else Moment.LATER


def is_following(stop: Stop, frame: FrameType) -> bool:
    """Whether this step is still in the callback, and so needs no look."""
    around = stop.frame_ids_around_callback
    stop.followed_step_count += bool(around)
    if around and id(frame) not in around and stop.followed_step_count < _MOST_FOLLOWED_STEP_COUNT:
        return True
    look_again(stop)
    return False


def look_again(stop: Stop) -> None:
    """Also call it now and then: a frame may go from one call to the next without a step."""
    stop.frame_ids_around_callback = frozenset()


def _can_take_exception(scope: Scope, stack: list[FrameType], look: Look) -> bool:
    """An unlisted library can if it looks for Ctrl-C itself, or has called the user's code."""
    callers = scope.slot.native_callers()
    if callers == "listed":
        return True
    if callers == "drops_errors" or _is_in_users_file_object(stack):
        return False
    is_in_users_callback = look is Look.STEP and frames.is_users(stack[0].f_code.co_filename)
    return is_in_users_callback or callers == "interruptible"


def _is_in_users_file_object(stack: list[FrameType]) -> bool:
    """A library also uses a file as it cleans up, where it may crash if that fails."""
    for code in (frame.f_code for frame in stack):
        if frames.is_users(code.co_filename):
            if code.co_name in _FILE_METHODS:
                return True
        elif not frames.is_standard(code.co_filename):
            break
    return False
