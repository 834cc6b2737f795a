"""Checks that a sample makes the build do its work, and finds a kind of sample that does.

A random sample separates neighbouring records, the lines of a multi-line record and the rows of a
session. The head of each file keeps them together, so the two kinds of sample are compared.
"""

from __future__ import annotations

from memguard._forecast import referenced_files
from memguard._forecast.empty_filters import empty_locations
from memguard._forecast.model.excess import costs_more
from memguard._forecast.sampling.sampler import HEAD, HEAD_WITH_EXTREMES, RANDOM
from memguard._forecast.series import Series
from memguard._forecast.trials.measure import Run, SwallowedError

_MIN_FAILURE_GROWTH = 1.5  # failures that grow this much when the sample doubles are per record


def choose_series(series: Series) -> tuple[Series, Run | None]:
    """Return the series to forecast from, grown to its largest size, and the trial on the head."""
    if series.grow().finished[1:] and referenced_files.always_sample_heaviest(series):
        series = series.restarted(RANDOM).grow()
    failed, finished = series.failure, series.finished
    last = failed or (finished[-1] if finished else None)
    if not series.samples.has_head or not last or last.has_ignored_sample:
        return series, None
    count = min(last.sample.record_count, series.samples.max_count_for(HEAD))
    head = series.extra(count, "Trial on the first records", strategy=HEAD)
    if head.error or (not failed and not _does_more(head, finished)):
        return series, head
    if finished and series.clock.left_if_needed_s <= 0:
        series.why_cut_short = series.lack_of_time()
        return series, head
    # Adding the extremes to the head can break the build, as when ids must be consecutive.
    heads = series.restarted(HEAD_WITH_EXTREMES)
    run = heads.run(count)
    if run.error or not run.failing_locations <= head.failing_locations:
        heads = series.restarted(HEAD)
        heads.runs.append(head)
    heads.why_cut_short = series.why_cut_short
    if not heads.finished:  # it ran out of time or memory
        heads.restart_below(count)
    if heads.grow().finished:
        heads.missed_work = _work_still_missed(last, heads.finished[0], heads.finished[-1])
    return heads, head


def _work_still_missed(random_run: Run, smallest: Run, largest: Run) -> SwallowedError | None:
    """Work that failed on the random sample and that the head never reached.

    This happens in a file that stores one kind of record after another, such as a mesh's vertices
    and then its faces.
    """
    ran = largest.locations_run
    files = {location.file for location in ran}
    for each in random_run.swallowed:
        if each.location and each.location.file in files and each.location not in ran:
            return each
    first, last = _lengths(smallest), _lengths(largest)
    filled = [name for name, count in _lengths(random_run).items() if not count and last.get(name)]
    # Only always-sampled records filled them.
    if filled and all(last[name] == first.get(name) for name in filled):
        for location in empty_locations(random_run):
            return SwallowedError("it kept nothing", location, 1)
    return None


def _lengths(run: Run) -> dict[tuple[str, str], int]:
    return {(f.file, name): n for f in run.finished_frames for name, n in f.lengths.items()}


def skipped_work(series: Series, head: Run | None) -> SwallowedError | None:
    """An error that the largest trial swallowed, unless it comes from individual bad records."""
    if series.missed_work:
        return series.missed_work
    *smaller, largest = series.finished
    halves = [r for r in smaller if 2 * r.sample.record_count <= largest.sample.record_count + 1]
    for each in largest.swallowed:
        counts = [e.times for r in halves[-1:] for e in r.swallowed if e.location == each.location]
        is_growing = each.location and each.times > _MIN_FAILURE_GROWTH * max(counts, default=1) > 1
        is_in_head = not head or head.error or each.location in head.failing_locations
        if not (is_growing and is_in_head):
            return each
    return None


def _does_more(head: Run, trials: list[Run]) -> bool:
    if not head.has_finished:
        return True
    largest = trials[-1]
    idle_counts = [
        sum(step.iterations == 0 for step in run.steps) + len(empty_locations(run))
        for run in (head, largest)
    ]
    if head.failing_locations < largest.failing_locations or idle_counts[0] < idle_counts[1]:
        return True
    return costs_more([run.measurement for run in trials], head.measurement)
