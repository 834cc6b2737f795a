"""Keeps a script's setup, and a replay, from changing files, as far as Python can see."""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

from memguard._errors import InputError
from memguard._process import audit
from memguard._profile.origins import is_ours, is_standard, is_users

_HOUSEKEEPING = ("importlib", "_frozen_importlib", "tempfile", "platform", "ctypes", "uuid")


@contextmanager
def read_only(refusal: Callable[[object], InputError], *, is_loading: bool) -> Iterator[None]:
    """The user's code may only add to a log. While `is_loading`, a library may fill its cache."""
    refused: list[InputError] = []

    def on_event(event: audit.Event) -> None:
        name, path, flags, caller, _ = event
        is_kept = name in ("open", audit.DATABASE_EVENT) and not flags & os.O_TRUNC
        if is_kept or name in audit.LISTING_EVENTS or path == os.devnull:
            return
        is_lost = name in audit.FILE_EVENTS and os.path.exists(path) and os.path.getsize(path)
        if (is_lost and not is_loading) or _is_called_by_user(caller):
            refused.append(refusal(path))
            raise refused[0]

    try:
        with audit.listening(on_event):
            yield
    finally:
        if refused:  # the script may have caught it
            raise refused[0] from None


@contextmanager
def restoring_files() -> Iterator[None]:
    """Puts back what this thread writes over. A random function would leave other content."""
    thread, seen = threading.get_ident(), set[str]()

    def on_event(event: audit.Event) -> None:
        is_written = event.name == "os.rename" or event.flags & os.O_CREAT
        if is_written and threading.get_ident() == thread and event.path not in seen:
            seen.add(event.path)
            is_replaced = event.name == "os.rename" or event.flags & os.O_TRUNC
            if is_replaced and os.path.isfile(event.path):
                restore.enter_context(_restored(os.path.abspath(event.path)))

    with ExitStack() as restore, audit.listening(on_event):
        yield


@contextmanager
def _restored(path: str) -> Iterator[None]:
    with tempfile.TemporaryFile() as copy:
        with open(path, "rb") as file:
            shutil.copyfileobj(file, copy)
        try:
            yield
        finally:
            copy.seek(0)
            with open(path, "wb") as file:
                shutil.copyfileobj(copy, file)


def _is_called_by_user(frame: FrameType | None) -> bool:
    """Directly, or through Python's own library and a guard's wrappers of it."""
    if frame and is_ours(frame.f_code.co_filename):
        return False
    while frame and (is_standard(file := frame.f_code.co_filename) or is_ours(file)):
        if str(frame.f_globals.get("__name__")).startswith(_HOUSEKEEPING):
            return False
        frame = frame.f_back
    return bool(frame and is_users(frame.f_code.co_filename))
