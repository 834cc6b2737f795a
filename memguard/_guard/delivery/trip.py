"""The exception that stops a block, and the raising of it on the block's own thread."""

from __future__ import annotations

import sys
from types import FrameType
from typing import NoReturn

from memguard._guard import message
from memguard._guard.core import core
from memguard._guard.delivery import moments
from memguard._guard.policy import Moment
from memguard._guard.scope import Scope, scopes_here

_INSISTING_TURN_COUNT = 200


class Trip(KeyboardInterrupt):
    """A guard is stopping its block. It leaves the block as memguard.BudgetExceeded."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)
        for scope in scopes_here():  # here, since an asynchronous exception is sent as a class
            scope.note_trip_raised()


def raise_trip(scope: Scope, frame: FrameType) -> NoReturn:
    assert scope.stop
    if scope.owner.block_stack(frame)[1]:
        raise Trip(message.headline(scope, scope.stop.verdict))
    scope.note_trip_raised()  # no edge of the guard is on the stack to convert a Trip
    raise message.stop_error(scope, scope.stop.verdict)


def raise_if_due(frame: FrameType, *, is_between_bytecodes: bool) -> bool:
    """Otherwise, returns whether to look again at the next chance."""
    is_soon = False
    for scope in scopes_here():
        if not scope.stop:
            continue
        if is_between_bytecodes:
            scope.slot.answer(False)
        moment = moments.moment_at(scope, frame, sys.exc_info()[1])
        if moment is Moment.NOW and not moments.is_native_code_ready(
            scope, frame, is_between_bytecodes=is_between_bytecodes
        ):
            moment = Moment.LATER if is_between_bytecodes else Moment.SOON
        if moment is Moment.NOW:
            if scope.stop.is_ignored:
                core.prod(_INSISTING_TURN_COUNT)
            raise_trip(scope, frame)
        is_soon |= moment is Moment.SOON
    return is_soon
