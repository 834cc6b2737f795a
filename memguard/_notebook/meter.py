"""A guarded cell's live meter, and the line or chart that replaces it."""

from __future__ import annotations

import contextvars
import threading
from types import TracebackType
from typing import Any

from IPython.display import display

from memguard._display import guard_words, html
from memguard._errors import BudgetExceeded
from memguard._guard.guard import Guard
from memguard._sizes import format_bytes

_SHOW_AFTER_S, _UPDATE_EVERY_S = 1.0, 0.5


class MeteredGuard:
    def __init__(self, guard: Guard, *, is_live: bool, reports_quick_cells: bool) -> None:
        self._guard, self._is_live = guard, is_live
        self._reports_quick_cells = reports_quick_cells
        self._handle: Any = None
        self._has_ended = threading.Event()
        # The kernel tells from the context which cell an output belongs to.
        self._thread = threading.Thread(
            target=contextvars.copy_context().run, args=(self._keep_updating,), daemon=True
        )

    def __enter__(self) -> None:
        if self._is_live:
            self._thread.start()
        try:
            self._guard.__enter__()
        except BaseException:
            self._has_ended.set()
            raise

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        try:
            self._guard.__exit__(kind, error, trace)
        except BudgetExceeded:
            self._finish(html.guard_html(self._guard))
            raise
        except BaseException:
            self._has_ended.set()
            raise
        self._finish(None)

    def _finish(self, markup: str | None) -> None:
        self._has_ended.set()
        if self._is_live:
            self._thread.join()
        if markup or self._handle or self._reports_quick_cells:
            text = f"memguard: {guard_words.summary(self._guard)}"
            is_rich = self._guard.top_lines
            self._show(
                text, markup or (html.guard_html(self._guard) if is_rich else html.quiet_html(text))
            )

    def _keep_updating(self) -> None:
        pause_s = _SHOW_AFTER_S
        while not self._has_ended.wait(pause_s):
            pause_s, used_bytes, budget_bytes = (
                _UPDATE_EVERY_S,
                self._guard.used,
                self._guard.budget,
            )
            text = f"memguard: {format_bytes(used_bytes)} of {format_bytes(budget_bytes)}"
            self._show(text, html.meter_html(used_bytes, budget_bytes))

    def _show(self, text: str, markup: str) -> None:
        bundle = {"text/plain": text, "text/html": markup}
        if self._handle:
            self._handle.update(bundle, raw=True)
        else:
            self._handle = display(bundle, raw=True, display_id=True)
