"""Keeps a trip out of code that it would leave with a lock held, or with its state half made.

Such code is mostly brief, so the trip follows it step by step and lands once it has returned. It
can also wait for good, or loop until the memory is gone, and there the trip has to go in.
"""

from __future__ import annotations

import enum
from types import FrameType

from memguard._guard.delivery import brackets, bytecode
from memguard._guard.policy import Moment
from memguard._guard.scope import Stop
from memguard._profile import frames
from memguard._sizes import MIB

# Their state outlives the block, and other threads share it.
_PACKAGES = frozenset(
    """
    _weakrefset asyncio concurrent contextlib logging multiprocess multiprocessing queue subprocess
    threading weakref
    """.split()  # noqa: SIM905
)
_TAKES_OR_GIVES_BACK = ("acquire", "release", *brackets.ENTRIES_AND_EXITS)
_BETWEEN_CALLBACKS = [("asyncio.base_events", name) for name in ("run_forever", "_run_once")]
# These wait for another thread in the middle of a larger step: a pool's new thread is not yet in
# its books, or a condition's lock is needed to give something back.
_HANDSHAKES = frozenset(("threading", name) for name in ("start", "__enter__", "_acquire_restore"))

STEPS_PER_GLIMPSE = 64
_BRIEF_STEP_COUNT = 4 * STEPS_PER_GLIMPSE
_LAST_RESORT_STEP_COUNT = 50 * STEPS_PER_GLIMPSE
_BRACKET_STEP_COUNT = 16 * STEPS_PER_GLIMPSE  # enough to draw a progress bar
# Growth ends that patience early, but it must be large, since it may be another thread's.
_BRACKET_GROWTH_BYTES, _GROWING_STEP_COUNT = 64 * MIB, 16


class Look(enum.Enum):
    """How the block's thread was seen."""

    STEP = enum.auto()  # between two bytecodes, and it can be asked again at the next place
    GLIMPSE = enum.auto()  # by a signal or from another thread: in a call, or just after it
    BUSY = enum.auto()  # glimpsed at one place again and again, but not waiting there
    BLOCKED = enum.auto()  # in a call that is waiting, and so has not taken what it waits for


def moment(
    stack: list[FrameType], stop: Stop, look: Look, own_bytes: int, *, is_inside_with: bool
) -> Moment:
    """Ask only when the trip is otherwise due, since each refusal uses up patience.

    Patience is counted in steps, not seconds, so that a busy machine does not make code seem long.
    """
    if any(_name_of(each) in _HANDSHAKES for each in stack):
        return Moment.SOON
    is_shared = _is_shared(stack)
    if is_shared and not is_inside_with:  # it may be a scheduler between two tasks
        return Moment.SOON
    if look is Look.BLOCKED:
        return Moment.NOW
    step_count = 1 if look is Look.STEP else STEPS_PER_GLIMPSE
    if is_shared:
        stop.shared_step_count += step_count
    if not brackets.is_inside(stack):
        stop.bracket_step_count = 0
    elif not _has_bracket_lasted(stop, step_count, own_bytes):
        return Moment.NEXT  # after a pause, the next bracket would be taken for this one
    frame = stack[0]
    if is_shared:
        is_safe = _is_safe_in_shared(frame, stop, look)
    else:
        is_safe = bytecode.is_at_turn(frame) or not bytecode.is_on_line_that_acquires(frame)
    return Moment.NOW if is_safe else Moment.SOON


def _is_safe_in_shared(frame: FrameType, stop: Stop, look: Look) -> bool:
    if frame.f_code.co_name in _TAKES_OR_GIVES_BACK:
        return False
    if bytecode.is_at_turn(frame):
        return _name_of(frame) in _BETWEEN_CALLBACKS or stop.shared_step_count > _BRIEF_STEP_COUNT
    # A sleep is not known to be blocked, and without the C core there are only glimpses.
    return stop.shared_step_count > _LAST_RESORT_STEP_COUNT and look is not Look.STEP


def _name_of(frame: FrameType) -> tuple[str, str]:
    return frames.module_of(frame), frame.f_code.co_name


def _is_shared(stack: list[FrameType]) -> bool:
    """The rest of the standard library works for its caller. In a selector, that only waits."""
    for frame in stack:
        package = frames.module_of(frame).partition(".")[0]
        if package in _PACKAGES:
            return True
        if package == "selectors" or not frames.is_standard(frame.f_code.co_filename):
            break
    return False


def _has_bracket_lasted(stop: Stop, step_count: int, own_bytes: int) -> bool:
    if not stop.bracket_step_count:
        stop.own_bytes_at_bracket = own_bytes
    stop.bracket_step_count += step_count
    is_growing = own_bytes - stop.own_bytes_at_bracket > _BRACKET_GROWTH_BYTES or stop.is_desperate
    return stop.bracket_step_count > (_GROWING_STEP_COUNT if is_growing else _BRACKET_STEP_COUNT)
