"""A guarded cell's live meter, and the line or chart that replaces it."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable
from typing import Any

from IPython.display import display

from memguard._display import guard_words, html
from memguard._guard.guard import Guard
from memguard._sizes import format_bytes

_SHOW_AFTER_S, _UPDATE_EVERY_S = 1.0, 0.5


class Meter:
    """Goes around its guard, as in `with meter, guard:`.

    It does not enter the guard itself, since Ctrl-C could then come between the two exits.
    """

    def __init__(
        self, guard: Guard, on_end: Callable[[], None], *, is_live: bool, reports_quick_cells: bool
    ) -> None:
        self._on_end = on_end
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

    def __exit__(self, *_error: object) -> None:
        self._has_ended.set()
        if self._is_live:
            self._thread.join()
        guard = self._guard
        if guard.budget:
            self._on_end()
        if guard.budget and (guard.stopped or self._handle or self._reports_quick_cells):
            text = f"memguard: {guard_words.summary(guard)}"
            is_rich = guard.stopped or guard.top_lines
            self._show(text, html.guard_html(guard) if is_rich else html.quiet_html(text))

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
