"""Chooses the size of the next batch from the measured cost of earlier ones."""

from __future__ import annotations

from typing import NamedTuple

from memguard._resize.backoff import Backoff
from memguard._sizes import MIB

# A batch's target cost, on top of a single record's. Larger batches are hardly faster.
_TARGET_BYTES, _TARGET_S = 16 * MIB, 5.0
_MAX_OWN_S = 7.0  # cap on a single record's time, since a first call can be slow
_MAX_INPUT_BYTES = 16 * MIB
_MAX_GROWTH, _SHRINK_BELOW = 4.0, 0.6  # factors from one batch's size to the next
_LONGEST_BACKOFF_BATCHES = 256


class Cost(NamedTuple):
    record_count: int
    input_bytes: int
    memory_bytes: int  # of the call and the conversion of its result
    output_bytes: int
    seconds: float
    headroom_bytes: int  # what the budget had left


class BatchSizer:
    """A batch is bounded by its records and by its bytes, since the cost may follow either."""

    def __init__(self, max_items: int) -> None:
        self._max_items = max_items
        self.max_records, self.max_bytes = 1.0, 0.0
        self._single: Cost | None = None  # of the last batch of one record
        self._was_pair_too_much = False
        self._backoff = Backoff(_LONGEST_BACKOFF_BATCHES)

    def is_costly(self, cost: Cost) -> bool:
        """Whether its memory cost alone may keep the next batch from growing."""
        return cost.record_count == 1 or self._records_by_memory(cost) < cost.record_count

    def fitted(self, cost: Cost) -> None:
        if cost.record_count == 1:
            self._single = cost
        own_s = min((self._single or cost).seconds, _MAX_OWN_S)
        factor = min(
            _MAX_GROWTH,
            self._records_by_memory(cost) / cost.record_count,
            _TARGET_BYTES / 2 / max(cost.output_bytes, 1),
            (_TARGET_S + 2 * own_s) / max(cost.seconds, 1e-6),
        )
        if cost.record_count > 1:
            self._was_pair_too_much = cost.record_count == 2 and factor <= _SHRINK_BELOW
        records, size_bytes = cost.record_count * factor, cost.input_bytes * factor
        if factor > 1:  # a batch cut short by the end of its task must not lower the limits
            records, size_bytes = max(records, self.max_records), max(size_bytes, self.max_bytes)
        elif factor > _SHRINK_BELOW:
            return
        self._backoff.fitted()
        self.max_records = min(max(min(records, self._backoff.ceiling), 1), self._max_items)
        self.max_bytes = min(size_bytes, _MAX_INPUT_BYTES)

    def did_not_fit(self, record_count: int, input_bytes: int) -> None:
        self._was_pair_too_much = record_count == 2
        self._backoff.failed(record_count)
        self.max_records, self.max_bytes = max(record_count / 4, 1), input_bytes / 4

    def _records_by_memory(self, cost: Cost) -> float:
        """How many records would reach the target memory, extrapolating from this batch."""
        own_bytes = (self._single or cost).memory_bytes
        spare_bytes = max(min(_TARGET_BYTES, (cost.headroom_bytes - own_bytes) / 3), MIB / 4)
        if cost.record_count > 1:
            added_bytes = max(cost.memory_bytes - own_bytes, 1)
            return 1 + (cost.record_count - 1) * spare_bytes / added_bytes
        # It takes a batch of two to tell a cost per record from a cost per call.
        return max(1 + spare_bytes / max(own_bytes, 1), 1 if self._was_pair_too_much else 2)
