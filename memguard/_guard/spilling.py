"""Spilling for the guards of this process and their descendants.

A guard that asks to spill is kept within its budget by the spill library, and so are the guards
around it, since their stop would end its block. They trip only if spilling fails. Any other guard
counts what is spilled while it is open as used, and so trips where it would have without.
"""

from __future__ import annotations

import functools
import os

from memguard._guard.core import WHY_NO_CORE, core
from memguard._guard.scope import Scope, open_scopes
from memguard._host.tree import TreeMeter
from memguard._spill import library
from memguard._spill.budget import SharedBudget, Spilled
from memguard._spill.folder import usual_folders


class Spilling:
    """One for the process, used under the watch's lock."""

    def __init__(self) -> None:
        self.now = Spilled()
        self.threshold_bytes = library.UNLIMITED_BYTES
        self._budget: SharedBudget | None = None
        self._variables_before: dict[str, str | None] = {}

    @property
    def is_asked_for(self) -> bool:
        return self.threshold_bytes < library.UNLIMITED_BYTES

    def prepare(self, folder: str) -> None:
        """Before a guard that spills is entered. It raises if this process cannot spill."""
        allow_emergency_spilling()
        if WHY_NO_CORE:
            raise library.refusal(f"it needs the C core, which is off: {WHY_NO_CORE}")
        core.use_spilling()
        self._budget = self._budget or SharedBudget(None, is_own=True)
        self._budget.use_folder(folder)
        self._budget.join()

    def update(self, meter: TreeMeter, system_threshold_bytes: int) -> None:
        """After a guard has opened or closed."""
        if not self._budget:
            return
        scopes = list(open_scopes)
        asking = [scope for scope in scopes if scope.settings.spill_folder]
        for scope in scopes:
            is_around_one = any(scope.is_around(s) and scope.serial <= s.serial for s in asking)
            scope.set_spilling(scope.settings.is_stopping and is_around_one)
        self.threshold_bytes = lowest_threshold_bytes()
        self._publish(self._budget, meter, system_threshold_bytes)
        if not any(scope.stop for scope in scopes):
            self._budget.clear_failure()
        if asking:
            self._budget.join()  # its thread ends while there is no threshold
        self._budget.review_gc()
        self._set_variables(self._budget.variables(os.environ) if asking else {})

    def read(self, meter: TreeMeter, system_threshold_bytes: int) -> Spilled:
        """Take in the meter's last reading. The peaks and sums are those since the last call."""
        if not self._budget and core.uses_spilling():
            self._budget = SharedBudget(None, is_own=True)
        if self._budget:
            self._publish(self._budget, meter, system_threshold_bytes)
            self.now = self._budget.take()
        return self.now

    def _publish(self, budget: SharedBudget, meter: TreeMeter, system_threshold_bytes: int) -> None:
        most_bytes = system_threshold_bytes if self.is_asked_for else library.UNLIMITED_BYTES
        budget.publish(
            meter.usages(), min(self.threshold_bytes, most_bytes), system_threshold_bytes
        )

    def _set_variables(self, variables: dict[str, str]) -> None:
        """So that the programs which the block starts spill too."""
        for name, value in variables.items():
            self._variables_before.setdefault(name, os.environ.get(name))
            os.environ[name] = value
        for name in self._variables_before.keys() - variables.keys():
            if (before := self._variables_before[name]) is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = before
            del self._variables_before[name]


def allow_emergency_spilling() -> None:
    """Tell the core how to spill for a guard that has not asked to: see _native/spilling.c."""
    if _is_built():
        core.allow_spilling(os.fsencode(library.PATH), os.fsencode("\n".join(usual_folders())))


def lowest_threshold_bytes() -> int:
    """Of the guards that spill, and UNLIMITED_BYTES if none does."""
    thresholds = [
        scope.settings.threshold_bytes for scope in list(open_scopes) if scope.is_spilling
    ]
    return min(thresholds, default=library.UNLIMITED_BYTES)


def is_working_for(scope: Scope) -> bool:
    return scope.is_spilling and not scope.usage.spilled.failure


@functools.cache
def _is_built() -> bool:
    return not library.why_missing()
