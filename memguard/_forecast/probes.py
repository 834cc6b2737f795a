"""Gathers the model's evidence: trials on samples that are changed on purpose, and the scan's."""

from __future__ import annotations

from typing import Any

from memguard._forecast.model.evidence import Evidence, Probe, Sample
from memguard._forecast.model.excess import excess_bytes
from memguard._forecast.samples import Pooled
from memguard._forecast.sampling.pool import HEAD
from memguard._forecast.series import Series
from memguard._forecast.trials.measure import Run
from memguard._host import procfs

_HUGE_PAGE_SETTING = "/sys/kernel/mm/transparent_hugepage/enabled"
_QUICK_S = 1.5  # a probe of a slower trial is made at half its size
_USUAL_BATCHES = (32, 256, 1000, 4000)
_OUTLIER_TIMES_MEAN = 20
_REPEATS, _LEAST_GROUPS = 32, 8  # enough rows for a key that a filter by their number keeps it
_MORE_REPEATS_TIMES = 3


def probed(series: Series, head: Run | None) -> Evidence:
    """`head` is a trial without the pinned records. If a probe runs out of time, nothing fits."""
    samples, finished = series.samples, series.finished
    top = finished[-1]
    wanted_count = top.drawn.record_count / (1 if top.data_seconds < _QUICK_S else 2)
    like = min(finished, key=lambda run: abs(run.drawn.record_count - wanted_count))
    count, probes = like.drawn.record_count, dict[Probe, Sample]()
    evidence = Evidence(
        [run.sample for run in finished],
        probes,
        record_count=top.drawn.record_count / top.drawn.record_share,
        has_unseen_extremes=samples.has_unseen_extremes or series.form == HEAD,
        has_huge_pages=b"[never]" not in (procfs.read(_HUGE_PAGE_SETTING) or b"[never]"),
        worker_count=top.process_count - 1,
    )

    def probe(name: Probe, purpose: str, count: int, **options: Any) -> None:
        run = series.extra(count, f"Trial on {purpose}", **options)
        if run.has_finished or run.is_stopped:
            probes[name] = run.sample
        elif run.is_timed_out:
            series.why_cut_short = series.why_cut_short or series.lack_of_time()

    def probe_copies(name: Probe, repeats: int) -> None:
        form, some = series.form._replace(repeats=repeats), count // repeats
        while some and samples.measure(some, form).byte_share > top.drawn.byte_share:
            some = some * 9 // 10
        if some:
            probe(name, "repeated records", some, form=form)

    repeats = min(max(_REPEATS, round(1 / top.drawn.record_share)), count // _LEAST_GROUPS)
    if samples.can_repeat and repeats > 1:
        probe_copies("repeated", repeats)
        evidence = evidence._replace(repeats=repeats)
        if excess_bytes(evidence, "repeated"):
            probe_copies("repeated_more", _MORE_REPEATS_TIMES * repeats)
    as_is = top if 2 * top.seconds < series.clock.left_s else like
    probe("as_is", "memory that lingers once freed", as_is.drawn.record_count, is_as_is=True)
    if not isinstance(samples, Pooled):
        return evidence
    pool = samples.pool
    has_outlier = pool.longest_bytes > _OUTLIER_TIMES_MEAN * pool.total_bytes / pool.record_count
    if head and head.has_finished and has_outlier and series.form.has_pins:
        probes["without_longest"] = head.sample
    # The head cost no more than the series, or the series would be of heads.
    forms = [series.form, *[HEAD] * bool(head and head.has_finished and not series.form.is_head)]
    return evidence._replace(
        heavier_batches=pool.heavier_runs(top.drawn.record_count, forms, _USUAL_BATCHES),
        longer_record=pool.longer_record(top.drawn.record_count),
    )
