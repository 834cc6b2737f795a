"""Decides what a tripped block raises, given the error that has reached its exit."""

from __future__ import annotations

import dis

from memguard._errors import error_chain
from memguard._guard.delivery import State
from memguard._guard.interrupts import BudgetInterrupt, ExpiredInterrupt
from memguard._guard.scope import Scope, Stop


def ctrl_c_in(error: BaseException | None, scope: Scope) -> KeyboardInterrupt | None:
    """A real Ctrl-C that is on its way out of the block, even if another error has overtaken it."""
    earlier = {id(each) for each in error_chain(scope.owner.handled_error)}
    for each in error_chain(error):
        if isinstance(each, KeyboardInterrupt) and id(each) not in earlier and not _is_ours(each):
            return each
    return None


def is_replaceable(error: BaseException | None, scope: Scope, stop: Stop) -> bool:
    """Whether BudgetExceeded should replace this error. It also takes back our cancellations."""
    task, other_cancel_count = scope.owner.task, 0
    for _ in range(stop.delivery.cancel_count if hasattr(task, "uncancel") else 0):
        other_cancel_count = task.uncancel()
    if type(error).__name__ == "CancelledError":
        return bool(stop.delivery.cancel_count) and not other_cancel_count
    if isinstance(error, GeneratorExit):
        return stop.delivery.state is State.DUE and not stop.verdict.is_refused
    if isinstance(error, SystemExit):  # some frameworks exit when they catch Ctrl-C
        return not error.code or any(
            isinstance(each, BudgetInterrupt) for each in error_chain(error)
        )
    return True


def cause(error: BaseException | None) -> BaseException | None:
    """A library's own error is worth showing, but not its traceback, which BudgetExceeded has."""
    if (
        error is None
        or isinstance(error, KeyboardInterrupt)
        or type(error) in (MemoryError, ExpiredInterrupt)
        or str(1 << 60) in str(error)  # Arrow's hook refuses by asking for this much instead
    ):
        return None
    return error.with_traceback(None)


def _is_ours(error: KeyboardInterrupt) -> bool:
    """True also of a plain KeyboardInterrupt that a handler has raised in place of ours."""
    if isinstance(error, BudgetInterrupt):
        return True
    if not isinstance(error.__context__, BudgetInterrupt) or not error.__context__.__traceback__:
        return False
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    catcher = error.__context__.__traceback__.tb_frame
    return (
        trace is not None
        and trace.tb_frame is catcher
        and dis.opname[catcher.f_code.co_code[trace.tb_lasti]] == "RAISE_VARARGS"
    )
