"""Gathers the model's evidence: trials on samples that are changed on purpose, and the scan's."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

from memguard._forecast.file_samples import Files
from memguard._forecast.model.evidence import KEYED_PROBES, Curve, Evidence, Probe, Sample
from memguard._forecast.model.keys import excess_bytes
from memguard._forecast.samples import Pooled
from memguard._forecast.sampling.pool import Form, Pool, heaviest_run
from memguard._forecast.series import Series

_HUGE_PAGE_SETTING = Path("/sys/kernel/mm/transparent_hugepage/enabled")
_QUICK_S = 1.5  # a probe of a slower trial is made at half its size
_DEAR_START_SHARE = 0.1  # of the time limit
_USUAL_BATCHES = (32, 256, 1000, 4000)
_HEAVIER_FROM = 1.2
_OUTLIER_TIMES_MEAN = 20
_SHORTER_BY = 3
_REPEATS, _LEAST_GROUPS = 32, 8  # enough rows for a key that a filter by their number keeps it
_MORE_REPEATS_TIMES = 3
_TABLE_FORMATS = ("csv", "jsonl", "json", "parquet", "arrow")
_MOST_JOINED_FILES = 8  # more are shards


def evidence_of(series: Series) -> Evidence:
    """From the series alone."""
    trials = [run.sample for run in series.finished]
    record_count = series.finished[-1].drawn.record_count / trials[-1].record_share
    return Evidence(trials, {}, record_count, has_huge_pages="[never]" not in _huge_page_setting())


def probed(series: Series) -> Evidence:
    """Without a probe the model assumes the worst. It cannot do so for rows that share a key, so
    those probes come first, and if one runs out of time no fit is claimed."""
    samples, finished = series.runner.samples, series.finished
    top = finished[-1]
    wanted_count = top.drawn.record_count / (1 if top.data_seconds < _QUICK_S else 2)
    like = min(finished, key=lambda run: abs(run.drawn.record_count - wanted_count))
    count, evidence = like.drawn.record_count, evidence_of(series)
    probes: dict[Probe, Sample] = {}

    def probe(name: Probe, purpose: str, count: int, **options: Any) -> None:
        is_needed = name in (*KEYED_PROBES, "repeated_more")
        if not is_needed and not series.has_time_for(like.repeat_seconds):
            return
        run = series.extra(count, f"Trial {purpose}", **options)
        if run.has_finished or run.is_stopped:
            probes[name] = run.sample
        elif run.is_timed_out and is_needed:
            series.why_cut_short = series.why_cut_short or series.lack_of_time()

    def probe_copies(name: Probe, repeats: int) -> None:
        form, some = Form(repeats=repeats), count // repeats
        while some and samples.measure(some, form).byte_share > top.drawn.byte_share:
            some = some * 9 // 10
        if some:
            probe(name, "on repeated records", some, form=form)

    repeats = min(max(_REPEATS, round(1 / top.drawn.record_share)), count // _LEAST_GROUPS)
    if samples.can_repeat and repeats > 1:
        probe_copies("repeated", repeats)
        evidence = evidence._replace(probes=probes, repeats=repeats)
        if excess_bytes(evidence, "repeated"):
            probe_copies("repeated_more", _MORE_REPEATS_TIMES * repeats)
    table = samples.table if isinstance(samples, Files) else None
    if table and table.format in _TABLE_FORMATS and 1 < len(table.paths) <= _MOST_JOINED_FILES:
        probe("mirrored", "on files that share rows", count, form=Form(is_mirrored=True))
    # Some allocators read their settings at the start, so this one is not forked if there is time.
    start_s = max(run.saved_seconds for run in finished)
    is_aside = start_s < _DEAR_START_SHARE * series.clock.limit_s
    is_aside |= top.uses_own_allocator and series.has_time_for(start_s + like.repeat_seconds)
    as_is = top if series.has_time_for(start_s * is_aside + 2 * top.repeat_seconds) else like
    options = {"is_as_is": True, "is_aside": is_aside}
    probe("as_is", "on memory that lingers once freed", as_is.drawn.record_count, **options)
    is_seen = "as_is" in probes and (is_aside or not top.uses_own_allocator)
    evidence = evidence._replace(is_lingering_unseen=not is_seen)
    if not isinstance(samples, Pooled):
        return evidence._replace(probes=probes)
    pool, scan = samples.pool, samples.scan
    heavier = _heavier_batches(pool, top.drawn.record_count)
    if any(ratio > _HEAVIER_FROM for _, ratio in heavier):
        rank, most_count = pool.short_record(like.drawn.size_bytes, _SHORTER_BY * count)
        if most_count > 1.5 * count:
            probe("shortened", "on short records", 1, form=Form(False, count, rank))
    longer = 1.0
    if scan and pool.has_whole_records:
        seen_bytes = max(pool.longest_pinned_bytes, pool.longest_drawn_bytes, 1)
        longer = max(scan.longest_line_bytes / seen_bytes, 1)
        if pool.longest_pinned_bytes > _OUTLIER_TIMES_MEAN * scan.bytes / scan.lines:
            probe("without_longest", "without the longest record", count, form=Form(False))
    return evidence._replace(
        probes=probes,
        heavier_batches=heavier,
        longer_record=longer,
        is_scanned=bool(scan) or not isinstance(samples, Files),
    )


def _heavier_batches(pool: Pool, count: int) -> Curve:
    """Long records often stand together, and a sample thins them out."""
    sizes = pool.drawn_sizes(count, Form())
    return [
        (batch, max(pool.heaviest_share(batch) * pool.total_bytes / heaviest_run(sizes, batch), 1))
        for batch in _USUAL_BATCHES
        if batch <= count
    ]


def _huge_page_setting() -> str:
    with suppress(OSError):
        return _HUGE_PAGE_SETTING.read_text()
    return "[never]"
