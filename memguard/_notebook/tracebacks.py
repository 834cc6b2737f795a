"""Keeps memguard's frames out of the tracebacks that IPython shows."""

from __future__ import annotations

import sys
from typing import Any

from memguard._errors import error_chain
from memguard._guard.headroom import pending_trip
from memguard._process import tracebacks, transfer
from memguard._profile.origins import is_ours


def install(shell: Any) -> None:
    """Not through `set_custom_exc`, which holds one handler, and Colab has its own there."""
    show = shell.showtraceback

    def showtraceback(exc_tuple: Any = None, *arguments: Any, **options: Any) -> None:
        error = (exc_tuple or sys.exc_info())[1]
        if error is not None and pending_trip():
            return  # a formatter caught a failed allocation, and the guard's error follows
        if error is not None and any(map(_shows_ours, error_chain(error))):
            _drop_call_of_magic(error)
            transfer.hide_our_frames(error, inlines_child=True)
            exc_tuple = type(error), error, error.__traceback__
        show(exc_tuple, *arguments, **options)

    vars(showtraceback)["__wrapped__"] = show
    shell.showtraceback = showtraceback


def uninstall(shell: Any) -> None:
    if getattr(shell.showtraceback, "__module__", None) == __name__:
        shell.showtraceback = shell.showtraceback.__wrapped__


def _shows_ours(error: BaseException) -> bool:
    files = map(tracebacks.file_of, tracebacks.entries(error.__traceback__))
    return isinstance(error, transfer.ChildTraceback) or any(map(is_ours, files))


def _drop_call_of_magic(error: BaseException) -> None:
    """`get_ipython().run_cell_magic(...)` is not what the user wrote. The cell's frame follows."""
    found = list(tracebacks.entries(error.__traceback__))
    for at, entry in enumerate(found[2:-1], 2):
        is_call = entry.tb_frame.f_code.co_name == "run_cell_magic"
        if is_call and is_ours(tracebacks.file_of(found[at + 1])):
            BaseException.with_traceback(
                error, tracebacks.joined([*found[: at - 1], *found[at + 1 :]])
            )
            return
