"""Interrupts a block whose guard has tripped.

The goal is to end the block at once, to run none of its lines afterwards but its handlers, and to
break less than Ctrl-C would. The interrupt is a KeyboardInterrupt, since `except Exception: pass`
would swallow any other error and lose rows. guard.py turns it into BudgetExceeded at the `with`.

A signal alone does not work. It lands wherever Python looks for one, such as just after `logging`
has taken its lock. And it comes once: scikit-learn catches KeyboardInterrupt and returns an
untrained model, which the next line saves over a good one. Nor does a list of delicate functions:
it misses most of them, and spares a runaway that is called `release`.

So from the trip until the block ends, its thread is traced, and one rule is applied to its stack:

    The interrupt lands in the block's own code, outside clean-up. Any other frame is left to
    return, unless it has outlasted its allowance.

A brief call thus ends whole, with its locks given back, and a long one is left from the frame that
makes it long. A signal ends a call that waits, and a suspended asyncio task is cancelled.

What can still go wrong: like Ctrl-C, the interrupt may land between any two of the user's lines, or
in a library's long loop. A thread other than the main one gets it when its blocking call returns.
"""

import enum
import math
import sys
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import NamedTuple, NoReturn

from memguard._errors import BudgetExceeded, error_chain
from memguard._guard import message, reporting
from memguard._guard.block import is_uninterrupted, uninterrupted
from memguard._guard.core import core
from memguard._guard.delivery import signals, stacks, tracing
from memguard._guard.delivery.bytecode import offsets_in
from memguard._guard.delivery.stacks import Protection
from memguard._guard.interrupts import new_interrupt
from memguard._guard.os_threads import os_threads, touched_bytes
from memguard._guard.owner import is_coroutine
from memguard._guard.scope import Scope, Verdict, open_scopes, scopes_here
from memguard._profile import frames
from memguard._sizes import MIB

# The allowances. A library's frame may touch less than the gate would let it. The process may grow
# more, since that can be another thread's doing. Far over the budget, one more call could be fatal.
_LIBRARY_TOUCH_BYTES, _LIBRARY_GROWTH_BYTES, _FAR_OVER_BYTES = MIB, 16 * MIB, 64 * MIB
# Clean-up runs until it is a runaway itself. A brief entry or exit may grow further.
_CLEAN_UP_BYTES, _BRIEF_BYTES, _BRIEF_STEP_COUNT = 4 * MIB, 64 * MIB, 2000
_SECONDS = {Protection.NONE: 0.5, Protection.ENTER_EXIT: 5.0}  # for a library's frame; for one wait


class State(enum.Enum):
    DUE = enum.auto()  # the guard has tripped, and the block does not know
    UNWINDING = enum.auto()  # it has had an interrupt, a refused allocation or a cancel
    DELIVERED = enum.auto()  # the guard is in a generator, whose consumer has had BudgetExceeded


class _Reading(NamedTuple):
    at_s: float
    step_count: int
    used_bytes: int  # by this process
    touched_bytes: int  # by the block's thread, or 0 if the system does not tell


