"""Adjusts a fitted growth for what the series alone cannot show, and words what trials noticed."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from memguard._corpus.findings import Finding
from memguard._forecast.model import Growth, interpolated
from memguard._forecast.series import Series
from memguard._forecast.trials.measure import Run
from memguard._sizes import MIB

# Without a scan, one unseen emoji can triple the cost of reading, and lines may be unlike the rest.
_UNSCANNED_LOW, _UNSCANNED_HIGH = 0.7, 3.0
_USUAL_BATCH = 1000
_HUGE_PAGE_SETTING = Path("/sys/kernel/mm/transparent_hugepage/enabled")
_HUGE_PAGE_BYTES = 2 * MIB
_MOST_ROUNDING_BYTES = 24 * _HUGE_PAGE_BYTES


def scaled(growth: Growth, low: float = 1, peak: float = 1, high: float = 1) -> Growth:
    """With each figure's growth multiplied."""
    base = growth.base_bytes
    return dataclasses.replace(
        growth,
        low_bytes=base + (growth.low_bytes - base) * low,
        peak_bytes=base + (growth.peak_bytes - base) * peak,
        high_bytes=base + (growth.high_bytes - base) * high,
    )


def without_scan(growth: Growth) -> tuple[Growth, Finding]:
    text = "The file was not scanned, so a long line or a wide character may have been missed."
    return scaled(growth, low=_UNSCANNED_LOW, high=_UNSCANNED_HIGH), Finding("not_scanned", text)


def distinct_share(series: Series) -> float | None:
    """How much of the growth follows distinct items: what is saved when records are repeats."""
    samples, finished = series.runner.samples, series.finished
    top = finished[-1].drawn
    form = series.form._replace(repeats=8 if top.record_count >= 400 else 4)
    count = series.count_within_largest(form)
    if not count or not samples.can_repeat:
        return None
    run = series.extra(count, "Trial on repeated records", form=form)
    points = [(each.drawn.byte_share, each.peak_bytes) for each in finished]
    shares = (samples.measure(count, series.form).byte_share, run.drawn.byte_share)
    once_bytes, fresh_bytes = (interpolated(points, share) for share in shares)
    if not run.has_finished or fresh_bytes <= once_bytes:
        return None
    return min(max((fresh_bytes - run.peak_bytes) / (fresh_bytes - once_bytes), 0), 1)


def for_huge_pages(growth: Growth, series: Series) -> Growth:
    """Trials run without huge pages, and the real build with them: one trial shows their cost."""
    setting = "[never]"
    with suppress(OSError):
        setting = _HUGE_PAGE_SETTING.read_text()
    finished = series.finished
    is_covered = growth.high_bytes - growth.peak_bytes > _MOST_ROUNDING_BYTES
    if "[never]" in setting or (
        is_covered and not series.has_time_for(3 * finished[-1].repeat_seconds)
    ):
        return growth
    without = finished[-1 if finished[-1].data_seconds < 1 else len(finished) // 2]
    # Where all memory gets them, so does the start-up's, which a forked trial does not repeat.
    start_s = max(run.saved_seconds for run in finished)
    is_aside = "[always]" in setting and series.has_time_for(2 * (start_s + without.seconds))
    count, purpose = without.drawn.record_count, "Trial with huge pages"
    run = series.extra(count, purpose, has_huge_pages=True, is_aside=is_aside)
    extra_bytes = run.peak_bytes - without.peak_bytes
    if extra_bytes < _HUGE_PAGE_BYTES / 2:
        return growth
    # More than rounding explains comes from arrays that are touched here and there, and so grows.
    beyond_bytes = max(extra_bytes - _MOST_ROUNDING_BYTES, 0) / without.drawn.byte_share
    return dataclasses.replace(
        growth,
        peak_bytes=growth.peak_bytes + extra_bytes + beyond_bytes,
        high_bytes=growth.high_bytes + 2 * (extra_bytes + beyond_bytes),
    )


def for_batches(growth: Growth, top: Run) -> Growth:
    """`datasets` holds one batch, or one chunk of a file, even if no sample filled either."""
    mapped, loaded, drawn = top.notes.get("map"), top.notes.get("load"), top.drawn
    if not mapped:
        return growth
    share = drawn.record_share * mapped["batch_rows"] / max(mapped["rows"], 1)
    if loaded:
        share = max(share, drawn.byte_share * loaded["chunk_bytes"] / drawn.size_bytes)
    if not drawn.record_share < share < 1:
        return growth
    low_bytes, peak_bytes = (
        growth.at(share, each) for each in (growth.low_bytes, growth.peak_bytes)
    )
    # The high figure stays: another step of the build may hold everything.
    return dataclasses.replace(growth, low_bytes=low_bytes, peak_bytes=peak_bytes)


def few_records(growth: Growth, top: Run) -> Iterator[Finding]:
    count = top.drawn.record_count
    if (
        growth.shape == "linear"
        and count < _USUAL_BATCH
        and count / top.drawn.record_share > _USUAL_BATCH
    ):
        yield Finding(
            "few_records",
            f"No sample had more than {count:,} records. A build that streams in larger batches "
            "levels off, and needs less than this.",
        )


def noticed(runs: list[Run]) -> Iterator[Finding]:
    notes = {event: note for run in runs for event, note in run.notes.items()}
    if note := notes.get("placeholder_max_length"):
        yield Finding(
            "placeholder_max_length",
            f"max_length is {note['value']:.0e}, a placeholder for 'not set'. Padding to it "
            "overflows or takes gigabytes a line. Pass a real one, such as 512, with truncation.",
        )
    if "no_pre_tokenizer" in notes:
        yield Finding(
            "no_pre_tokenizer",
            "The tokenizer is trained with no pre-tokenizer, so whole lines count as words and "
            "take far more memory. Adding one, or training on a sample, changes the vocabulary.",
        )
