"""Takes our own frames out of the errors that a build ends with."""

from __future__ import annotations

import functools
import itertools
import logging
from collections.abc import Callable
from types import TracebackType
from typing import ParamSpec, TypeVar

from memguard._errors import BudgetExceeded, ChildFailed, InputError, RecordFailed, error_chain
from memguard._profile.origins import is_ours, is_users

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
# Any other may be a bug of ours, whose frames are wanted.
_EXPECTED = (
    *(BudgetExceeded, ChildFailed, InputError, RecordFailed),
    *(ImportError, OSError, KeyboardInterrupt, SystemExit),
)


def with_users_frames(call: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    @functools.wraps(call)
    def build(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        __tracebackhide__ = True
        try:
            return call(*arguments, **keywords)
        except _EXPECTED as error:
            keep_users_frames(error)
            raise

    return build


def keep_users_frames(error: BaseException) -> None:
    """The user's own, and those of the libraries that they called. `--verbose` keeps all."""
    if logging.getLogger("memguard").level == logging.DEBUG:
        return
    for link in error_chain(error):
        entries, entry = [], link.__traceback__
        while entry:
            entries.append((entry.tb_frame.f_code.co_filename, entry))
            entry = entry.tb_next
        kept = None
        for file, entry in reversed([*itertools.dropwhile(lambda e: not is_users(e[0]), entries)]):
            if not is_ours(file):
                kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
        link.with_traceback(kept)
