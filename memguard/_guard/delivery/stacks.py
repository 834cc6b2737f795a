"""What a block's stack says of it. A stack is innermost first, and ends at the block's frame."""

from __future__ import annotations

import enum
from collections.abc import Container
from types import FrameType

from memguard._guard.block import is_uninterrupted
from memguard._guard.core import core
from memguard._guard.delivery import signals
from memguard._guard.delivery.bytecode import offsets_in
from memguard._guard.importlib_bootstrap import import_library
from memguard._guard.scope import Scope
from memguard._profile import frames, origins


class Protection(enum.IntEnum):
    """What a frame gives to itself and to all that it calls. The highest on the stack counts."""

    NONE = 0
    ENTER_EXIT = 1  # a `with` statement's entry or exit, or a `finally`
    HANDLER = 2  # of an error that was raised since the trip
    FULL = 3  # our own code, a finalizer, a signal's handler, a library's import


def protection(
    stack: list[FrameType],
    scope: Scope,
    handled: BaseException | None = None,
    interrupted: Container[FrameType] = (),
) -> tuple[Protection, int]:
    """The highest, and the depth of the outermost frame that gives it."""
    found = [(Protection.NONE, 0)]
    if handled:
        catcher = handled.__traceback__ and handled.__traceback__.tb_frame
        found.append((Protection.HANDLER, stack.index(catcher) if catcher in stack else 0))
    waited_for = {id(import_library.__code__), *signals.handler_code_ids()}
    for depth, frame in reversed(list(enumerate(stack))):
        # The block's own frame may be a signal's handler.
        is_waited_for = id(frame.f_code) in waited_for and frame is not stack[-1]
        if is_uninterrupted(frame) or (is_waited_for and not scope.usage.oom_is_imminent):
            return Protection.FULL, depth
        if not getattr(frame.f_code, "co_exceptiontable", True):  # it has no `with` or `try`
            continue
        at, offsets = frame.f_lasti, offsets_in(frame.f_code)
        if at in offsets.exits or (at in offsets.entries and frame not in interrupted):
            found.append((Protection.ENTER_EXIT, depth))
    return max(found)


def is_own(stack: list[FrameType]) -> bool:
    """The block's own code is the user's, and that of an installed package which has the block."""
    if len(stack) <= 1 or frames.is_users(file := _file(stack)):
        return True
    files = (frame.f_code.co_filename for frame in reversed(stack))
    package = origins.library_of(next((each for each in files if not frames.is_ours(each)), ""))
    return bool(package) and origins.library_of(file) == package


def is_standard(stack: list[FrameType]) -> bool:
    return frames.is_standard(_file(stack))


def can_raise(stack: list[FrameType], scope: Scope, is_signalled: bool) -> bool:
    """Whether the native code between the block and this frame survives an exception.

    An unlisted library does where it looks for Ctrl-C itself, or has called a function of the
    user's. But it also uses a file object as it cleans up, and h5py crashes if that fails.
    ctypes and cffi drop a callback's exception, so soundfile would return a short clip.
    """
    if scope.usage.oom_is_imminent or (callers := scope.native.native_callers()) == "listed":
        return True
    if callers == "drops_errors" or _is_in_file_object(stack):
        return False
    return callers == "interruptible" if is_signalled else is_own(stack)


def _file(stack: list[FrameType]) -> str:
    """Generated code, such as a named tuple's, counts as its caller's."""
    for frame in stack:
        file = frame.f_code.co_filename
        if file != origins.GENERATED_FILE or frames.module_of(frame) == "__main__":
            break
    return file


def _is_in_file_object(stack: list[FrameType]) -> bool:
    for depth, frame in enumerate(stack[:-1]):
        if not (is_own(stack[depth:]) or is_standard(stack[depth:])):
            break
        if frame.f_code.co_argcount:
            kind = type(core.frame_locals(frame).get(frame.f_code.co_varnames[0]))
            if hasattr(kind, frame.f_code.co_name) and {"read", "write"} & {*dir(kind)}:
                return True
    return False
