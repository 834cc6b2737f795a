"""The grace period, in which a stopped child may clean up as long as it takes no more memory."""

from __future__ import annotations

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from memguard._process.child import Child
from memguard._profile import unwinding
from memguard._profile.collector import Collector
from memguard._sizes import MIB

DEFAULT_S = 30.0  # as in Slurm and Kubernetes

_POLL_S = 0.001
_CLEAN_UP_BYTES = 4 * MIB
# Python handles signals only between calls, so it may first fill one allocation of up to this size.
_MAX_PENDING_ALLOCATION_BYTES = 32 * MIB


class Grace(NamedTuple):
    seconds: float
    collector: Collector

    def give(
        self,
        child: Child,
        measure: Callable[[], tuple[int, int]],
        used_bytes: int,
        budget_bytes: int,
    ) -> bool:
        """True if all processes have ended. `measure` gives the usage and the free memory."""
        if not self.seconds or sys.platform != "linux":
            return False
        pythons, allocation_bytes = self.collector.stop()
        # Parents first, so that none sees its child fail and goes on to its next step.
        for process in sorted(child.meter.descendants(), key=lambda each: each[::-1]):
            with suppress(OSError):
                os.kill(process.pid, _signal_for(process.pid, pythons))
        allocation_bytes *= allocation_bytes <= _MAX_PENDING_ALLOCATION_BYTES
        most_bytes = max(budget_bytes, used_bytes + allocation_bytes + _CLEAN_UP_BYTES)
        ends_at, stopped_at_bytes = time.monotonic() + self.seconds, used_bytes
        while child.wait(_POLL_S) is None or not child.wait_for_leftovers(_POLL_S):
            used_bytes, free_bytes = measure()
            is_short = free_bytes <= 0 and used_bytes > stopped_at_bytes + _CLEAN_UP_BYTES
            if used_bytes > most_bytes or is_short or time.monotonic() > ends_at:
                return False
        return True


def checked_seconds(grace: object) -> float:
    if isinstance(grace, bool) or not isinstance(grace, (int, float)):
        raise TypeError(f"grace is a number of seconds, not {grace!r}")
    if not grace >= 0:
        raise ValueError(f"grace is a number of seconds from 0, not {grace!r}")
    return grace


def _signal_for(pid: int, pythons: dict[int, bool]) -> int:
    """`pythons` maps each profiled process to whether it is a worker."""
    fields = dict(
        row.split(b":", 1) for row in Path(f"/proc/{pid}/status").read_bytes().splitlines()
    )
    caught, ignored = (int(fields.get(name, b"0"), 16) for name in (b"SigCgt", b"SigIgn"))
    is_listening = pid in pythons and caught >> unwinding.SIGNAL - 1 & 1  # not after an exec
    # A helper, such as multiprocessing's resource tracker, ends by itself after its parent.
    is_helper = pythons.get(pid) and ignored >> signal.SIGTERM - 1 & 1
    return unwinding.SIGNAL if is_listening and not is_helper else signal.SIGTERM
