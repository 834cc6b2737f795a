"""How large the next batch is, from what the last ones cost. It measures nothing itself."""

from __future__ import annotations

from typing import NamedTuple

from memguard._sizes import MIB

# Beyond these, a larger batch is hardly quicker. Both come on top of what one record takes.
_AIMED_BYTES, _AIMED_S = 16 * MIB, 5.0
_MOST_INPUT_BYTES = 16 * MIB
_MOST_GROWTH, _SHRINK_BELOW = 4.0, 0.6
_FIRST_CAUTION_BATCHES, _MOST_CAUTION_BATCHES = 4, 256


class Cost(NamedTuple):
    record_count: int
    input_bytes: int
    memory_bytes: int  # of the call and the conversion of its result
    output_bytes: int
    seconds: float
    room_bytes: int  # what the budget had left


class Pace:
    """A batch is bounded by its records and by its bytes, since the cost may follow either."""

    def __init__(self, max_items: int) -> None:
        self._max_items = max_items
        self.most_records, self.most_bytes = 1.0, 0.0
        self._single: Cost | None = None  # the function's own need
        self._ceiling_records = 0.0
        self._cautious_batches, self._next_caution_batches = 0, _FIRST_CAUTION_BATCHES

    def is_costly(self, cost: Cost) -> bool:
        """Whether its memory alone would keep the next batch from growing."""
        return cost.record_count == 1 or cost.memory_bytes > self._aimed_bytes(cost)

    def fitted(self, cost: Cost) -> None:
        if cost.record_count == 1:
            self._single = cost
        single = self._single or cost
        factor = min(
            _MOST_GROWTH,
            self._aimed_bytes(cost) / max(cost.memory_bytes, 1),
            _AIMED_BYTES / 2 / max(cost.output_bytes, 1),
            (_AIMED_S + min(single.seconds, 2 * _AIMED_S)) / max(cost.seconds, 1e-6),
        )
        records, size_bytes = cost.record_count * factor, cost.input_bytes * factor
        if factor > 1:  # a batch that the end of its task cut short lowers nothing
            records, size_bytes = max(records, self.most_records), max(size_bytes, self.most_bytes)
        elif factor > _SHRINK_BELOW:
            return
        self._cautious_batches -= 1
        if self._cautious_batches > 0:
            records = min(records, self._ceiling_records)
        self.most_records = min(max(records, 1), self._max_items)
        self.most_bytes = min(size_bytes, _MOST_INPUT_BYTES)

    def did_not_fit(self, record_count: int, input_bytes: int) -> None:
        if self._cautious_batches <= 0:  # each new failure makes it slower to try that size again
            self._ceiling_records = record_count / 2
            self._cautious_batches = self._next_caution_batches
            self._next_caution_batches = min(2 * self._next_caution_batches, _MOST_CAUTION_BATCHES)
        self.most_records, self.most_bytes = max(record_count / 4, 1), input_bytes / 4

    def _aimed_bytes(self, cost: Cost) -> float:
        own_bytes = (self._single or cost).memory_bytes
        return own_bytes + max(min(_AIMED_BYTES, (cost.room_bytes - own_bytes) / 3), MIB / 4)
