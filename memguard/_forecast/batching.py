"""Finds a build that streams in batches of more records than any sample holds.

In the series, such a build grows in a line. Copies of one short record give a sample of no more
bytes and many more records, and on that it levels off where its batch is full.
"""

from __future__ import annotations

import dataclasses
import math
from typing import NamedTuple

from memguard._corpus.pool import Form, Pool
from memguard._forecast.model import Growth
from memguard._forecast.series import Series
from memguard._sizes import KIB

_LARGEST_BATCH = 10_000  # records; larger ones are rare
_LEAST_GAIN = 3  # in records, over the largest sample
_KEPT_FROM = 0.85  # of the growth; a build that ends with so much is not streaming
_FULL_FROM = 0.8  # of the level
_CLEAR_BYTES, _NOISE_BYTES = 600 * KIB, 50 * KIB
_BELOW, _ABOVE = 2, 1.25  # on the batch's size, which allocators' slack makes look larger


class _Batch(NamedTuple):
    count_by_knee: float  # too low where a cache fills first
    level_bytes: float
    record_bytes: float
    late_bytes: float  # what a sample's second half still added


def level_off(growth: Growth, series: Series, pool: Pool) -> Growth:
    """`growth` as it is, unless trials show that it ends at a number of records."""
    batch = _find_batch(series, pool) if growth.shape == "linear" else None
    if batch is None:
        return growth
    top, cost_per_byte = growth.top, (growth.peak_bytes - growth.base_bytes) / pool.total_bytes
    count_by_height = batch.level_bytes / (cost_per_byte * batch.record_bytes)
    least, most = sorted((batch.count_by_knee, count_by_height))
    low, share, high = (
        max(pool.heaviest_share(math.ceil(count)), top.byte_share)
        for count in (least / _BELOW, math.sqrt(least * most), most * _ABOVE)
    )
    late_bytes = 2 * (batch.late_bytes + _NOISE_BYTES) / top.byte_share
    return dataclasses.replace(
        growth,
        shape="flat",
        low_bytes=growth.at(low, growth.low_bytes),
        peak_bytes=growth.at(share, growth.peak_bytes),
        high_bytes=min(growth.at(high, growth.high_bytes) + late_bytes, growth.high_bytes),
        level_share=share,
    )


def _find_batch(series: Series, pool: Pool) -> _Batch | None:
    first, top = series.finished[0], series.finished[-1]
    top_count, grown_bytes = top.drawn.record_count, top.peak_bytes - first.peak_bytes
    is_kept = top.held_bytes[0] - first.held_bytes[0] > _KEPT_FROM * grown_bytes
    if is_kept or top_count >= _LARGEST_BATCH:
        return None
    wanted_count = min(4 * _LARGEST_BATCH, int(pool.record_count))
    rank, most_count = pool.short_record(top.drawn.size_bytes, wanted_count)
    if most_count < _LEAST_GAIN * top_count:
        return None

    def peak_of(count: int) -> float:
        form = Form(has_longest=False, repeats=count, only_rank=rank)
        run = series.extra(1, "Trial on short records", form=form)
        return run.peak_bytes if run.has_finished else math.nan  # which fails every test below

    most_bytes = peak_of(most_count)
    if not most_bytes < first.peak_bytes + _FULL_FROM * grown_bytes:
        return None
    base_bytes, count = peak_of(1), most_count // 2
    level_bytes = most_bytes - base_bytes
    if not level_bytes > _CLEAR_BYTES:
        return None
    half_bytes = part_bytes = peak_of(count) - base_bytes
    if not half_bytes > _FULL_FROM * level_bytes:
        return None
    while part_bytes > _FULL_FROM * level_bytes and count > top_count / 2:
        count //= 2
        part_bytes = peak_of(count) - base_bytes
    # A level that few records reach, or that comes in one jump, is not what the series grew by.
    if not level_bytes / 4 < part_bytes <= _FULL_FROM * level_bytes:
        return None
    record_bytes, late_bytes = top.drawn.size_bytes / most_count, max(level_bytes - half_bytes, 0)
    return _Batch(count * level_bytes / part_bytes, level_bytes, record_bytes, late_bytes)
