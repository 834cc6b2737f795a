"""The exceptions, and how other libraries say that memory ran out."""

from __future__ import annotations

import errno
import importlib
import re
from collections.abc import Iterator
from typing import Any, Literal

from memguard._locations import ipython_shell

Reason = Literal["budget", "system"]


class BudgetExceeded(MemoryError):
    """Work was stopped because it needed more memory than it may have.

    `budget`, `used` and `requested` are bytes. `requested` is the allocation that failed, or 0 if
    no single one did. `reason` is "budget", or "system" when the machine or cgroup was about to run
    out. `source` says where the budget came from, and `location` is the user's line, if known.
    `attempts` lists what `downsize` tried before it gave up. `report` is the `Report` of what used
    the memory, or None.
    """

    __module__ = "memguard"

    def __init__(
        self,
        message: str = "memory budget exceeded",
        *,
        budget: int = 0,
        used: int = 0,
        requested: int = 0,
        reason: Reason = "budget",
        source: str = "",
        location: str | None = None,
        attempts: tuple[Any, ...] = (),
        report: Any = None,
    ) -> None:
        super().__init__(message)
        self.budget = budget
        self.used = used
        self.requested = requested
        self.reason = reason
        self.source = source
        self.location = location
        self.attempts = attempts
        self.report = report

    def __reduce__(self) -> tuple[Any, ...]:
        # Private attributes tie an error to a guard of this process.
        public = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return type(self), self.args, public

    def _render_traceback_(self) -> list[str]:
        """What IPython shows in place of a traceback. The message names the user's line."""
        is_plain = str(getattr(ipython_shell(), "colors", "")).lower() == "nocolor"
        name = "BudgetExceeded" if is_plain else "\x1b[31mBudgetExceeded\x1b[0m"
        return f"{name}: {self}".splitlines()


class ChildFailed(RuntimeError):
    """An isolated call ended without a result, and not for lack of memory.

    `kind` is "crash", "signal" or "exit". `status` is the exit status, negative for a signal.
    """

    __module__ = "memguard"

    def __init__(self, message: str, kind: str = "exit", status: int = 1) -> None:
        super().__init__(message)
        self.kind, self.status = kind, status


class RecordFailed(RuntimeError):
    """`map_to_disk`'s function failed on a record. Its own error is the `__cause__`.

    `item_index` counts the input's records from 0, and `place` names this one.
    """

    __module__ = "memguard"

    def __init__(self, message: str, item_index: int = 0, place: str = "") -> None:
        super().__init__(message)
        self.item_index, self.place = item_index, place


class InputError(ValueError):
    """A file or argument cannot be used. The message names it, the cause and the fix."""

    __module__ = "memguard"


class MemguardWarning(UserWarning):
    """A protection is unavailable, or the memory usage passed the budget in "warn" mode."""

    __module__ = "memguard"


# The name of the error's class or of a base class, and the text that its message must contain.
_OUT_OF_MEMORY_PATTERNS = (
    ("MemoryError", ""),
    ("BudgetExceeded", ""),
    ("OSError", f"[Errno {errno.ENOMEM}]"),
    ("RuntimeError", "DefaultCPUAllocator"),
    ("RuntimeError", "out of memory"),  # torch on CUDA and MPS
    ("AcceleratorError", "out of memory"),
    ("RuntimeError", "std::bad_alloc"),
    ("OutOfMemoryError", ""),
    ("ResourceExhaustedError", ""),
    ("JaxRuntimeError", "RESOURCE_EXHAUSTED"),
    ("XlaRuntimeError", "RESOURCE_EXHAUSTED"),
    ("ParserError", "out of memory"),
    ("OutOfMemoryException", ""),  # DuckDB
    ("error", "Insufficient memory"),  # OpenCV
)
# Arrow's 32-bit offsets have run out, which smaller batches cure as well.
_ARROW_OVERFLOW_PATTERNS = (
    ("ArrowInvalid", "offset overflow"),
    ("ArrowCapacityError", ""),
    ("OverflowError", "There was an overflow with type"),  # how datasets rewords the two
)
_ERROR_LINE = r"(?m)^(?:\[rank\d+\]: )?([\w.]+)(?:: (.*))?$"


def is_out_of_memory(error: BaseException) -> bool:
    """True if this error itself is some library's way to say that memory ran out."""
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    return _matches(error, _OUT_OF_MEMORY_PATTERNS)


def is_arrow_overflow(error: BaseException) -> bool:
    return _matches(error, _ARROW_OVERFLOW_PATTERNS)


def _matches(error: BaseException, patterns: tuple[tuple[str, str], ...]) -> bool:
    class_names = {cls.__name__ for cls in type(error).__mro__}
    return any(name in class_names and (not text or text in str(error)) for name, text in patterns)


def size_error_line(output: str) -> str | None:
    """The line of the last traceback in `output` that reports out-of-memory or an Arrow overflow.

    Text does not show base classes, so a subclass is recognised by the end of its name.
    """
    last_traceback = output.replace("\r", "").rpartition("Traceback (most recent call last):")[2]
    for match in re.finditer(_ERROR_LINE, last_traceback):
        for name, text in (*_OUT_OF_MEMORY_PATTERNS, *_ARROW_OVERFLOW_PATTERNS):
            if match[1].endswith(name) and text in (match[2] or ""):
                return match[0]
    return None


def error_chain(error: BaseException | None) -> Iterator[BaseException]:
    """The error, its causes and contexts, and the members of exception groups."""
    pending, seen = [error], set()
    while pending:
        current = pending.pop()
        if current is None or id(current) in seen:
            continue
        seen.add(id(current))
        yield current
        pending += [current.__context__, current.__cause__]
        if any(cls.__name__ == "BaseExceptionGroup" for cls in type(current).__mro__):
            pending += current.exceptions  # type: ignore[attr-defined]


def import_extra(name: str, purpose: str) -> Any:
    """Import an optional library, or say what it is needed for."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        library = name.partition(".")[0]
        if error.name != library:
            raise
        raise ImportError(f"{purpose} needs {library}: pip install {library}") from None
