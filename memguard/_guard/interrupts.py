"""The exception that stops a block, while it is still inside the block."""

from __future__ import annotations

import weakref

from memguard._guard.scope import Scope

_serials: weakref.WeakKeyDictionary[BaseException, int] = weakref.WeakKeyDictionary()


class _Convertible(BaseException):
    """Python lets an object change its class only if the two have their first base in common."""


class BudgetInterrupt(_Convertible, KeyboardInterrupt):
    """A guard is stopping its block. It leaves the block as memguard.BudgetExceeded."""


class ExpiredInterrupt(_Convertible, RuntimeError):
    """A guard stopped this work, and its block has ended since."""


def new_interrupt(scope: Scope, text: str) -> BudgetInterrupt:
    _serials[interrupt := BudgetInterrupt(text)] = scope.serial
    return interrupt


def expire_interrupts(scope: Scope) -> None:
    """A task or a future may have kept one. Raised again later, it would pass for Ctrl-C."""
    for reference in _serials.keyrefs():
        if (interrupt := reference()) and _serials[interrupt] == scope.serial:
            interrupt.__class__ = ExpiredInterrupt
