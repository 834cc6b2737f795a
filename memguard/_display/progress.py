"""Progress with an ETA on stderr or in a notebook: a bar, or now and then a line in a log."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from html import escape
from typing import Any

from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from memguard._display.terminal import printable, safe_text, stderr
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
        self._console = stderr()
        get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
        self._is_in_kernel = hasattr(get_ipython and get_ipython(), "kernel")
        is_terminal = self._console.is_terminal and not self._console.is_dumb_terminal
        self._has_bar = self._is_in_kernel or is_terminal
        self._output: Any = None  # the handle of a notebook's output
        self._live: Live | None = None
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
        else:
            self._console.print(f"{printable(self._label)}: {figures}", soft_wrap=True)

    def close(self) -> None:
        if self._live is not None:
            self._live.stop()
        if self._output is not None:
            self._output.update({"text/plain": "", "text/html": ""}, raw=True)

    def _draw_in_notebook(self, done: float, total: float | None, figures: str) -> None:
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
        row = Table.grid(padding=(0, 1))
        row.add_column(no_wrap=True, max_width=max(10, self._console.width - len(figures) - 23))
        row.add_row(safe_text(self._label), ProgressBar(total, done, width=20), figures)
        if self._live is None:
            self._live = Live(
                console=self._console, auto_refresh=False, transient=True, redirect_stdout=False
            )
            self._live.start()
        self._live.update(row, refresh=True)


@contextmanager
def progress(label: str, *, unit: str = "bytes") -> Iterator[Progress]:
    """`with progress("Scanning") as report: work(on_progress=report)`."""
    report = Progress(label, unit)
    try:
        yield report
    finally:
        report.close()
