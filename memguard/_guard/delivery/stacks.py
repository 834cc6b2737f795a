"""Whose code a block is running. A stack is innermost first, and ends at the block's own frame."""

from __future__ import annotations

from types import FrameType
from typing import TYPE_CHECKING

from memguard._guard.core import core
from memguard._profile import frames, origins

if TYPE_CHECKING:
    from memguard._core import Slot


def is_own(stack: list[FrameType]) -> bool:
    """The block's own code is the user's, and that of an installed package which has the block."""
    if len(stack) <= 1 or frames.is_users(file := _file(stack)):
        return True
    files = (frame.f_code.co_filename for frame in reversed(stack))
    package = origins.library_of(next((each for each in files if not frames.is_ours(each)), ""))
    return bool(package) and origins.library_of(file) == package


def is_standard(stack: list[FrameType]) -> bool:
    return frames.is_standard(_file(stack))


def can_raise(stack: list[FrameType], slot: Slot, *, is_signalled: bool = False) -> bool:
    """Whether the native code between the block and this frame survives an exception.

    An unlisted library does where it looks for Ctrl-C itself, or has called a function of the
    user's. It also uses a file as it cleans up, and h5py crashes if that fails.
    """
    callers = slot.native_callers()
    if callers == "listed":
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
