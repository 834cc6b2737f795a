"""Progress with an ETA on stderr or in a notebook: a bar, or now and then a line in a log."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from memguard._display.terminal import is_terminal, printable, show
from memguard._locations import ipython_shell
from memguard._sizes import format_bytes

_BAR_AFTER_S = 0.5
_BAR_EVERY_S = 0.1
_LINE_AFTER_S = 5.0
_LINE_EVERY_S = 15.0


class Progress:
    """Call it with the work done so far and the total (None if unknown). Quick work shows nothing.

    It draws only when called, so no thread of ours runs beside the work.
    """

    def __init__(self, label: str, unit: str) -> None:
        self._label, self._unit = label, unit
        self._is_in_kernel = hasattr(ipython_shell(), "kernel")
        self._has_bar = self._is_in_kernel or is_terminal(sys.stderr)
        self._output: Any = None  # the handle of a notebook's output
        self._bar: Any = None  # a terminal's
        self._next_draw_at = time.monotonic() + (_BAR_AFTER_S if self._has_bar else _LINE_AFTER_S)
        self._first: tuple[float, float] | None = None  # time and amount; resumed work starts late

    def __call__(self, done: float, total: float | None = None, label: str | None = None) -> None:
        now = time.monotonic()
        self._label = label or self._label
        self._first = self._first or (now, done)
        if now < self._next_draw_at:
            return
        self._next_draw_at = now + (_BAR_EVERY_S if self._has_bar else _LINE_EVERY_S)
        figures = self._figures(done, total, now - self._first[0], done - self._first[1])
        if self._is_in_kernel:
            self._draw_in_notebook(done, total, figures)
        elif self._has_bar:
            self._draw_bar(done, total, figures)
        elif sys.stderr:
            show(f"{printable(self._label)}: {figures}", stream=sys.stderr)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        if self._output is not None:
            self._output.update({"text/plain": "", "text/html": ""}, raw=True)

    def _draw_in_notebook(self, done: float, total: float | None, figures: str) -> None:
        from html import escape

        from IPython.display import display

        text = f"{self._label}: {figures}"
        amounts = f' value="{done}" max="{total}"' if total else ""
        bundle = {"text/plain": text, "text/html": f"<progress{amounts}></progress> {escape(text)}"}
        if self._output is None:
            self._output = display(bundle, raw=True, display_id=True)
        else:
            self._output.update(bundle, raw=True)

    def _figures(self, done: float, total: float | None, elapsed_s: float, gained: float) -> str:
        if self._unit == "seconds" and total:  # of a time limit
            left = timedelta(seconds=round(total - done))
            return f"at most {left} left" if done < total else "finishing, past the time limit"

        def amount(value: float) -> str:
            return format_bytes(value) if self._unit == "bytes" else f"{value:,.0f}"

        text = f"{amount(done)} of {amount(total)}" if total else amount(done)
        if self._unit not in ("bytes", ""):
            text += f" {self._unit}"
        if total and gained > 0 and done < total:
            text += f", ETA {timedelta(seconds=round((total - done) * elapsed_s / gained))}"
        return text

    def _draw_bar(self, done: float, total: float | None, figures: str) -> None:
        from memguard._display.bar import Bar

        self._bar = self._bar or Bar()
        self._bar.draw(self._label, done, total, figures)


@contextmanager
def progress(label: str, *, unit: str = "bytes") -> Iterator[Progress]:
    """`with progress("Scanning") as report: work(on_progress=report)`."""
    report = Progress(label, unit)
    try:
        yield report
    finally:
        report.close()
