"""Keeps a script's setup and replays from changing files, as far as Python's audit hooks see."""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from memguard._errors import InputError
from memguard._process import audit
from memguard._store.script import OWN_WORK


@contextmanager
def protecting_files(script: str) -> Iterator[None]:
    """Refuse to truncate, replace or remove a file, except in hidden folders such as ~/.cache."""
    refused: list[InputError] = []

    def on_event(event: audit.Event) -> None:
        name, path, flags, *_ = event
        is_lost = flags & os.O_TRUNC if name == "open" else name in audit.FILE_EVENTS
        is_hidden = os.path.abspath(path).startswith(os.path.expanduser("~/."))
        if is_lost and not is_hidden and os.path.exists(path) and os.path.getsize(path):
            refused.append(InputError(f"{script} would change {path} as it is loaded. {OWN_WORK}"))
            raise refused[0]

    try:
        with audit.listening(on_event):
            yield
    finally:
        if refused:  # the script may have caught it
            raise refused[0] from None


@contextmanager
def restoring_files() -> Iterator[None]:
    """Restore the files that this thread overwrites, since a random function would change them."""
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
