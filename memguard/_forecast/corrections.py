"""Adjusts a fitted growth for what the series alone cannot show, and words what trials noticed."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from memguard._corpus.findings import Finding
from memguard._corpus.pool import Form
from memguard._corpus.scan import Scan
from memguard._forecast.model import Growth, interpolated
from memguard._forecast.series import Series
from memguard._forecast.trial import Run
from memguard._sizes import MIB, format_bytes

# Without a scan, one unseen emoji can triple the cost of reading, and lines may be unlike the rest.
_UNSCANNED_LOW, _UNSCANNED_HIGH = 0.7, 3.0
_USUAL_BATCH = 1000
_CLEAR_BYTES = 2 * MIB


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
    form = Form(repeats=8 if top.record_count >= 400 else 4)
    count = top.record_count // form.repeats
    while count and samples.measure(count, form).byte_share > top.byte_share:
        count = count * 9 // 10
    if not count or not samples.can_repeat:
        return None
    run = series.extra(count, "Trial on repeated records", form=form)
    points = [(each.drawn.byte_share, each.peak_bytes) for each in finished]
    shares = (samples.measure(count).byte_share, run.drawn.byte_share)
    once_bytes, fresh_bytes = (interpolated(points, share) for share in shares)
    if not run.has_finished or fresh_bytes <= once_bytes:
        return None
    return min(max((fresh_bytes - run.peak_bytes) / (fresh_bytes - once_bytes), 0), 1)


def for_outlier(
    growth: Growth, series: Series, scan: Scan, pinned_bytes: int, drawn_bytes: int
) -> tuple[Growth, list[Finding]]:
    """Run without the longest line. It may multiply the cost, or hide the rest's behind its own."""
    first, top = series.finished[0], series.finished[-1]
    place = scan.place(scan.longest_line_number, scan.longest_path)
    unseen = scan.longest_line_bytes / max(pinned_bytes or drawn_bytes, 1)
    cut_short = Finding(
        "line_too_long_to_sample",
        f"At {format_bytes(scan.longest_line_bytes)}, {place} was in no trial whole, so the range "
        "is wider. A larger max_sample would narrow it.",
    )
    if not pinned_bytes and unseen > 2:
        return scaled(growth, high=unseen), [cut_short]
    if not series.runner.samples.has_outlier:
        return growth, []
    count = top.drawn.record_count
    is_telling = unseen > 1.1 or pinned_bytes > 0.05 * top.drawn.size_bytes
    if not is_telling and not series.has_time_for(4 * series.seconds_for(count)):
        return growth, []
    bare = series.extra(count, "Trial without the longest line", form=Form(has_longest=False))
    if not bare.has_finished:
        return growth, []
    findings = []
    start_bytes = min(
        first.peak_bytes, (first.notes.get("open") or {}).get("used") or first.peak_bytes
    )
    rise_bytes, bare_bytes = top.peak_bytes - first.peak_bytes, bare.peak_bytes - start_bytes
    if rise_bytes > 2 * bare_bytes + _CLEAR_BYTES:
        text = f"The length of {place} sets the cost of every row, as in padding: truncate it."
        findings.append(Finding("outlier_sets_padding", text))
        growth = scaled(growth, *[max(unseen, 1)] * 3)
    elif unseen > 1.1:
        own_bytes = max(first.peak_bytes - start_bytes, 0) * (unseen - 1)
        peak_bytes = max(growth.peak_bytes, first.peak_bytes + own_bytes)
        growth = dataclasses.replace(
            growth, peak_bytes=peak_bytes, high_bytes=growth.high_bytes + own_bytes
        )
    if (
        bare_bytes > 1.3 * rise_bytes + _CLEAR_BYTES
        and first.peak_bytes - start_bytes > bare_bytes / 4
    ):
        growth = _with_hidden_growth(growth, series, bare)
    return growth, findings + [cut_short] * (unseen > 1.1)


def _with_hidden_growth(growth: Growth, series: Series, bare: Run) -> Growth:
    """Memory that the longest line took and freed is reused, so the rest seems to cost nothing."""
    count = bare.drawn.record_count // 3 or 1
    small = series.extra(count, "Trial without the longest line", form=Form(has_longest=False))
    gap = bare.drawn.byte_share - small.drawn.byte_share
    if not small.has_finished or gap <= 0:
        return growth
    whole_bytes = bare.peak_bytes + (bare.peak_bytes - small.peak_bytes) / gap * (
        1 - bare.drawn.byte_share
    )
    return dataclasses.replace(growth, high_bytes=max(growth.high_bytes, whole_bytes))


def for_batches(growth: Growth, top: Run) -> Growth:
    """`datasets.map` holds one batch, so it levels off there even if no sample filled one."""
    note = top.notes.get("map")
    if not note or note["rows"] >= note["batch_rows"]:
        return growth
    share = top.drawn.record_share * note["batch_rows"] / max(note["rows"], 1)
    if share >= 1:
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
