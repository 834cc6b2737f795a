"""Finds the level of a build that streams in batches: the cost of the input's heaviest batch.

Long records often stand together, and a sample thins them out. And where a batch has more records
than any sample, the build seems to grow in a line. Copies of one short record then give a sample of
no more bytes and many more records, on which it levels off where its batch is full.
"""

from __future__ import annotations

import dataclasses
import math
import statistics
from typing import NamedTuple

from memguard._corpus.pool import Form, Pool, heaviest_run
from memguard._forecast.fits import NOISE_BYTES
from memguard._forecast.model import Growth
from memguard._forecast.series import Series
from memguard._sizes import KIB

_LARGEST_BATCH = 10_000  # records; larger ones are rare
_USUAL_BATCHES = (32, 256, 1000, 4000)
_HEAVIER_FROM = 1.2
_LEAST_GAIN = 3  # in records, over the largest sample
_KEPT_FROM = 0.85  # of the growth; a build that ends with so much is not streaming
_LEVEL_BELOW = 0.5  # of the growth that a line through the largest trial would reach
_FULL_FROM = 0.8  # of the level
_CLEAR_BYTES = 600 * KIB
_BELOW, _ABOVE = 2, 1.25  # on the batch's size, which allocators' slack makes look larger


class _Batch(NamedTuple):
    count_by_knee: float  # too low where a cache fills first
    level_bytes: float
    record_bytes: float
    late_bytes: float  # what a sample's second half still added


def level_off(growth: Growth, series: Series, pool: Pool) -> Growth:
    """`growth` as it is, unless trials show that it ends at a number of records."""
    top, grown_bytes = (
        growth.top,
        max(run.peak_bytes for run in series.finished) - growth.base_bytes,
    )
    if (growth.peak_bytes - growth.base_bytes) * top.byte_share < _LEVEL_BELOW * grown_bytes:
        return _for_heaviest_batch(growth, series, pool, grown_bytes)
    if top.held_bytes - series.finished[0].held_bytes[0] > _KEPT_FROM * grown_bytes:
        return growth
    batch = _find_batch(series, pool) if growth.shape == "linear" else None
    if batch is None:
        return growth
    cost_per_byte = (growth.peak_bytes - growth.base_bytes) / pool.total_bytes
    count_by_height = batch.level_bytes / (cost_per_byte * batch.record_bytes)
    least, most = sorted((batch.count_by_knee, count_by_height))
    low, share, high = (
        max(pool.heaviest_share(math.ceil(count)), top.byte_share)
        for count in (least / _BELOW, math.sqrt(least * most), most * _ABOVE)
    )
    late_bytes = 2 * (batch.late_bytes + NOISE_BYTES) / top.byte_share
    return dataclasses.replace(
        growth,
        shape="flat",
        low_bytes=growth.at(low, growth.low_bytes),
        peak_bytes=growth.at(share, growth.peak_bytes),
        high_bytes=min(growth.at(high, growth.high_bytes) + late_bytes, growth.high_bytes),
        level_share=share,
    )


def _for_heaviest_batch(growth: Growth, series: Series, pool: Pool, level_bytes: float) -> Growth:
    top_count = series.finished[-1].drawn.record_count
    sizes = pool.drawn_sizes(top_count, series.form)
    ratios = [
        max(pool.heaviest_share(count) * pool.total_bytes / heaviest_run(sizes, count), 1)
        for count in _USUAL_BATCHES
        if count <= top_count
    ]
    if not ratios or max(ratios) < _HEAVIER_FROM:
        return growth
    # The level may as well be a buffer of a fixed size, which no batch raises.
    share = _share_by_bytes(series, pool, top_count)
    peak, high = (1 + share * (ratio - 1) for ratio in (statistics.median(ratios), max(ratios)))
    return dataclasses.replace(
        growth,
        peak_bytes=max(growth.peak_bytes, growth.base_bytes + level_bytes * peak),
        high_bytes=max(growth.high_bytes, growth.base_bytes + level_bytes * high * _ABOVE**2),
    )


def _share_by_bytes(series: Series, pool: Pool, count: int) -> float:
    """How much of the level follows the records' length: what a trial on shorter ones saves."""
    first, top = series.finished[0], series.finished[-1]
    rank, most_count = pool.short_record(top.drawn.size_bytes, _LEAST_GAIN * count)
    if most_count < 1.5 * count:
        return 1
    run = series.extra(1, "Trial on short records", form=Form(False, count, rank))
    saved_share = (top.peak_bytes - run.peak_bytes) / max(top.peak_bytes - first.peak_bytes, 1)
    return min(max(saved_share / (1 - count / most_count), 0), 1) if run.has_finished else 1


def _find_batch(series: Series, pool: Pool) -> _Batch | None:
    first, top = series.finished[0], series.finished[-1]
    top_count, grown_bytes = top.drawn.record_count, top.peak_bytes - first.peak_bytes
    if top_count >= _LARGEST_BATCH:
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
