"""Who has entered a guard: the thread, the asyncio task, and the frame that holds the `with`."""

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
    with_frame: tuple[int, CodeType]  # the frame with the `with`, by id so as not to keep it alive
    callers: frozenset[tuple[int, int]]  # the frames around that, by their ids and their codes'
    handled_error: BaseException | None  # the one that was being handled at entry
    location: frames.Location | None

    @classmethod
    def of(cls, caller: FrameType) -> "Owner":
        with_frame = next((each for each in frames.stack(caller) if not _is_relay(each)), caller)
        return cls(
            os_threads.get_ident(),
            current_task(),
            _greenlet_id(),
            (id(with_frame), with_frame.f_code),
            frozenset((id(each), id(each.f_code)) for each in frames.stack(with_frame.f_back)),
            sys.exc_info()[1],
            frames.location_in_stack(caller),
        )

    @property
    def is_main(self) -> bool:
        return self.thread_id == threading.main_thread().ident

    def is_suspended(self) -> bool:
        """Whether the block's asyncio task is waiting for its turn."""
        if self.task is None or self.task.done():
            return False
        return sys.modules["asyncio"].current_task(self.task.get_loop()) is not self.task

    def holds_with(self, frame: FrameType) -> bool:
        return id(frame) == self.with_frame[0] and frame.f_code is self.with_frame[1]

    def is_consumer(self, frame: FrameType) -> bool:
        """Whether this is the user's code, and is guarded by a generator that is suspended."""
        stack = self.block_stack(frame) if frames.is_users(frame.f_code.co_filename) else []
        return bool(stack) and not self.holds_with(stack[-1])

    def block_stack(self, frame: FrameType | None) -> list[FrameType]:
        """The frames from this one out to the one with the `with`; none if the block is waiting.

        A generator that has yielded inside its `with`, as a pytest fixture does, guards the user's
        code that runs meanwhile. It does not guard pytest, nor what trio or gevent has switched to.
        """
        stack, users_count = [], 0
        for each in frames.stack(frame):
            stack.append(each)
            if self.holds_with(each):
                return stack
            if (id(each), id(each.f_code)) in self.callers:
                break
        is_here = self.thread_id != os_threads.get_ident() or self.greenlet_id in (
            0,
            _greenlet_id(),
        )
        if is_here and not self.with_frame[1].co_flags & _CO_COROUTINE:
            files = [each.f_code.co_filename for each in stack]
            users_count = max(
                (at + 1 for at, f in enumerate(files) if frames.is_users(f)), default=0
            )
        return stack[:users_count]

    def present_stack(self) -> list[FrameType]:
        """As `block_stack`, from any thread. For a suspended task, the frames that are awaiting."""
        if not self.is_suspended():
            return self.block_stack(frames.frame_of(self.thread_id))
        stack: list[FrameType] = []
        coroutine = self.task.get_coro()
        while frame := getattr(coroutine, "cr_frame", None):
            stack = [frame] if self.holds_with(frame) else [frame, *stack]
            coroutine = coroutine.cr_await
        return stack


def current_task() -> Any:
    asyncio = sys.modules.get("asyncio")
    try:
        return asyncio.current_task() if asyncio else None
    except (RuntimeError, AttributeError):  # no loop, or asyncio is halfway through its import
        return None


def is_coroutine(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & (_CO_COROUTINE | _CO_ASYNC_GENERATOR))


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
