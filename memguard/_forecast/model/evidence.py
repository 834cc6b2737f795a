"""The model's input: what trials measured, and what the scan knows of the whole input."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

Curve = Sequence[tuple[float, float]]
# Trials on a deliberately altered sample, which show what a step's cost depends on.
Probe = Literal["repeated", "repeated_more", "without_longest", "default_allocator"]


class Step(NamedTuple):
    """A line of the user's code, or a whole loop. Bytes are above the sample's `base_bytes`."""

    key: str  # the same in every trial
    file: str
    number: int  # the line number; in a loop, that of the line that allocated the most
    peak_bytes: int  # the most that was resident during the step, including workers
    resident_bytes: int  # resident in the main process, at its end
    live_bytes: int  # allocated by malloc, Python and Arrow and not freed, at its end
    is_counted: bool = True  # `live_bytes` is complete: no other allocator is known to be in use
    iterations: int | None = None  # of a loop
    batch_share: float | None = None  # the share of the input in one batch, if known
    late_peak_bytes: int | None = None  # the peak after its last iteration


class Measurement(NamedTuple):
    """What one trial measured."""

    byte_share: float
    record_share: float
    base_bytes: int  # the memory usage when the sample was opened
    steps: Sequence[Step]

    @property
    def peak_bytes(self) -> int:
        return max(step.peak_bytes for step in self.steps)


class Evidence(NamedTuple):
    trials: Sequence[Measurement]  # at least three, at rising shares
    probes: Mapping[Probe, Measurement]
    record_count: float  # of the whole input
    distinct: Sequence[Curve] = ()  # for each kind of item, its distinct count by share
    # By batch size: the input's heaviest batch over the largest sample's.
    heavier_batches: Curve = ()
    longer_record: float = 1  # the input's longest record over the samples'
    has_unseen_extremes: bool = False  # the samples may lack the longest or widest record
    has_huge_pages: bool = False  # whether the real run may get them
    repeats: int = 1  # of each record, in the probe "repeated"
    worker_count: int = 0  # of child processes, in the largest trial
