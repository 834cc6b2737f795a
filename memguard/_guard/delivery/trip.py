"""The exception that stops a block, and the raising of it on the block's own thread."""

from __future__ import annotations

import sys
import weakref
from types import FrameType
from typing import NoReturn

from memguard._errors import BudgetExceeded
from memguard._guard import message, reporting
from memguard._guard.core import core
from memguard._guard.delivery import moments, native_calls, steps
from memguard._guard.delivery.delicate import STEPS_PER_GLIMPSE, Look
from memguard._guard.edges import uninterrupted
from memguard._guard.policy import Moment
from memguard._guard.scope import Scope, Stop, scopes_here

_INSISTING_TURN_COUNT = 200


class _Convertible(BaseException):
    """Python lets an object change its class only if the two have their first base in common."""


class Trip(_Convertible, KeyboardInterrupt):
    """A guard is stopping its block. It leaves the block as memguard.BudgetExceeded."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)
        for scope in scopes_here():  # here, since an asynchronous exception is sent as a class
            scope.note_trip_raised()
            if stop := scope.stop:
                stop.trips = [*(each for each in stop.trips if each()), weakref.ref(self)]


class SpentTrip(_Convertible, RuntimeError):
    """A guard stopped this work, and its block has ended since."""


def spend_trips(stop: Stop) -> None:
    """A task or a future may have kept one. Raised again later, it would pass for Ctrl-C."""
    for reference in stop.trips:
        if trip := reference():
            trip.__class__ = SpentTrip


def raise_trip(scope: Scope, stop: Stop, frame: FrameType) -> NoReturn:
    if scope.owner.block_stack(frame)[1]:
        raise Trip(message.headline(scope, stop.verdict))
    raise delivered_error(scope, stop)


def delivered_error(scope: Scope, stop: Stop) -> BudgetExceeded:
    """For a generator's consumer. A Trip would not pass the `with` there, so it would stay one."""
    try:
        stop.is_reporting = True
        stop.report = stop.report or reporting.at_stop(scope, stop.verdict, None, stop.is_refused)
        error = message.stop_error(scope, stop.verdict, stop.report)
    finally:
        stop.is_reporting = False
    scope.note_trip_raised()
    stop.is_delivered = True
    return error


@uninterrupted
def raise_if_due(frame: FrameType, look: Look) -> bool:
    """Raise a trip that is due in `frame`. Otherwise, return whether to look again at once."""
    is_soon = False
    for scope in scopes_here():
        if not (stop := scope.stop) or stop.is_reporting:
            continue
        if look is Look.STEP:
            scope.slot.answer(False)
        if look is Look.STEP and native_calls.is_following(stop, frame):
            moment = Moment.NEXT
        else:
            moment = moments.moment_at(scope, stop, frame, sys.exc_info()[1], look)
        if moment is Moment.NOW:
            moment = native_calls.moment(scope, stop, frame, look)
        if moment is Moment.NOW:
            if stop.is_ignored:
                core.prod(_INSISTING_TURN_COUNT)
            raise_trip(scope, stop, frame)
        if moment is Moment.NEXT and scope.owner.is_main:
            core.prod(STEPS_PER_GLIMPSE)
        elif moment is Moment.NEXT:
            steps.grant(scope.owner.thread_id)
        is_soon |= moment is not Moment.LATER
    return is_soon


def raise_at_step(frame: FrameType) -> bool:
    """The same for a thread that is traced or monitored, while it has steps left."""
    if steps.take() and core.unprodded(raise_if_due, frame, Look.STEP):
        return True
    steps.revoke()
    return False
