"""Keeps a trip out of code that it would leave with a lock held, or with its state half made.

Such code is mostly brief, so the trip follows it step by step and lands once it has returned. It
can also wait for good, or loop until the memory is gone, and there the trip has to go in.
"""

from __future__ import annotations

import enum
from types import FrameType

from memguard._guard.delivery import bytecode
from memguard._guard.scope import Stop
from memguard._profile import frames

# Their state outlives the block, and other threads share it.
_PACKAGES = frozenset(
    """
    _weakrefset asyncio concurrent contextlib logging multiprocess multiprocessing queue subprocess
    threading weakref
    """.split()  # noqa: SIM905
)
_EXITS = ("__exit__", "__aexit__")
_TAKES_OR_GIVES_BACK = ("__enter__", "__aenter__", "acquire", "release", *_EXITS)
# These wait for another thread in the middle of a larger step: a pool's new thread is not yet in
# its books, or a condition's lock is needed to give something back.
_HANDSHAKES = frozenset(("threading", name) for name in ("start", "__enter__", "_acquire_restore"))

STEPS_PER_GLIMPSE = 64
_BRIEF_STEP_COUNT = 4 * STEPS_PER_GLIMPSE
_LAST_RESORT_STEP_COUNT = 50 * STEPS_PER_GLIMPSE


class Look(enum.Enum):
    """How the block's thread was seen."""

    STEP = enum.auto()  # between two bytecodes, and it can be asked again at the next place
    GLIMPSE = enum.auto()  # by a signal or from another thread: in a call, or just after it
    BUSY = enum.auto()  # glimpsed at one place again and again, but not waiting there
    BLOCKED = enum.auto()  # in a call that is waiting, and so has not taken what it waits for


def may_interrupt(stack: list[FrameType], stop: Stop, look: Look, *, is_inside_with: bool) -> bool:
    """Ask only when the trip is otherwise due, since each refusal uses up patience."""
    if any((frames.module_of(each), each.f_code.co_name) in _HANDSHAKES for each in stack):
        return False
    frame = stack[0]
    is_shared = frames.module_of(frame).partition(".")[0] in _PACKAGES
    if is_shared and not is_inside_with:  # it may be a scheduler between two tasks
        return False
    if look is Look.BLOCKED:
        return True
    is_taking_or_giving = frame.f_code.co_name in _TAKES_OR_GIVES_BACK
    if is_shared:
        if is_taking_or_giving:
            return False
        if bytecode.is_at_turn(frame):
            return _has_lasted(_BRIEF_STEP_COUNT, stop, look)
        # A sleep is not known to be blocked, and without the C core there are only glimpses.
        return _has_lasted(_LAST_RESORT_STEP_COUNT, stop, look) and look is not Look.STEP
    if bytecode.is_on_line_that_acquires(frame) and not bytecode.is_at_turn(frame):
        return False
    is_exiting = any(each.f_code.co_name in _EXITS for each in stack)
    return not (is_taking_or_giving or is_exiting) or _has_lasted(_BRIEF_STEP_COUNT, stop, look)


def _has_lasted(step_count: int, stop: Stop, look: Look) -> bool:
    """Counted in steps, not seconds, so that a busy machine does not make brief code seem long."""
    stop.delicate_step_count += 1 if look is Look.STEP else STEPS_PER_GLIMPSE
    return stop.delicate_step_count > step_count
