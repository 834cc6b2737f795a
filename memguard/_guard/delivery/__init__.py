"""Raises a trip inside the guarded block, and nowhere else.

Inside the block a trip is a KeyboardInterrupt. `except Exception: pass` in a loop would swallow an
ordinary error and silently lose rows, and Ctrl-C is the one interruption that libraries are written
to clean up after. The guard turns it into BudgetExceeded at the block's edge.

The main thread is reached by the gate's alert (_native/prod.c) and by a signal (main_thread.py),
other threads through the interpreter (threads.py), and a suspended asyncio task by cancelling it
(tasks.py). The poller keeps offering a trip until the block has ended, so declining is always safe.
moments.py declines wherever raising would do more harm than Ctrl-C, or Ctrl-C is known to do any,
delicate.py wherever it would leave a lock held or a clean-up undone, and native_calls.py under a
library that may not survive it.

What can still go wrong: like Ctrl-C, a trip may land at any line of the user's, and a thread other
than the main one gets it only when its blocked call returns.
"""

from __future__ import annotations

from memguard._guard.delivery import main_thread, native_calls, tasks, threads
from memguard._guard.delivery.delicate import Look
from memguard._guard.delivery.main_thread import listen
from memguard._guard.delivery.moments import is_in_our_code
from memguard._guard.delivery.trip import SpentTrip, Trip, raise_if_due, raise_trip, spend_trips
from memguard._guard.scope import Scope, open_scopes

__all__ = [
    "Look",
    "SpentTrip",
    "Trip",
    "is_in_our_code",
    "listen",
    "offer",
    "raise_if_due",
    "raise_trip",
    "settle",
    "spend_trips",
]


def offer(scope: Scope) -> None:
    """From the poller: have the block raise, if this is a good moment."""
    if not scope.is_open or (scope.stop and scope.stop.is_reporting):
        return
    tasks.offer(scope)
    if tasks.is_suspended(scope):
        return
    if scope.stop:
        native_calls.look_again(scope.stop)
    if scope.stop and scope.stop.is_in_unprotected_loop:
        scope.stop.is_in_unprotected_loop = False  # so that signals resume if it goes on to wait
        threads.offer(scope)
    elif scope.owner.is_main and main_thread.is_listening():
        main_thread.offer()
    else:
        threads.offer(scope)


def settle() -> None:
    """After a guard has closed: undo what the open ones no longer need."""
    if not any(scope.stop for scope in open_scopes):
        threads.stop_watching()
    if not any(scope.owner.is_main for scope in open_scopes):
        main_thread.stop_listening()
