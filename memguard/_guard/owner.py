"""Who has entered a guard: the thread, the asyncio task, and the frame that holds the `with`."""

from __future__ import annotations

import sys
import threading
from types import CodeType, FrameType
from typing import Any, NamedTuple

from memguard._guard.os_threads import os_threads
from memguard._profile import frames

_ENTERING_NAMES = ("__enter__", "__aenter__")
# As in `inspect`, which is slow to load.
_CO_GENERATOR, _CO_COROUTINE, _CO_ASYNC_GENERATOR = 0x20, 0x80, 0x200

_per_thread = os_threads._local()


class Owner(NamedTuple):
    thread_id: int
    task: Any
    greenlet_id: int
    holder: tuple[int, CodeType]  # the frame with the `with`, by id so as not to keep it alive
    handled_error: BaseException | None  # the one that was being handled at entry
    place: frames.Place | None

    @classmethod
    def of(cls, caller: FrameType) -> Owner:
        holder = next((each for each in frames.stack(caller) if not _is_relay(each)), caller)
        return cls(
            os_threads.get_ident(),
            current_task(),
            _greenlet_id(),
            (id(holder), holder.f_code),
            sys.exc_info()[1],
            frames.place_in_stack(caller),
        )

    @property
    def is_main(self) -> bool:
        return self.thread_id == threading.main_thread().ident

    def is_consumer_here(self) -> bool:
        """While the frame with the `with` is suspended: whether the running code is guarded.

        A generator's consumer is. Code that asyncio, trio or gevent has switched to is not.
        """
        if self.holder[1].co_flags & _CO_COROUTINE:
            return False
        return self.greenlet_id in (0, _greenlet_id())

    def block_stack(self, frame: FrameType) -> tuple[list[FrameType], bool]:
        """The frames from this one out to the holder's, and whether the holder is among them.

        It is not while a generator that holds the guard is suspended, as a pytest fixture is.
        """
        stack = []
        for each in frames.stack(frame):
            stack.append(each)
            if (id(each), each.f_code) == self.holder:
                return stack, True
        return stack, False


def current_task() -> Any:
    asyncio = sys.modules.get("asyncio")
    try:
        return asyncio.current_task() if asyncio else None
    except (RuntimeError, AttributeError):  # no loop, or asyncio is halfway through its import
        return None


def _greenlet_id() -> int:
    current = getattr(sys.modules.get("greenlet"), "getcurrent", None)
    return id(current()) if current else 0


class _ThreadLife:
    pass


def thread_life() -> object:
    """An object that lives exactly as long as this thread."""
    return vars(_per_thread).setdefault("life", _ThreadLife())


def _is_relay(frame: FrameType) -> bool:
    """Whether the frame enters the guard for its caller, as contextlib and its generators do."""
    if frame.f_code.co_flags & (_CO_GENERATOR | _CO_ASYNC_GENERATOR):
        return frame.f_back is not None and frames.module_of(frame.f_back) == "contextlib"
    return frames.module_of(frame) == "contextlib" or frame.f_code.co_name in _ENTERING_NAMES
