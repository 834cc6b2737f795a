"""Allows for rows that belong together by a key, which a sample of a table tears apart.

Of a user's 50 rows a sample keeps two, so a step that needs 20 gets nothing. Of the ids that two
files share it keeps almost none in both, so their join is empty. One trial for each case puts such
rows back, by copying. Which keys the real rows share is not known, so only the range is raised.
"""

from __future__ import annotations

import dataclasses

from memguard._corpus.findings import Finding
from memguard._corpus.pool import Form
from memguard._forecast.file_samples import Files
from memguard._forecast.model import Growth
from memguard._forecast.series import Series
from memguard._sizes import MIB

_TABLE_FORMATS = ("csv", "jsonl", "json", "parquet", "arrow")
_MOST_JOINED_FILES = 8  # more are shards
_LEAST_GROUPS = 8
_CLEAR_BYTES, _CLEAR_SHARE = 1.5 * MIB, 0.25  # of the growth; less may be an allocator's noise

_GROUPED = (
    "The build takes more memory when rows share a key, and a sample has fewer such rows than the "
    "input. The range allows for that: a larger max_sample (--max-sample) narrows it."
)
_JOINED = (
    "The build takes more memory when its files share rows, as in a join, and their samples share "
    "few. The range allows for files that match in full."
)


def allow_for(growth: Growth, series: Series, samples: Files) -> tuple[Growth, list[Finding]]:
    top, findings = series.finished[-1], []
    grown_bytes = top.peak_bytes - growth.base_bytes
    for count, form, text in _checks(series, samples):
        run = series.extra(count, "Trial on rows that share keys", form=form)
        excess_bytes = run.peak_bytes - top.peak_bytes
        if excess_bytes > max(_CLEAR_BYTES, _CLEAR_SHARE * grown_bytes):
            high_bytes = growth.high_bytes + excess_bytes / top.drawn.byte_share
            growth = dataclasses.replace(growth, high_bytes=high_bytes)
            findings.append(Finding("rows_share_keys", text))
    return growth, findings


def _checks(series: Series, samples: Files) -> list[tuple[int, Form, str]]:
    """Each is a sample no larger than the largest so far."""
    top, checks = series.finished[-1].drawn, []
    if samples.table.format not in _TABLE_FORMATS:
        return []
    repeats = min(round(1 / top.record_share), top.record_count // _LEAST_GROUPS)
    if repeats > 1 and samples.can_repeat:
        form = series.form._replace(repeats=repeats)
        count = series.count_within_largest(form)
        checks += [(count, form, _GROUPED)] * bool(count)
    if 1 < len(samples.table.paths) <= _MOST_JOINED_FILES:
        checks.append((top.record_count, series.form._replace(is_mirrored=True), _JOINED))
    return checks
