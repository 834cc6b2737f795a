"""Says once that the budget will be reached at the present rate, and which line grows."""

from __future__ import annotations

import os
import signal
import sys
import time
from _thread import start_new_thread
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress

from memguard._display import report_words
from memguard._locations import Location
from memguard._profile.history import History
from memguard._profile.rise import WARNED_FROM_S, Rise, alarming_rise
from memguard._profile.timeline import Timeline

_LEAST_PAUSE_S, _PAUSE_SHARE = 0.2, 0.005  # between two checks; the share is of the time so far


class EarlyWarning:
    def __init__(self, say: Callable[[str], object]) -> None:
        self._say = say
        self._due_s = WARNED_FROM_S

    def check(
        self,
        elapsed_s: float,
        timeline: Timeline,
        budget_bytes: int,
        histories: Callable[[], Iterable[History]],
    ) -> None:
        if elapsed_s < self._due_s:
            return
        self._due_s = elapsed_s + max(_LEAST_PAUSE_S, _PAUSE_SHARE * elapsed_s)
        if (rise := alarming_rise(timeline.readings, budget_bytes)) is None:
            return
        held = _held_by_growing_lines(histories(), rise)
        imported = (
            n for location, n in held.items() if location.text.startswith(("import ", "from "))
        )
        if 2 * sum(imported) >= rise.grown_bytes:
            return
        location, size_bytes = max(held.items(), key=lambda pair: pair[1], default=(None, 0))
        if location and 4 * size_bytes >= rise.grown_bytes:
            subject, size_bytes = (
                report_words.short(str(location)),
                min(size_bytes, rise.grown_bytes),
            )
        else:
            subject, size_bytes = "the job", rise.grown_bytes
        self._due_s = float("inf")
        self._say(
            f"at this rate the budget is reached in about "
            f"{report_words.rough_duration(rise.seconds_until(budget_bytes))}; "
            f"{subject} grows by {report_words.rate(size_bytes / rise.seconds)}"
        )


def _held_by_growing_lines(histories: Iterable[History], rise: Rise) -> Counter[Location]:
    """The bytes of each line that grew during the rise. One that only grew earlier is left out."""
    held: Counter[Location] = Counter()
    for history in histories:
        growing = history.grown_since(time.monotonic() - 0.75 * rise.seconds)
        for location, size_bytes in history.now().bytes_by_line.items():
            if location and location in growing:
                held[history.in_its_file(location)] += size_bytes
    return held


def to_stderr(text: str, start_thread: Callable[..., object] = start_new_thread) -> None:
    """Not a Python warning, which a filter may turn into an error.

    It takes none of the job's locks, and a full or broken pipe blocks only its own thread.
    """

    def write() -> None:
        if sys.platform != "win32":
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE, signal.SIGTTOU])
        with suppress(OSError, ValueError):
            if sys.__stderr__:
                os.write(sys.__stderr__.fileno(), f"memguard: {text}\n".encode(errors="replace"))

    with suppress(RuntimeError):  # no more threads are allowed
        start_thread(write, ())
