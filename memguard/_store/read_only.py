"""Stops the setup of a script before it empties or removes a file, as far as Python can see."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from memguard._errors import InputError
from memguard._profile.origins import is_ours, is_standard, is_users

_FILE_EVENTS = ("open", "os.remove", "os.rename", "os.truncate", "shutil.rmtree")
_PROCESS_EVENTS = ("os.system", "subprocess.Popen")
_HOUSEKEEPING = ("importlib", "_frozen_importlib", "tempfile", "platform", "ctypes", "uuid")

_listeners: list[Callable[[str, tuple[Any, ...]], None]] = []
_is_hooked = False


@contextmanager
def read_only(refusal: Callable[[object], InputError], *, is_loading: bool) -> Iterator[None]:
    """The user's code may only add to a log. While `is_loading`, a library may fill its cache."""
    global _is_hooked
    refused: list[InputError] = []

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        target = arguments[event == "os.rename"]
        is_kept = event == "open" and not arguments[2] & os.O_TRUNC
        if is_kept or isinstance(target, int) or target == os.devnull:
            return
        is_lost = event in _FILE_EVENTS and os.path.exists(target) and os.path.getsize(target)
        if (is_lost and not is_loading) or _is_called_by_user(sys._getframe(2)):
            refused.append(refusal(target))
            raise refused[0]

    if not _is_hooked:
        _is_hooked = True
        sys.addaudithook(_on_event)
    _listeners.append(on_event)
    try:
        yield
    finally:
        _listeners.remove(on_event)
        if refused:  # the script may have caught it
            raise refused[0] from None


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if _listeners and (event in _FILE_EVENTS or event in _PROCESS_EVENTS):
        _listeners[-1](event, arguments)


def _is_called_by_user(frame: FrameType | None) -> bool:
    """Directly, or through Python's own library and a guard's wrappers of it."""
    if frame and is_ours(frame.f_code.co_filename):
        return False
    while frame and (is_standard(file := frame.f_code.co_filename) or is_ours(file)):
        if str(frame.f_globals.get("__name__")).startswith(_HOUSEKEEPING):
            return False
        frame = frame.f_back
    return bool(frame and is_users(frame.f_code.co_filename))
