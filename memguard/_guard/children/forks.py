"""Tells forked workers how far they may grow before the next reading: see _native/forks.c."""

from __future__ import annotations

from memguard._guard.core import core
from memguard._guard.scope import Scope
from memguard._host.tree import TreeMeter
from memguard._sizes import MIB
from memguard._spill.library import UNLIMITED_BYTES

_GROWTH_WHEN_OVER_BYTES = MIB  # for each reading, since a trip may spare the workers


class Forks:
    def __init__(self, meter: TreeMeter) -> None:
        self._meter = meter
        self._grown_bytes = self._copied_bytes = 0  # by their own count, before the last reading
        self._measured_copies_bytes = 0

    def before_reading(self) -> None:
        self._grown_bytes, self._copied_bytes = core.forks_growth()

    def allow(self, headroom_bytes: dict[Scope, int]) -> None:
        """What only an exact reading can count is taken off, so the workers wait for that."""
        if not self._meter.unmeasured_bytes:
            self._measured_copies_bytes = self._copied_bytes
        copies_bytes = self._copied_bytes - self._measured_copies_bytes
        unsure_bytes = min(
            copies_bytes + self._meter.uncounted_shmem_bytes(), self._meter.unmeasured_bytes
        )
        growths = [
            _GROWTH_WHEN_OVER_BYTES if scope.stop or size_bytes <= 0 else size_bytes - unsure_bytes
            for scope, size_bytes in headroom_bytes.items()
        ]
        core.allow_forks(self._grown_bytes + min(growths) if growths else UNLIMITED_BYTES)
