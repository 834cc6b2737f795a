"""The budget that a tree of spilling processes shares, from the side of whoever watches them."""

import ctypes
import functools
import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from memguard._sizes import MIB
from memguard._spill import duck_db, library
from memguard._spill.library import UNLIMITED_BYTES, Failure

# Processes that spill hold themselves within the budget, so they need not be read each millisecond.
# They are read as often as they would be with this much headroom.
HEADROOM_WHILE_SPILLING_BYTES = 64 * MIB
VARIABLE = "MEMGUARD_SPILL_BUDGET"


class Spilled(NamedTuple):
    """What spilling has done so far."""

    folder: str = ""
    cached_bytes: int = 0  # of the files, in RAM now
    disk_bytes: int = 0
    disk_only_bytes: int = 0  # the part of that which is not in the processes' memory as well
    peak_disk_bytes: int = 0
    peak_need_bytes: int = 0  # the most that would have been in RAM without spilling
    written_bytes: int = 0
    read_bytes: int = 0
    lost_s: float = 0.0  # in pauses and in waits for the disk, by any of the processes
    failure: Failure = Failure.NONE
    error: int = 0  # an errno

    @property
    def has_news(self) -> bool:
        return bool(self.peak_disk_bytes or self.written_bytes or self.failure)

    def followed_by(self, later: "Spilled") -> "Spilled":
        return later._replace(
            peak_disk_bytes=max(self.peak_disk_bytes, later.peak_disk_bytes),
            peak_need_bytes=max(self.peak_need_bytes, later.peak_need_bytes),
            written_bytes=self.written_bytes + later.written_bytes,
            read_bytes=self.read_bytes + later.read_bytes,
            lost_s=self.lost_s + later.lost_s,
        )


class SharedBudget:
    """`is_own`: this process's own, which it joins. Else one for children alone, to be closed."""

    def __init__(self, folder: str | None, *, is_own: bool) -> None:
        self._library = library.load()
        make = self._library.memguard_spill_own if is_own else self._library.memguard_spill_new
        self._handle = make(folder and os.fsencode(folder))
        if not self._handle:
            raise library.refusal("it needs Linux 4.14 or later, and a free file descriptor")
        self._folder, self._is_own = folder or "", is_own
        self._threshold_bytes = UNLIMITED_BYTES
        self._is_full_of_others = False  # of processes that cannot spill
        self._before = library.Totals()

    def use_folder(self, folder: str) -> None:
        """For the own one. A file that is in use stays where it is."""
        self._library.memguard_spill_own(os.fsencode(folder))
        self._folder = folder

    def join(self) -> None:
        if reason := self._library.memguard_spill_join(self._handle):
            raise library.refusal(reason.decode())

    def close(self) -> None:
        self._library.memguard_spill_free(self._handle)

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """What to set in this environment, so that the programs started with it join."""
        descriptor = self._library.memguard_spill_descriptor(self._handle)
        path = library.PATH
        if re.search(r"[\s:]", path):  # which the loader takes for separators
            path = f"/proc/{os.getpid()}/fd/{_library_descriptor()}"
        others = [each for each in [environment.get("LD_PRELOAD")] if each]
        is_preloaded = "/_spill/libspill." in "".join(others)
        return {
            "LD_PRELOAD": ":".join(others if is_preloaded else [*others, path]),
            VARIABLE: f"/proc/{os.getpid()}/fd/{descriptor}",
            duck_db.VARIABLE: str(self._threshold_bytes),
        }

    def publish(
        self,
        usages: Mapping[int, tuple[int, int]],
        threshold_bytes: int,
        system_threshold_bytes: int,
    ) -> None:
        """`usages` are a `TreeMeter`'s."""
        outside_bytes = sum(
            max(used_bytes - shared_bytes, 0)
            for pid, (used_bytes, shared_bytes) in usages.items()
            if not self._library.memguard_spill_discount(self._handle, pid, shared_bytes)
            and not (self._is_own and pid == os.getpid())  # the core may be about to join
        )
        limit_bytes = min(system_threshold_bytes, UNLIMITED_BYTES)
        self._library.memguard_spill_set(self._handle, threshold_bytes, limit_bytes, outside_bytes)
        self._threshold_bytes = threshold_bytes
        self._is_full_of_others = outside_bytes >= threshold_bytes

    def take(self) -> Spilled:
        """The peaks and the sums are those since the last call."""
        now, before = library.Totals(), self._before
        self._library.memguard_spill_read(self._handle, ctypes.byref(now), True)
        self._before = now
        failure = Failure(now.failure or Failure.UNMOVABLE * self._is_full_of_others)
        return Spilled(
            self._folder,
            *(now.cached_bytes, now.disk_bytes, now.disk_only_bytes),
            *(max(now.peak_disk_bytes, now.disk_bytes), now.peak_need_bytes),
            *(now.written_bytes - before.written_bytes, now.read_bytes - before.read_bytes),
            *((now.lost_ns - before.lost_ns) / 1e9, failure, now.error),
        )

    def review_gc(self) -> None:
        self._library.memguard_spill_review_gc()

    def clear_failure(self) -> None:
        self._library.memguard_spill_clear_failure(self._handle)


@functools.cache
def _library_descriptor() -> int:
    return os.open(library.PATH, os.O_RDONLY)
