"""Interrupts a block whose guard has tripped.

The goal is to end the block at once, to run none of its lines afterwards but its handlers, and to
break less than Ctrl-C would. The interrupt is a KeyboardInterrupt, since `except Exception: pass`
would swallow any other error and lose rows. guard.py turns it into BudgetExceeded at the `with`.

What does not work:

- A signal or an asynchronous exception lands wherever Python looks for one, such as just after
  `logging` has taken its lock. And it comes once: scikit-learn catches KeyboardInterrupt and
  returns an untrained model, which the next line saves over a good one.
- Raising again after a pause is too late for that line.
- Knowing delicate code by its name misses most of it, and spares a runaway called `release`.

So from the trip until the block ends, its thread is traced (tracing.py), and before each
instruction `Delivery._step` applies one rule to the stack:

    The interrupt lands in the block's own code. Any other frame is left to return, unless it has
    outlasted its allowance.

A brief call thus ends whole, with its locks given back, and a long one is left from the frame that
makes it long. `Protection` lists the allowances. A signal (signals.py) ends a call that waits, and
a suspended asyncio task is cancelled.

What can still go wrong: like Ctrl-C, the interrupt may land between any two of the user's lines, or
in a library's long loop. A thread other than the main one gets it when its blocking call returns.
"""

from __future__ import annotations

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
from memguard._guard.core import core
from memguard._guard.delivery import signals, stacks, tracing
from memguard._guard.delivery.bytecode import offsets_in
from memguard._guard.delivery.tracing import Event
from memguard._guard.edges import is_uninterrupted, uninterrupted
from memguard._guard.importlib_bootstrap import import_library
from memguard._guard.os_threads import os_threads, touched_bytes
from memguard._guard.scope import Scope, Verdict, open_scopes, scopes_here
from memguard._profile import frames
from memguard._sizes import MIB


class _Convertible(BaseException):
    """Python lets an object change its class only if the two have their first base in common."""


class BudgetInterrupt(_Convertible, KeyboardInterrupt):
    """A guard is stopping its block. It leaves the block as memguard.BudgetExceeded."""


class ExpiredInterrupt(_Convertible, RuntimeError):
    """A guard stopped this work, and its block has ended since."""


class State(enum.Enum):
    DUE = enum.auto()  # the guard has tripped, and the block does not know
    UNWINDING = enum.auto()  # it has had an interrupt, a refused allocation or a cancel
    DELIVERED = enum.auto()  # the guard is in a generator, whose consumer has had BudgetExceeded


class Protection(enum.IntEnum):
    """What a frame gives to itself and to all that it calls. The highest on the stack counts."""

    NONE = 0  # so only the frames of libraries have an allowance, and a small one
    ENTRY = 1  # of a `with`
    EXIT = 2  # of a `with`, or a `finally`
    HANDLER = 3  # of an error that was raised since the trip
    FULL = 4  # our own code, a finalizer, a signal's handler, a library's import


# By protection: how far a frame may grow, and for how long one call may block.
_ALLOWED_BYTES = (1 * MIB, 64 * MIB, 64 * MIB, 4 * MIB, math.inf)
_ALLOWED_WAIT_S = (0.5, 5.0, 5.0, math.inf, math.inf)
_BRIEF_STEP_COUNT = 2000  # an entry or exit that takes more may grow only as far as a handler
_OTHER_THREADS_GROWTH_BYTES = 16 * MIB  # more ends a library's allowance too
_FAR_OVER_BYTES = 64 * MIB  # from here a library may not make one more large call


class _Reading(NamedTuple):
    at_s: float
    used_bytes: int  # by this process
    step_count: int
    touched_bytes: int  # by the block's thread, or 0 if the system does not tell


