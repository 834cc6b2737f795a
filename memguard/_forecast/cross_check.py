"""Checks that a sample makes the build do its work, and finds one that does.

A random sample tears apart neighbours, records of several lines and the rows of a session. The head
of each file keeps them, and so is a second witness.
"""

from __future__ import annotations

from memguard._forecast import named_files
from memguard._forecast.filters import empty_places
from memguard._forecast.model.excess import costs_more
from memguard._forecast.sampling.pool import HEAD, PINNED_HEAD, SPREAD
from memguard._forecast.series import Series
from memguard._forecast.trials.measure import Run, Swallowed

_BY_RECORDS_FROM = 1.5  # the failures in a trial, over those in one of at most half its size


def faithful(series: Series) -> tuple[Series, Run | None]:
    """The series to go by, climbed to its top, and a trial on the head if that is not it."""
    if series.climb().finished[1:] and named_files.pin_heaviest(series):
        series = series.anew(SPREAD).climb()
    failed, sound = series.failure, series.finished
    last = failed or (sound[-1] if sound else None)
    if not series.samples.has_head or not last or last.is_blind:
        return series, None
    count = min(last.drawn.record_count, series.samples.most_for(HEAD))
    head = series.extra(count, "Trial on the first records", form=HEAD)
    if head.error or (not failed and not _does_more(head, sound)):
        return series, head
    if sound and series.clock.left_if_needed_s <= 0:
        series.why_cut_short = series.lack_of_time()
        return series, head
    # The extremes may not fit in among the first records, as where ids must have no gap.
    pinned = series.anew(PINNED_HEAD)
    run = pinned.run(count)
    if run.error or not run.failing_places <= head.failing_places:
        pinned = series.anew(HEAD)
        pinned.runs.append(head)
    pinned.why_cut_short = series.why_cut_short
    if not pinned.finished:  # for time or memory, so it starts small
        pinned.restart_below(count)
    if pinned.climb().finished:
        pinned.unreached = _still_undone(last, pinned.finished[0], pinned.finished[-1])
    return pinned, head


def _still_undone(spread: Run, smallest: Run, top: Run) -> Swallowed | None:
    """The first records may only hide what a random sample lacked, as they do in a file that has
    its kinds of record one after the other."""
    files = {place.file for place in top.places_run}
    for each in spread.swallowed:
        if each.place and each.place.file in files and each.place not in top.places_run:
            return each
    first, last = _lengths(smallest), _lengths(top)
    filled = [name for name, count in _lengths(spread).items() if not count and last.get(name)]
    if filled and all(last[name] == first.get(name) for name in filled):  # by pinned records
        return next((Swallowed("it kept nothing", at, 1) for at in empty_places(spread)), None)
    return None


def _lengths(run: Run) -> dict[tuple[str, str], int]:
    return {(each.file, name): n for each in run.returned for name, n in each.lengths.items()}


def skipped_work(series: Series, head: Run | None) -> Swallowed | None:
    """An error that the largest trial swallowed, unless it is that of some of the records."""
    if series.unreached:
        return series.unreached
    *smaller, top = series.finished
    halves = [run for run in smaller if 2 * run.drawn.record_count <= top.drawn.record_count + 1]
    for each in top.swallowed:
        counts = [
            one.times for run in halves[-1:] for one in run.swallowed if one.place == each.place
        ]
        is_growing = each.place and each.times > _BY_RECORDS_FROM * max(counts, default=1) > 1
        is_in_head = not head or head.error or each.place in head.failing_places
        if not (is_growing and is_in_head):
            return each
    return None


def _does_more(head: Run, trials: list[Run]) -> bool:
    if not head.has_finished:
        return True
    top = trials[-1]
    idle_counts = [
        sum(step.laps == 0 for step in run.steps) + len(empty_places(run)) for run in (head, top)
    ]
    if head.failing_places < top.failing_places or idle_counts[0] < idle_counts[1]:
        return True
    return costs_more([run.sample for run in trials], head.sample)
