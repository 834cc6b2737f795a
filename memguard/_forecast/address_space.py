"""Judges a forecast against `ulimit -v` and `ulimit -d`, which limit what one process may map.

A process maps more than it uses. Trials measure the difference, and the limit minus that difference
is treated as a budget.
"""

from __future__ import annotations

from collections.abc import Sequence

from memguard._forecast.model.fitting import interpolated
from memguard._forecast.trials.measure import Run
from memguard._host.budget import Budget
from memguard._host.mappings import MappingLimit, mapping_limits
from memguard._sizes import format_bytes

DIED = "even a sample ran out of memory under a limit set by ulimit -v or -d. Raise that limit."


def apply_limits(
    budget: Budget, runs: Sequence[Run], high_bytes: int, caller_bytes: int | None
) -> tuple[Budget, str | None]:
    """Return the budget, lowered to what the limits leave, and why a limit may still be hit."""
    why_unsure = DIED if any(run.has_hit_ulimit for run in runs) else None
    runs = sorted((run for run in runs if run.has_finished), key=lambda run: run.sample.byte_share)
    largest = runs[-1]
    for limit in mapping_limits():
        curve = [(run.sample.byte_share, run.mapped_bytes[_field(limit)]) for run in runs]
        unused_bytes = max(curve[-1][1] - max(largest.peak_bytes, largest.setup_peak_bytes), 0)
        if caller_bytes is not None:  # the real build adds to the caller's mappings
            start = largest.events.get("start", {})
            at_start = start.get(_field(limit), 0) - (start.get("used") or 0)
            unused_bytes += max(limit.mapped_bytes - caller_bytes - at_start, 0)
        left_bytes = max(limit.limit_bytes - unused_bytes, 0)
        # The limit applies to each process, so the total of several may exceed it.
        if largest.process_count == 1 and left_bytes < budget.bytes:
            budget = Budget(left_bytes, f"what is left under {limit.source}", is_detected=True)
        half = min(curve[:-1] or curve, key=lambda point: abs(point[0] - curve[-1][0] / 2))
        max_bytes = max(interpolated([half, curve[-1]], 1), high_bytes + unused_bytes)
        if max_bytes > limit.limit_bytes:
            why_unsure = (
                f"a process may map up to {format_bytes(max_bytes)}, which exceeds the "
                f"{format_bytes(limit.limit_bytes)} of {limit.source}. Raise that limit."
            )
    return budget, why_unsure


def _field(limit: MappingLimit) -> str:
    return "data" if limit.source.endswith("-d") else "mapped"
