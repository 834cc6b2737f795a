"""Draws a cell's matplotlib figures while its budget still holds. IPython would do it later."""

from __future__ import annotations

import sys
from typing import Any

from memguard._errors import is_out_of_memory
from memguard._guard.headroom import pending_trip


class Figures:
    """Goes inside the guard. A stopped cell's figures are closed, or they would be drawn anyway."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell

    def __enter__(self) -> None:
        self._earlier = _open_figures()

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        try:
            if not pending_trip() and not (error and is_out_of_memory(error)):
                for callback in list(self._shell.events.callbacks["post_execute"]):
                    if getattr(callback, "__module__", "").startswith("matplotlib"):
                        callback()
        finally:
            if pending_trip() or (error and is_out_of_memory(error)):
                for number in _open_figures() - self._earlier:
                    sys.modules["matplotlib.pyplot"].close(number)


def _open_figures() -> set[int]:
    return set(getattr(sys.modules.get("matplotlib.pyplot"), "get_fignums", tuple)())
