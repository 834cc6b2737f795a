"""All that the model is told: what trials measured, and what the scan knows of the whole input."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

Curve = Sequence[tuple[float, float]]
# Trials on a sample that is changed on purpose, to show what a step's cost follows.
Probe = Literal["repeated", "repeated_more", "without_longest", "default_allocator"]


class Step(NamedTuple):
    """A line of the user's code, or a whole loop. Bytes are above the sample's `base_bytes`."""

    key: str  # the same in every trial
    file: str
    number: int  # of the line; in a loop, of the one that took the most
    peak_bytes: int  # resident, at any time in the step, with its workers
    resident_bytes: int  # resident in the main process, at its end
    live_bytes: int  # handed out by malloc, Python and Arrow, at its end
    is_counted: bool = True  # no other allocator is known to be in use
    iterations: int | None = None  # of a loop
    batch_share: float | None = None  # of the input, for one batch, if that is known
    late_peak_bytes: int | None = None  # after the last of its laps


class Measurement(NamedTuple):
    """One trial."""

    byte_share: float
    record_share: float
    base_bytes: int  # in use when the sample was opened
    steps: Sequence[Step]

    @property
    def peak_bytes(self) -> int:
        return max(step.peak_bytes for step in self.steps)


class Evidence(NamedTuple):
    trials: Sequence[Measurement]  # at least three, at rising shares
    probes: Mapping[Probe, Measurement]
    record_count: float  # of the whole input, as is all that follows
    distinct: Sequence[Curve] = ()  # for each kind of item, how many a share holds
    # For batches of so many records, the input's heaviest over the largest sample's.
    heavier_batches: Curve = ()
    longer_record: float = 1  # the input's longest record over the samples'
    has_unseen_extremes: bool = False  # no sample is known to hold them
    has_huge_pages: bool = False  # whether the real run may get them
    repeats: int = 1  # of each record, in the probe "repeated"
    worker_count: int = 0  # of child processes, in the largest trial
