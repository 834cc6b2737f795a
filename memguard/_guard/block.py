"""Entry and exit of a `with` block, made so that it is closed whatever interrupts them."""

from __future__ import annotations

import functools
import sys
import threading
import weakref
from collections.abc import Callable
from types import CodeType, FrameType, TracebackType
from typing import TYPE_CHECKING, Any, TypeVar

from memguard._guard.core import WHY_NO_CORE, core

if TYPE_CHECKING:
    from typing_extensions import Self

_Function = TypeVar("_Function", bound=Callable[..., Any])

_uninterrupted: dict[int, CodeType] = {}  # by id, since hashing code is slow
_entered: set[Block] = set()  # a weak reference calls back only while it is itself alive


def uninterrupted(function: _Function) -> _Function:
    """No guard interrupts while this function is on the stack. Ctrl-C still can."""
    _uninterrupted[id(function.__code__)] = function.__code__
    return function


def is_uninterrupted(frame: FrameType) -> bool:
    """Also true of a finalizer, whose exception Python would drop."""
    return id(frame.f_code) in _uninterrupted or frame.f_code.co_name == "__del__"


uninterrupted(weakref.finalize.__call__)
uninterrupted(threading.Thread.start)  # it waits for the thread, which no pool knows of yet
if WHY_NO_CORE:
    from memguard._guard.no_core_tracer import Tracer

    uninterrupted(core.leave)
    uninterrupted(Tracer.__call__)
    uninterrupted(Tracer.on_event)


class _Exit:
    """An `__exit__` that is written in C, and that runs even if Python drops it uncalled.

    From 3.12, Ctrl-C can land where a `with` does not yet, or no longer, protect its body. Python
    then frees the bound `__exit__` that it had looked up, so that serves as a lifeline.
    """

    def __get__(self, block: Block | None, _owner: object = None) -> Callable[..., Any]:
        if block is None:
            return core.leave
        bound = functools.partial(core.leave, block)
        if not block._is_entered:
            block.close_with(bound)
        return bound


class Block:
    """A context manager that is entered once. A subclass defines the three steps."""

    _is_entered = False
    _lifelines: tuple[weakref.ref[Any], ...] = ()

    def _open(self, caller: FrameType) -> None:
        raise NotImplementedError

    def _close(self) -> None:
        """Undo as much of `_open` as was done. If interrupted, it is called again."""
        self._lifelines = ()
        _entered.discard(self)

    def _conclude(
        self,
        error: BaseException | None,
        trace: TracebackType | None,
        interruption: BaseException | None,
    ) -> Any:
        """The result of `__exit__`, once closed. `interruption` was raised during `_close`."""
        raise NotImplementedError

    def close_with(self, lifeline: object) -> None:
        """Close the block, raising nothing, if `lifeline` is freed while it is open."""
        self._lifelines += (weakref.ref(lifeline, functools.partial(core.close, self)),)

    @uninterrupted
    def __enter__(self) -> Self:
        __tracebackhide__ = True
        if self._is_entered:
            raise RuntimeError("a guard is entered once: call memguard.guard() again")
        try:
            self._is_entered = True
            _entered.add(self)
            core.shielded(self._open, sys._getframe(1))
            return self
        except BaseException:
            if interruption := core.close(self):
                raise interruption  # noqa: B904  # as if it had come a moment later
            raise

    if TYPE_CHECKING:

        def __exit__(
            self, kind: object, error: BaseException | None, trace: TracebackType | None
        ) -> Any: ...

    else:
        __exit__ = _Exit()
