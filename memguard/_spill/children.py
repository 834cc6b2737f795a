"""Spilling for a supervisor, which watches processes that spill and does not spill itself."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager

from memguard._host.budget import Budget, margin_bytes
from memguard._host.tree import TreeMeter
from memguard._sizes import MIB
from memguard._spill.budget import HEADROOM_WHILE_SPILLING_BYTES, SharedBudget, Spilled
from memguard._spill.folder import Spill, choose_folder
from memguard._spill.library import UNLIMITED_BYTES, Failure

_SPILLS_FROM_BELOW_BYTES = 16 * MIB


class SpillingChildren:
    def __init__(self, budget: SharedBudget) -> None:
        self._budget = budget
        self.variables = budget.variables
        self.spilled = Spilled()
        self.needed_bytes = 0  # what they would use now without spilling

    @property
    def set_aside_bytes(self) -> int:
        """How far below the threshold their own pages are when they start to spill."""
        return self.spilled.cached_bytes + _SPILLS_FROM_BELOW_BYTES

    def added_to(self, environment: list[bytes]) -> list[bytes]:
        """`environment` holds NAME=value."""
        pairs = (os.fsdecode(each).partition("=") for each in environment)
        ours = self.variables({name: value for name, _, value in pairs})
        names = tuple(os.fsencode(f"{name}=") for name in ours)
        kept = [each for each in environment if not each.startswith(names)]
        return kept + [os.fsencode(f"{name}={value}") for name, value in ours.items()]

    def update(
        self, meter: TreeMeter, used_bytes: int, threshold_bytes: int, free_bytes: int
    ) -> int:
        """Take in the meter's last reading. Returns the usage with the spill files' cache."""
        threshold_bytes = min(threshold_bytes, used_bytes + free_bytes)
        self._budget.publish(meter.usages(), threshold_bytes, used_bytes + free_bytes)
        now = self._budget.take()
        self.spilled = self.spilled.followed_by(now)
        self.needed_bytes = used_bytes + now.disk_only_bytes
        return used_bytes + now.cached_bytes

    def headroom_bytes(self, headroom_bytes: int) -> int:
        """They are stopped only once spilling has failed."""
        if self.spilled.failure is Failure.THRASHING:
            return 0
        return (
            headroom_bytes
            if self.spilled.failure
            else max(headroom_bytes, HEADROOM_WHILE_SPILLING_BYTES)
        )


@contextmanager
def spilling_children(spill: Spill, budget: Budget) -> Iterator[SpillingChildren | None]:
    if spill is False:
        yield None
        return
    with closing(SharedBudget(choose_folder(spill), is_own=False)) as shared:
        threshold_bytes = budget.bytes - margin_bytes(budget.bytes, 0)
        shared.publish({}, threshold_bytes, UNLIMITED_BYTES)
        yield SpillingChildren(shared)