class Delivery:
    """Of one trip. The poller calls `follow` and `wake`; the block's thread applies the rule."""

    def __init__(self, scope: Scope, verdict: Verdict) -> None:
        self._scope: Scope = weakref.proxy(scope)
        self._verdict, self.state = verdict, State.DUE
        self.cancel_count = 0  # of the block's asyncio task
        self._error_ids: set[int] = set()  # raised since the trip; no older error can share an id
        self._wait: tuple[object, float] | None = None  # where signals find the block, since when
        # At the trip or the last interrupt, and when the block was last seen.
        self._since = self._now = _Reading(time.monotonic(), 0, self._own_bytes(), 0)
        self._stack: dict[FrameType, _Reading] = {}  # then, with the start of each allowance
        self._protection, self._protector_id, self._is_handling = Protection.NONE, 0, False

    def follow(self) -> None:
        owner = self._scope.owner
        tracing.follow(self._scope.native, owner.block_stack(frames.frame_of(owner.thread_id)))

    def wake(self) -> None:
        owner = self._scope.owner
        # To a running task too: one that awaits in a tight loop may never be seen suspended.
        if owner.task and not owner.task.done() and self.is_cancel_due():
            with suppress(RuntimeError):  # the loop has closed
                owner.task.get_loop().call_soon_threadsafe(self._cancel_task, self._since)
        if owner.is_main and not owner.is_suspended():
            signals.send()

    def is_cancel_due(self) -> bool:
        """For the block's task or query, which is ended as a call that waits would be."""
        if self._is_handling or self._scope.native.refusals()[0]:
            return self.has_grown()
        protection = stacks.protection(self._scope.owner.present_stack(), self._scope)[0]
        if self.state is State.DUE and not protection:
            return True
        has_lasted = time.monotonic() - self._since.at_s > _SECONDS.get(protection, math.inf)
        return has_lasted or self.has_grown(_BRIEF_BYTES if protection else _CLEAN_UP_BYTES)

    def has_grown(self, by_bytes: int = _CLEAN_UP_BYTES, then: _Reading | None = None) -> bool:
        """Growth below the threshold does not count, as after a large allocation was refused."""
        latest, verdict = self._scope.usage.latest, self._verdict
        needed_bytes = verdict.used_bytes + verdict.requested_bytes
        own_bytes, threshold_bytes = self._own_bytes(), self._scope.settings.threshold_bytes
        is_over = own_bytes + latest.others_bytes >= min(threshold_bytes, needed_bytes)
        return is_over and own_bytes - (then or self._since).used_bytes > by_bytes

    def interrupt(self, stack: list[FrameType]) -> NoReturn:
        scope, verdict = self._scope, self._verdict
        self._unwind(stack)
        if stack and scope.owner.holds_with(stack[-1]):
            raise new_interrupt(scope, message.headline(scope, verdict))
        # A generator's consumer is outside the `with`, so an interrupt would stay one.
        raise message.stop_error(scope, verdict, reporting.at_stop(scope, verdict, None))

    def on_call(self, frame: FrameType, _none: object) -> bool:
        """These return whether to trace the frame. It is slow, so protected code calls untraced."""
        if self._protection is Protection.FULL and self._scope.owner.holds_with(frame):
            self._protection = Protection.NONE  # it goes on, after other code has run
        if not self._protection or (frame in self._stack and is_coroutine(frame)):
            return True
        caller = frame.f_back if self._protection is not Protection.FULL else None
        if not caller or caller not in self._stack:
            return False
        self._now = self._read()  # a native loop may run none of its caller's instructions
        return self._has_outlasted(caller)

    def on_error(self, frame: FrameType, error: object) -> bool:
        if self._scope.native.refusals()[0]:
            self._unwind(self._scope.owner.block_stack(frame))
        self._error_ids.add(id(error))
        if isinstance(error, BudgetExceeded) and self._scope.owner.is_consumer(frame):
            self.state, self._stack = State.DELIVERED, {}
        return True

    def on_instruction(self, frame: FrameType, _none: object) -> bool:
        if self._protection is not Protection.FULL:  # spares reading the code of each import
            at, offsets = frame.f_lasti, offsets_in(frame.f_code)
            is_cleaning_up = id(sys.exc_info()[1]) in self._error_ids or at in offsets.exits
            is_known = is_cleaning_up and self._protection and id(frame) == self._protector_id
            may_be_runaway = at in offsets.loop_heads and self.has_grown()
            if at not in offsets.safe_points or (is_known and not may_be_runaway):
                return True
        if not (stack := self._see(frame, is_signalled=False)):
            return False
        self._wait = None
        if self._may_land(stack):
            self.interrupt(stack)
        # What another frame protects runs untraced, until that frame has become the runaway.
        protector = next(each for each in stack if id(each) == self._protector_id)
        return frame is protector or self._has_outlasted(protector, spares_brief=False)

    def on_signal(self, frame: FrameType, is_blocked: bool) -> None:
        """The block is inside a native call if two signals come with no instruction between."""
        stack = self._see(frame, is_signalled=True)
        # A wait that has just ended counts as another location.
        location = id(frame), frame.f_lasti, is_blocked
        if not (stack and self._wait and self._wait[0] == location):
            self._wait = location, self._now.at_s
            return
        if not self._protection:
            may_land = self.state is State.DUE or stacks.is_own(stack) or self._has_outlasted(frame)
        elif is_blocked:
            may_land = self._now.at_s - self._wait[1] > _SECONDS.get(self._protection, math.inf)
        else:
            may_land = self._has_outlasted(frame)
        if may_land:
            self.interrupt(stack)

    def _may_land(self, stack: list[FrameType]) -> bool:
        """The rule."""
        frame, callers = stack[0], stack[1:]
        at, offsets = frame.f_lasti, offsets_in(frame.f_code)
        if at not in offsets.safe_points:
            return False
        if not self._protection:
            # A library returns with the error swallowed. If that ends a `with`, it would commit.
            has_swallowed = at in offsets.returns and self._stack[frame] is self._since
            if stacks.is_own(stack) or (has_swallowed and stacks.is_own(callers)):
                return True
        # Ctrl-C lands in these three places. The standard library bears only the first.
        if at in offsets.loop_heads and self._has_outlasted(frame):
            return True
        if at == offsets.start and callers and not stacks.is_standard(callers):
            return self._has_outlasted(callers[0])
        is_after_call = at in offsets.after_calls and not self._protection
        return is_after_call and not stacks.is_standard(stack) and self._has_outlasted(frame)

    def _has_outlasted(self, frame: FrameType, *, spares_brief: bool = True) -> bool:
        now, then, usage = self._now, self._stack[frame], self._scope.usage
        # Page faults tell at once, and of this thread alone, but not what it has freed.
        touched_bytes = now.touched_bytes - then.touched_bytes
        if self._protection:
            is_brief = spares_brief and now.step_count - then.step_count < _BRIEF_STEP_COUNT
            is_spared = is_brief and not (self._is_handling or usage.oom_is_imminent)
            has_grown = self.has_grown(_BRIEF_BYTES if is_spared else _CLEAN_UP_BYTES, then)
            return has_grown and (touched_bytes > _CLEAN_UP_BYTES or not now.touched_bytes)
        is_far_over = (
            usage.latest.used_bytes > self._scope.settings.threshold_bytes + _FAR_OVER_BYTES
        )
        is_urgent = self.state is State.DUE and (is_far_over or usage.oom_is_imminent)
        return (
            now.at_s - then.at_s > _SECONDS[Protection.NONE]
            or touched_bytes > _LIBRARY_TOUCH_BYTES
            or self.has_grown(_LIBRARY_GROWTH_BYTES, then)
            or (is_urgent and not stacks.is_standard([frame]))
        )

    def _see(self, frame: FrameType, *, is_signalled: bool) -> list[FrameType]:
        """The block's stack, or none if nothing may land in it."""
        scope, handled = self._scope, sys.exc_info()[1]
        if not (stack := scope.owner.block_stack(frame)):
            self._protection = Protection.FULL
            return []
        # An older error's handler is ordinary code, as in `except FileNotFoundError: train()`.
        self._is_handling = handled is not scope.owner.handled_error and (
            any(id(each) in self._error_ids for each in error_chain(handled))
            or (self.state is State.DUE and isinstance(handled, KeyboardInterrupt))
        )
        interrupted = [each for each, then in self._stack.items() if then is self._since]
        self._protection, depth = stacks.protection(
            stack, scope, handled if self._is_handling else None, interrupted
        )
        if self._protection is Protection.FULL or not stacks.can_raise(stack, scope, is_signalled):
            self._protection = Protection.FULL
            return []
        scope.native.answer(False)  # the gate need not refuse a thread that can be interrupted
        self._now = self._read()
        self._stack = {each: self._stack.get(each, self._now) for each in stack}
        self._protector_id = id(stack[depth])
        return stack

    def _read(self) -> _Reading:
        step_count = self._now.step_count + 1
        return _Reading(time.monotonic(), step_count, self._own_bytes(), touched_bytes())

    def _own_bytes(self) -> int:
        """The poller's figure may be old, since it has to wait for the GIL and for a core."""
        return core.own_bytes() or self._scope.usage.latest.root_bytes

    def _unwind(self, stack: list[FrameType]) -> None:
        if self.state is not State.UNWINDING:
            self._error_ids.clear()
        self.state, self._since, self._wait = State.UNWINDING, self._read(), None
        self._stack = dict.fromkeys(stack, self._since)
        self._protection, self._protector_id, self._is_handling = Protection.HANDLER, 0, True
        self._scope.native.answer(True)
        tracing.follow(self._scope.native, stack)

    def _cancel_task(self, since: _Reading) -> None:
        if self in in_progress and since is self._since and self.is_cancel_due():
            self.cancel_count += 1
            self._unwind(self._scope.owner.present_stack())
            self._scope.owner.task.cancel()