class Delivery:
    """Of one trip. The poller calls `offer` until the block has ended; the rest runs in that."""

    def __init__(self, scope: Scope, verdict: Verdict) -> None:
        self._scope: Scope = weakref.proxy(scope)
        self._verdict = verdict
        self.state = State.DUE
        self.oom_is_imminent = False
        self.cancel_count = 0  # of the block's asyncio task
        self._step_count = 0
        self._since = self._read()  # the trip, and then the last interrupt
        self._first_seen: dict[int, _Reading] = {}  # by a frame's id: where its allowance begins
        self._error_ids: set[int] = set()  # raised since the trip; no older error can share an id
        self._is_handling = False  # one of those, when the block last ran
        self._interrupts: list[weakref.ref[BaseException]] = []
        self._wait: tuple[object, float] | None = None  # where signals find the block, since when
        # Tracing is slow, so protected code runs untraced until one of these frames goes on.
        self._paused_until: set[int] = set()

    def offer(self) -> None:
        owner = self._scope.owner
        self._paused_until.clear()
        tracing.follow(self._scope.slot, owner.block_stack(frames.frame_of(owner.thread_id)))
        # To a running task too: one that awaits in a tight loop may never be seen suspended.
        if owner.task and not owner.task.done() and self.is_cancel_due():
            with suppress(RuntimeError):  # the loop has closed
                owner.task.get_loop().call_soon_threadsafe(self._cancel_task, self._since)
        if owner.is_main and not owner.is_suspended():
            signals.send()

    def is_cancel_due(self) -> bool:
        """For the block's task or query, which is to be ended as a call that waits would be."""
        if self._is_handling or self._scope.slot.refusals()[0]:
            return self.has_grown()
        protection = self._protection(self._scope.owner.present_stack(), None)[0]
        is_first = self.state is State.DUE and protection is Protection.NONE
        has_lasted = time.monotonic() - self._since.at_s > _ALLOWED_WAIT_S[protection]
        return is_first or has_lasted or self.has_grown(protection)

    def has_grown(self, protection: Protection = Protection.HANDLER) -> bool:
        return self._growth_bytes(self._since) > self._allowed_bytes(protection)

    def interrupt(self, stack: list[FrameType]) -> NoReturn:
        scope, verdict = self._scope, self._verdict
        self._unwind(stack)
        if stack and scope.owner.holds_with(stack[-1]):
            self._interrupts = [each for each in self._interrupts if each()]
            raise self._noted(BudgetInterrupt(message.headline(scope, verdict)))
        # A generator's consumer is outside the `with`, so an interrupt would stay one.
        raise message.stop_error(scope, verdict, reporting.at_stop(scope, verdict, None))

    def expire(self) -> None:
        """A task or a future may have kept one. Raised again later, it would pass for Ctrl-C."""
        for reference in self._interrupts:
            if interrupt := reference():
                interrupt.__class__ = ExpiredInterrupt

    def _step(self, frame: FrameType) -> bool:
        """Before one instruction. Returns whether to go on tracing this frame."""
        at, offsets = frame.f_lasti, offsets_in(frame.f_code)
        if at not in offsets.landings:
            return True
        is_in_clean_up = id(sys.exc_info()[1]) in self._error_ids or at in offsets.exits
        if self._paused_until and is_in_clean_up and not (at in offsets.turns and self.has_grown()):
            return True
        self._paused_until.clear()
        stack = self._scope.owner.block_stack(frame)
        protection, depth = self._protection(stack, sys.exc_info()[1])
        if not stack or protection is Protection.FULL:
            return (not depth and at in offsets.returns) or self._pause(stack, depth)
        if not (self.oom_is_imminent or stacks.can_raise(stack, self._scope.slot)):
            return self._pause(stack, 1)
        self._wait, self._is_handling = None, protection is Protection.HANDLER
        self._step_count += 1
        now = self._see(stack)
        if self._may_land(stack, protection, now):
            self.interrupt(stack)
        if protection is Protection.NONE:
            return True
        grown = (
            n for n, each in enumerate(stack) if self._has_outgrown(each, Protection.HANDLER, now)
        )
        depth = min(depth, next(grown, depth))
        return self._pause(stack, depth)

    def _may_land(self, stack: list[FrameType], protection: Protection, now: _Reading) -> bool:
        """The rule."""
        frame, callers = stack[0], stack[1:]
        at, offsets = frame.f_lasti, offsets_in(frame.f_code)
        if protection is Protection.NONE:
            if stacks.is_own(stack):
                return True
            # It has swallowed the error, and a `with` that ends with its call would commit.
            if at in offsets.returns and self._was_interrupted(frame) and stacks.is_own(callers):
                return True
        # Ctrl-C lands in these three places. The standard library bears only the first.
        if at in offsets.turns and self._has_outlasted(frame, protection, now):
            return True
        if at == offsets.start and callers and not stacks.is_standard(callers):
            return self._has_outlasted(callers[0], protection, now)
        if at in offsets.after_calls and not protection and not stacks.is_standard(stack):
            return self._has_outlasted(frame, protection, now)
        return False

    def _signalled(self, frame: FrameType, is_blocked: bool) -> None:
        """The rule, in a native call. It is in one if two signals come with no step between."""
        stack = self._scope.owner.block_stack(frame)
        place = id(frame), frame.f_lasti, is_blocked  # a wait that has just ended is another place
        protection = self._protection(stack, sys.exc_info()[1])[0]
        if not stack or protection is Protection.FULL:
            return
        now = self._see(stack)
        if not self._wait or self._wait[0] != place:
            self._wait = place, now.at_s
            return
        has_lasted = now.at_s - self._wait[1] > _ALLOWED_WAIT_S[protection]
        if protection is not Protection.NONE:
            may_land = is_blocked and has_lasted
        elif is_blocked or not stacks.is_standard(stack):  # or it may have just taken a lock
            may_land = has_lasted or self.state is State.DUE or stacks.is_own(stack)
        else:
            may_land = False
        if (may_land or (self._has_outgrown(frame, protection, now) and not is_blocked)) and (
            self.oom_is_imminent or stacks.can_raise(stack, self._scope.slot, is_signalled=True)
        ):
            self.interrupt(stack)

    def _protection(
        self, stack: list[FrameType], handled: BaseException | None
    ) -> tuple[Protection, int]:
        """The highest, and the depth of the outermost frame that gives it."""
        found = [(Protection.NONE, 0)]
        if handled and self._is_of_the_stop(handled):
            catcher = handled.__traceback__ and handled.__traceback__.tb_frame
            found.append((Protection.HANDLER, stack.index(catcher) if catcher in stack else 0))
        waited_for = signals.handler_code_ids() if self._scope.owner.is_main else set()
        waited_for.add(id(import_library.__code__))
        for depth, frame in reversed(list(enumerate(stack))):
            # The outermost frame is the block itself, which may be a signal's handler.
            is_waited_for = id(frame.f_code) in waited_for and frame is not stack[-1]
            if is_uninterrupted(frame) or (is_waited_for and not self.oom_is_imminent):
                return Protection.FULL, depth
            if frame.f_lasti in (offsets := offsets_in(frame.f_code)).exits:
                found.append((Protection.EXIT, depth))
            elif frame.f_lasti in offsets.entries and not self._was_interrupted(frame):
                found.append((Protection.ENTRY, depth))
        return max(found)

    def _is_of_the_stop(self, handled: BaseException | None) -> bool:
        """An older error's handler is ordinary code, as in `except FileNotFoundError: train()`."""
        if handled is self._scope.owner.handled_error:
            return False
        is_ctrl_c = self.state is State.DUE and isinstance(handled, KeyboardInterrupt)
        return is_ctrl_c or any(id(each) in self._error_ids for each in error_chain(handled))

    def _was_interrupted(self, frame: FrameType) -> bool:
        return self._first_seen.get(id(frame)) is self._since

    def _has_outlasted(self, frame: FrameType, protection: Protection, now: _Reading) -> bool:
        then = self._first_seen[id(frame)]
        if protection is Protection.NONE:
            over_bytes = self._scope.usage.latest.used_bytes - self._scope.terms.threshold_bytes
            is_urgent = self.oom_is_imminent or over_bytes > _FAR_OVER_BYTES
            if (
                now.at_s - then.at_s > _ALLOWED_WAIT_S[protection]
                or self._growth_bytes(then) > _OTHER_THREADS_GROWTH_BYTES
                or (is_urgent and self.state is State.DUE and not stacks.is_standard([frame]))
            ):
                return True
        return self._has_outgrown(frame, protection, now)

    def _has_outgrown(self, frame: FrameType, protection: Protection, now: _Reading) -> bool:
        """Page faults tell at once, and of this thread alone. They do not tell what was freed."""
        then = self._first_seen[id(frame)]
        allowed_bytes = self._allowed_bytes(protection, now.step_count - then.step_count)
        has_grown = self._growth_bytes(then) > allowed_bytes
        if not now.touched_bytes:
            return has_grown
        # Not the whole allowance, since a huge page is one fault.
        has_touched = now.touched_bytes - then.touched_bytes > min(allowed_bytes, 4 * MIB)
        return has_touched and (has_grown or protection is Protection.NONE)

    def _allowed_bytes(self, protection: Protection, step_count: int = 0) -> float:
        is_lenient = step_count < _BRIEF_STEP_COUNT and not self.oom_is_imminent
        most_bytes = math.inf if is_lenient else _ALLOWED_BYTES[Protection.HANDLER]
        return min(_ALLOWED_BYTES[protection], most_bytes)

    def _growth_bytes(self, then: _Reading) -> int:
        """None counts while there is room, as there is after one large request was refused."""
        latest, verdict = self._scope.usage.latest, self._verdict
        needed_bytes = verdict.used_bytes + verdict.requested_bytes
        is_over = latest.used_bytes >= min(self._scope.terms.threshold_bytes, needed_bytes)
        return latest.root_bytes - then.used_bytes if is_over else 0

    def _read(self) -> _Reading:
        used_bytes = self._scope.usage.latest.root_bytes
        return _Reading(time.monotonic(), used_bytes, self._step_count, touched_bytes())

    def _see(self, stack: list[FrameType]) -> _Reading:
        self._scope.slot.answer(False)  # the gate need not refuse a thread that can be interrupted
        now = self._read()
        for frame in stack:
            self._first_seen.setdefault(id(frame), now)
        return now

    def _pause(self, stack: list[FrameType], depth: int) -> bool:
        self._first_seen = {id(f): t for f in stack if (t := self._first_seen.get(id(f)))}
        self._paused_until.update([self._scope.owner.holder[0], *map(id, stack[depth:])])
        return bool(stack) and not depth

    def _noted(self, interrupt: BaseException) -> BaseException:
        """A variable in the frame that raises would keep it, and the block's memory, in a cycle."""
        self._interrupts.append(weakref.ref(interrupt))
        self._error_ids.add(id(interrupt))
        return interrupt

    def _unwind(self, stack: list[FrameType]) -> None:
        if self.state is not State.UNWINDING:
            self._error_ids.clear()
        self.state, self._since, self._is_handling = State.UNWINDING, self._read(), True
        self._first_seen = dict.fromkeys(map(id, stack), self._since)
        self._wait = None
        self._paused_until.clear()
        self._scope.slot.answer(True)
        tracing.follow(self._scope.slot, stack)

    def _cancel_task(self, since: _Reading) -> None:
        with suppress(ReferenceError):  # the guard has ended
            if self._scope.is_open and since is self._since and self.is_cancel_due():
                self.cancel_count += 1
                self._unwind(self._scope.owner.present_stack())
                self._scope.owner.task.cancel()

    def _traced(self, frame: FrameType, event: Event, error: BaseException | None) -> bool:
        """Returns whether to trace this frame's instructions."""
        if event == "call":  # a new frame may have the id of one that has returned
            self._first_seen.pop(id(frame), None)
        if (owner := self._scope.owner).is_suspended():
            return False
        if event == "error":
            if self._scope.slot.refusals()[0]:
                self._unwind(owner.block_stack(frame))
            self._error_ids.add(id(error))
            if id(frame) in self._paused_until:
                self._paused_until.clear()
            if isinstance(error, BudgetExceeded) and owner.is_consumer(frame):
                self.state = State.DELIVERED
            return True
        if event != "instruction":
            return True
        return self.state is not State.DELIVERED and self._step(frame)


