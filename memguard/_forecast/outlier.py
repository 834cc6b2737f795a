"""Accounts for the longest line, which may multiply a build's cost or hide the rest of it.

Where that line is a large part of every sample, the memory that it takes and frees is reused by the
other lines, which then seem to cost nothing. So the series leaves it out, and one trial puts it
back. If that raises the cost of the other lines, as padding does, the series is run again with it.
"""

from __future__ import annotations

import dataclasses

from memguard._corpus.findings import Finding
from memguard._corpus.pool import USUAL, Form, Pool
from memguard._corpus.scan import Scan
from memguard._forecast.corrections import scaled
from memguard._forecast.model import Growth, interpolated
from memguard._forecast.series import Series
from memguard._forecast.trials.measure import Run
from memguard._sizes import KIB, format_bytes

_WITHOUT = Form(has_longest=False)
_HEAVY_SHARE = 0.05  # of the largest sample
_OUTLIER_TIMES_MEAN = 20
_RAISES_FROM, _PADS_FROM = 1.3, 2.0  # the other lines' cost with it, over their cost without
_CLEAR_BYTES = 500 * KIB


class Outlier:
    def __init__(self, series: Series, pool: Pool, scan: Scan) -> None:
        self._series, self._scan, self._pool = series, scan, pool
        self._place = scan.place(scan.longest_line_number, scan.longest_path)
        self._alone = series.finished[0]  # the first trial holds little else
        self._start_bytes = self._alone.peak_bytes
        self._cost_ratio = 1.0
        largest_bytes = pool.measure(pool.most_count()).size_bytes
        self._is_heavy = pool.longest_pinned_bytes > _HEAVY_SHARE * largest_bytes
        if self._is_heavy:
            series.restart(_WITHOUT, self._alone.drawn.record_count)
            series.most_count = pool.most_count(series.form)

    def compare(self) -> None:
        """Call it once the series has its largest trial."""
        series, scan = self._series, self._scan
        first, top = series.finished[0], series.finished[-1]
        count = min(top.drawn.record_count, self._pool.most_count())
        is_outlier = self._pool.longest_pinned_bytes > _OUTLIER_TIMES_MEAN * scan.bytes / scan.lines
        if not self._is_heavy and not (is_outlier and series.has_time_for(8 * top.repeat_seconds)):
            return
        other = series.extra(
            count, "Trial of the longest line", form=USUAL if self._is_heavy else _WITHOUT
        )
        if not other.has_finished and not (self._is_heavy and other.is_stopped):
            return
        curve = [(float(run.drawn.record_count), float(run.peak_bytes)) for run in series.finished]
        peaks = (other.peak_bytes, interpolated(curve, count) if len(curve) > 1 else top.peak_bytes)
        with_bytes, without_bytes = peaks if self._is_heavy else peaks[::-1]
        self._start_bytes = first.peak_bytes
        without_bytes = max(without_bytes - first.peak_bytes, 0) + _CLEAR_BYTES
        self._cost_ratio = (with_bytes - self._alone.peak_bytes) / without_bytes
        if self._is_heavy and self._cost_ratio > _RAISES_FROM:
            self._resume_with(other)

    def apply(self, growth: Growth) -> tuple[Growth, list[Finding]]:
        scan, pool, findings = self._scan, self._pool, []
        unseen = max(
            1, scan.longest_line_bytes / max(pool.longest_pinned_bytes, pool.longest_drawn_bytes, 1)
        )
        is_also_widest = scan.widest_line_number == scan.longest_line_number
        if self._cost_ratio > _PADS_FROM and not is_also_widest:
            text = f"As in padding, {self._place} sets the cost of every row: truncate it."
            findings.append(Finding("outlier_sets_padding", text))
            growth = scaled(growth, unseen, unseen, unseen)
        elif not pool.longest_pinned_bytes:
            growth = scaled(growth, high=unseen)
        else:
            own_bytes = max(self._alone.peak_bytes - self._start_bytes, 0)
            growth = dataclasses.replace(
                growth,
                low_bytes=max(growth.low_bytes, self._start_bytes + 0.9 * own_bytes),
                peak_bytes=max(growth.peak_bytes, self._start_bytes + own_bytes * unseen),
                high_bytes=scaled(growth, high=unseen).high_bytes + own_bytes * unseen,
            )
        if unseen > 1.1:
            text = (
                f"At {format_bytes(scan.longest_line_bytes)}, {self._place} was in no trial whole, "
                "so the range is wider. A larger max_sample would narrow it."
            )
            findings.append(Finding("line_too_long_to_sample", text))
        return growth, findings

    def _resume_with(self, top: Run) -> None:
        series, self._start_bytes = self._series, self._alone.peak_bytes
        series.form, series.runs = USUAL, [self._alone, top]
        if not top.has_finished:
            series.most_count = top.drawn.record_count // 4
            series.climb()