in_progress: dict[Delivery, Scope] = {}  # outermost first; it is replaced, and never changed
_await_verdict: Callable[[FrameType], object]


def listen(scope: Scope, await_verdict: Callable[[FrameType], object]) -> None:
    """As a guard opens, on its thread."""
    global _await_verdict
    _await_verdict = await_verdict
    tracing.listen(_on_event)
    if scope.owner.is_main:
        core.listen(await_verdict)
        signals.listen(_on_signal)


def update() -> None:
    """After a trip, or when a guard has closed."""
    global in_progress
    tripped = {s.stop.delivery: s for s in list(open_scopes) if s.is_open and s.stop}
    for delivery in {*tripped, *in_progress}:
        if delivery not in tripped:
            delivery._stack = {}  # its frames hold the block's memory
        elif delivery.state is State.DELIVERED and delivery.has_grown():
            delivery.state = State.DUE
    in_progress = {each: tripped[each] for each in tripped if each.state is not State.DELIVERED}
    if not in_progress:
        tracing.stop()
    if not any(scope.owner.is_main for scope in list(open_scopes)):
        signals.stop_listening()


@uninterrupted
def _on_event(frame: FrameType, event: str, error: object) -> bool | None:
    """Whether to trace the frame's instructions, or None if the thread need not be traced."""
    is_wanted = None
    if core.has_refused() and any(scope.native.refusals()[0] for scope in scopes_here()):
        is_wanted = False
        if event == "on_error":
            _await_verdict(frame)
    for delivery, scope in in_progress.items():
        if scope.owner.thread_id == os_threads.get_ident() and scope.is_open:
            is_wanted = bool(is_wanted)
            if delivery.state is not State.DELIVERED and not scope.owner.is_suspended():
                is_own_call = signals.is_in_handler and scope.owner.is_main
                is_wanted |= not is_own_call and getattr(delivery, event)(frame, error)
    return is_wanted


def _on_signal(frame: FrameType, is_blocked: bool) -> bool:
    """Returns whether the signal was ours."""
    if not any(map(is_uninterrupted, frames.stack(frame))):  # such as in the middle of the rule
        for scope in scopes_here():
            if scope.stop and scope.stop.delivery.state is not State.DELIVERED:
                scope.stop.delivery.on_signal(frame, is_blocked)
    return any(scope.stop for scope in list(open_scopes))