_by_thread: dict[int, list[Delivery]] = {}  # those under way, outermost first
_await_verdict: Callable[[FrameType], object]


def listen(scope: Scope, await_verdict: Callable[[FrameType], object]) -> None:
    """As a guard opens, on its thread."""
    global _await_verdict
    _await_verdict = await_verdict
    tracing.listen(_on_event)
    if scope.owner.is_main:
        core.listen(await_verdict)
        signals.listen(_on_signal)


def is_under_way(scope: Scope) -> bool:
    return bool(scope.stop and scope.stop.delivery in _by_thread.get(scope.owner.thread_id, ()))


def update() -> list[Delivery]:
    """After a trip, or when a guard has closed. Returns the deliveries that are under way."""
    global _by_thread
    by_thread: dict[int, list[Delivery]] = {}
    for scope in list(open_scopes):
        if scope.is_open and scope.stop:
            delivery = scope.stop.delivery
            if delivery.state is State.DELIVERED and delivery.has_grown():
                delivery.state = State.DUE
            if delivery.state is not State.DELIVERED:
                by_thread.setdefault(scope.owner.thread_id, []).append(delivery)
    _by_thread = by_thread
    # A thread with several deliveries cannot be paused for one of them.
    tracing.paused = {key: one._paused_until for key, (one, *more) in by_thread.items() if not more}
    if not by_thread:
        tracing.stop(has_guards=bool(open_scopes))
    if not any(scope.owner.is_main for scope in list(open_scopes)):
        signals.stop_listening()
    return [delivery for deliveries in by_thread.values() for delivery in deliveries]


@uninterrupted
def _on_event(frame: FrameType, event: Event, error: BaseException | None) -> bool | None:
    """None if this thread need not be traced at all."""
    thread_id = os_threads.get_ident()
    if event == "error" or thread_id not in _by_thread:
        is_refused = core.has_refused() and any(s.slot.refusals()[0] for s in scopes_here())
        if is_refused and event == "error":
            _await_verdict(frame)
        if thread_id not in _by_thread:
            return False if is_refused else None
    is_wanted = False
    for delivery in _by_thread.get(thread_id, ()):
        is_wanted |= delivery._traced(frame, event, error)
    return is_wanted


@uninterrupted
def _on_signal(frame: FrameType, is_blocked: bool) -> bool:
    """Returns whether the signal was ours."""
    deliveries = _by_thread.get(os_threads.get_ident(), ())
    for delivery in deliveries:
        if delivery.state is not State.DELIVERED and not delivery._scope.owner.is_suspended():
            delivery._signalled(frame, is_blocked)
    return any(scope.stop for scope in list(open_scopes))
