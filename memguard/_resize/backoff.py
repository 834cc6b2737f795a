"""Keeps batches below a size that has failed, but only for a while, as the cause may pass."""

from __future__ import annotations

import math

_FIRST_WAIT_BATCHES = 4


class Backoff:
    """Sizes may be in any one unit. Each new failure doubles the wait, up to the longest."""

    def __init__(self, longest_wait_batches: int) -> None:
        self._longest_wait_batches = longest_wait_batches
        self._ceiling, self._left_batches, self._wait_batches = 0.0, 0, _FIRST_WAIT_BATCHES

    @property
    def ceiling(self) -> float:
        return self._ceiling if self._left_batches > 0 else math.inf

    def fitted(self) -> None:
        self._left_batches -= 1

    def failed(self, size: float) -> None:
        if self._left_batches <= 0:
            self._ceiling, self._left_batches = size / 2, self._wait_batches
            self._wait_batches = min(2 * self._wait_batches, self._longest_wait_batches)
