"""A guarded cell's live meter, and the line that replaces it.

An empty output is published before the cell starts, and is then only updated. A new output in the
middle of the cell would cut a progress bar in two, or trigger a pending `clear_output`.
"""

from __future__ import annotations

import contextvars
import threading
import uuid
from collections.abc import Callable
from typing import Any

from IPython.core.displaypub import CapturingDisplayPublisher

from memguard._display import guard_words, html
from memguard._guard.guard import Guard
from memguard._sizes import format_bytes

_SHOW_AFTER_S, _UPDATE_EVERY_S = 1.0, 0.5


class Meter:
    """Goes around its guard, as in `with meter, guard:`.

    It does not enter the guard itself, since Ctrl-C could then come between the two exits.
    """

    def __init__(
        self,
        shell: Any,
        guard: Guard,
        on_end: Callable[[BaseException | None], None],
        warnings: list[str],
        *,
        reports_quick_cells: bool,
    ) -> None:
        self._guard, self._on_end, self._reports = guard, on_end, reports_quick_cells
        self._warnings = warnings  # the guard adds to it
        self._publisher = shell.display_pub  # now, since `%%capture` in the cell would swap it
        self._is_captured = isinstance(self._publisher, CapturingDisplayPublisher)
        self._is_live = hasattr(shell, "kernel") and not self._is_captured  # a terminal is not
        self._display = {"display_id": uuid.uuid4().hex}
        self._has_ended = threading.Event()
        # The kernel tells from the context which cell an output belongs to.
        self._thread = threading.Thread(
            target=contextvars.copy_context().run, args=(self._keep_updating,), daemon=True
        )

    def __enter__(self) -> None:
        if self._is_live:
            self._publisher.publish({}, transient=self._display)
            self._thread.start()

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self._has_ended.set()
        if self._is_live:
            self._thread.join()
        guard = self._guard
        if not guard.budget:
            return
        self._on_end(error)
        text = f"memguard: {guard_words.summary(guard)}"
        if guard.stopped or guard.top_lines:
            self._update({})
            self._publisher.publish({"text/plain": text, "text/html": html.guard_html(guard)})
        elif self._reports and self._is_live:
            self._update({"text/plain": text, "text/html": html.quiet_html(text)})
        elif self._reports and not self._is_captured:
            self._publisher.publish({"text/plain": text})

    def _keep_updating(self) -> None:
        pause_s = _SHOW_AFTER_S
        while not self._has_ended.wait(pause_s):
            pause_s, self._reports = _UPDATE_EVERY_S, True
            self._update(_reading(self._guard, self._warnings))

    def _update(self, bundle: dict[str, str]) -> None:
        if self._is_live:
            self._publisher.publish(bundle, transient=self._display, update=True)


def _reading(guard: Guard, warnings: list[str]) -> dict[str, str]:
    used_bytes = guard.used
    text = f"{format_bytes(used_bytes)} of {format_bytes(guard.budget)}"
    if spilled_bytes := guard.spilled:
        text += f", and up to {format_bytes(spilled_bytes)} on disk"
    text = ": ".join([text, *warnings])
    markup = html.meter_html(used_bytes / max(guard.budget, 1), text)
    return {"text/plain": f"memguard: {text}", "text/html": markup}
