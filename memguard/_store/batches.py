"""Splits a range of records into batches, limited by count and by size."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from memguard._corpus.records import Span

_RECORD_BYTES = 64  # overhead of one record, in addition to its content


@dataclass
class Batch:
    spans: list[Span] = field(default_factory=list)
    record_count: int = 0
    input_bytes: int = 0


def batches_of(spans: Iterable[Span], max_records: int, max_bytes: float) -> Iterator[Batch]:
    """A record that is larger than `max_bytes` is a batch of its own."""
    batch = Batch()
    for chunk, start, stop in spans:
        while start < stop:
            sizes = chunk.sizes[start : min(stop, start + max_records - batch.record_count)]
            taken, size_bytes = len(sizes), sum(sizes) + _RECORD_BYTES * len(sizes)
            if size_bytes > (headroom_bytes := max_bytes - batch.input_bytes):
                ends = [0, *itertools.accumulate(map(_RECORD_BYTES.__add__, sizes))]
                taken = max(bisect.bisect(ends, headroom_bytes) - 1, not batch.spans)
                size_bytes = ends[taken]
            if taken:
                batch.spans.append(Span(chunk, start, start := start + taken))
                batch.record_count += taken
                batch.input_bytes += size_bytes
            if taken < len(sizes) or batch.record_count == max_records:
                yield batch
                batch = Batch()
    if batch.spans:
        yield batch
