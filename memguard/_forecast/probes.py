"""Runs the probes, which are trials on altered samples, and gathers the model's evidence."""

from __future__ import annotations

from typing import Any

from memguard._forecast.model.evidence import Evidence, Measurement, Probe
from memguard._forecast.model.excess import excess_bytes
from memguard._forecast.samples import SampledRecords
from memguard._forecast.sampling.sampler import HEAD
from memguard._forecast.series import Series
from memguard._forecast.trials.measure import Run
from memguard._host import procfs

_HUGE_PAGE_SETTING = "/sys/kernel/mm/transparent_hugepage/enabled"
_QUICK_S = 1.5  # a probe of a slower trial is made at half its size
_USUAL_BATCHES = (32, 256, 1000, 4000)
_OUTLIER_TIMES_MEAN = 20
_REPEATS, _MIN_GROUPS = 32, 8  # enough copies of a row to pass a filter on a minimum count
_MORE_REPEATS_TIMES = 3


def probed(series: Series, head: Run | None) -> Evidence:
    """`head` is the trial without extremes. If a probe times out, the answer is never "fits"."""
    samples, finished = series.samples, series.finished
    largest = finished[-1]
    wanted_count = largest.sample.record_count / (1 if largest.data_seconds < _QUICK_S else 2)
    peer = min(finished, key=lambda run: abs(run.sample.record_count - wanted_count))
    count, probes = peer.sample.record_count, dict[Probe, Measurement]()
    evidence = Evidence(
        [run.measurement for run in finished],
        probes,
        record_count=largest.sample.record_count / largest.sample.record_share,
        has_unseen_extremes=samples.has_unseen_extremes or series.strategy == HEAD,
        has_huge_pages=b"[never]" not in (procfs.read(_HUGE_PAGE_SETTING) or b"[never]"),
        worker_count=largest.process_count - 1,
    )

    def probe(name: Probe, purpose: str, count: int, **options: Any) -> None:
        run = series.extra(count, f"Trial with {purpose}", **options)
        if run.has_finished or run.is_stopped:
            probes[name] = run.measurement
        elif run.is_timed_out:
            series.why_cut_short = series.why_cut_short or series.lack_of_time()

    def probe_copies(name: Probe, repeats: int) -> None:
        strategy, some = series.strategy._replace(repeats=repeats), count // repeats
        while some and samples.measure(some, strategy).byte_share > largest.sample.byte_share:
            some = some * 9 // 10
        if some:
            probe(name, "repeated records", some, strategy=strategy)

    repeats = min(max(_REPEATS, round(1 / largest.sample.record_share)), count // _MIN_GROUPS)
    if samples.can_repeat and repeats > 1:
        probe_copies("repeated", repeats)
        evidence = evidence._replace(repeats=repeats)
        if excess_bytes(evidence, "repeated"):
            probe_copies("repeated_more", _MORE_REPEATS_TIMES * repeats)
    usual = largest if 2 * largest.seconds < series.clock.left_s else peer
    usual_count = usual.sample.record_count
    probe("default_allocator", "default malloc settings", usual_count, has_default_allocator=True)
    if not isinstance(samples, SampledRecords):
        return evidence
    sampler = samples.sampler
    mean_bytes = sampler.total_bytes / sampler.record_count
    has_outlier = sampler.longest_bytes > _OUTLIER_TIMES_MEAN * mean_bytes
    if head and head.has_finished and has_outlier and series.strategy.has_extremes:
        probes["without_longest"] = head.measurement
    # The head counts as sampled: had it cost more, the series would have been run on heads.
    has_head = head and head.has_finished and not series.strategy.is_head
    strategies = [series.strategy, HEAD] if has_head else [series.strategy]
    return evidence._replace(
        heavier_batches=sampler.heavier_runs(
            largest.sample.record_count, strategies, _USUAL_BATCHES
        ),
        longer_record=sampler.longer_record(largest.sample.record_count),
    )
