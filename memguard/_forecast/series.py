"""Chooses the sizes of the trials, within the available time and memory."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from memguard._forecast.samples import Samples
from memguard._forecast.sampling.sampler import RANDOM, Strategy
from memguard._forecast.trials.measure import Run, SwallowedError
from memguard._forecast.trials.runner import Runner
from memguard._sizes import GIB, MIB

_STEP, _LONGEST_STEP = 4, 16  # the ratio between successive trials' sizes
_ENOUGH_GROWTH_BYTES = GIB  # a larger trial would tell no more
_LARGEST_SHARE_OF_TIME = 0.12  # the later trials together read its sample about four times
_MIN_TRIAL_S, _MIN_TIMEOUT_S = 3, 10  # shorter times are mostly the machine's noise
_FIRST_TRIAL_LIMIT_S = 600  # it may have a model to download
_MIN_TRIALS, _USUAL_TRIALS = 4, 8  # enough for a curve; and the usual number with probes
# Shares of the largest trial, the most informative first.
_INTERMEDIATE_SHARES = (1 / 2, 1 / 4, 1 / 8, 3 / 4, 7 / 8)


@dataclass
class Clock:
    """The time for trials. Essential trials may exceed the limit by their start-up times."""

    limit_s: float
    spent_s: float = 0
    start_up_s: float | None = None  # the quickest trial's time

    @property
    def left_s(self) -> float:
        return self.limit_s - self.spent_s

    @property
    def left_if_needed_s(self) -> float:
        return self.left_s + max(_USUAL_TRIALS * (self.start_up_s or 0), _MIN_TIMEOUT_S)

    def advice(self, needed_s: float) -> str:
        """Suggest a longer limit, rounded up so that it is enough."""
        needed_s = max(needed_s, 2 * self.limit_s)
        return f"Raise time_limit (--time-limit) to {math.ceil(needed_s / 10) * 10}."


@dataclass
class Series:
    """Trials with one sampling strategy, at increasing sizes."""

    runner: Runner
    samples: Samples
    settings: Mapping[str, int]
    clock: Clock
    on_trial: Callable[[str], object]
    strategy: Strategy = RANDOM
    runs: list[Run] = field(default_factory=list)
    why_cut_short: str | None = None  # if set, the trials are not enough to show a fit
    # Work that neither these nor the random samples have done.
    missed_work: SwallowedError | None = None

    def __post_init__(self) -> None:
        self._max_count = self.samples.max_count_for(self.strategy)

    def restarted(self, strategy: Strategy) -> Series:
        return dataclasses.replace(self, strategy=strategy, runs=[], why_cut_short=None)

    @property
    def finished(self) -> list[Run]:
        """By size. One that swallowed an error that the largest did not is left out."""
        runs = sorted(filter(lambda run: run.has_finished, self.runs), key=_count)
        return [run for run in runs if run.failing_locations <= runs[-1].failing_locations]

    @property
    def failure(self) -> Run | None:
        """The largest trial, if it failed."""
        largest = max(self.runs, key=_count, default=None)
        return largest if largest and largest.error else None

    def lack_of_time(self) -> str:
        slowest_s = max(run.seconds for run in self.runs)
        advice = self.clock.advice(_USUAL_TRIALS * slowest_s)
        return f"a trial takes {slowest_s:.0f} s or more, which is too long. {advice}"

    def grow(self, is_enough: Callable[[], bool] = lambda: False) -> Series:
        """Raise the size until it is at its limit, or the next step would not be worth its cost."""
        while not (self.finished[1:] and is_enough()) and (count := self._next_count()):
            run = self.run(count)
            if run.is_timed_out:  # the slow work may have been about to allocate
                self.why_cut_short = self.lack_of_time()
            if run.is_timed_out or run.is_stopped:
                self._max_count = count // _STEP
        return self

    def restart_below(self, count: int) -> None:
        """Start again with a small trial, after a first one of this size did not finish."""
        self._max_count = count // _STEP
        self.run(max(1, self.samples.first_count // 100))

    def add_intermediate_sizes(self) -> None:
        largest_count = _count(self.finished[-1])
        for share in _INTERMEDIATE_SHARES:
            count, finished = self._whole_batches(round(largest_count * share)), self.finished
            count = self.samples.measure(count, self.strategy).record_count
            failed = [_count(run) for run in self.runs if run not in finished]
            too_few = max((each for each in failed if each < largest_count), default=0)
            if count <= too_few or any(0.93 < _count(run) / count < 1.07 for run in self.runs):
                continue
            late_count = sum(9 * _count(run) > largest_count for run in finished)
            has_time = 4 * finished[-1].seconds < self.clock.left_s
            if late_count >= _MIN_TRIALS or (len(finished) >= _MIN_TRIALS and not has_time):
                return
            self.run(count)

    def extra(
        self, count: int, purpose: str, settings: Mapping[str, int] | None = None, **options: Any
    ) -> Run:
        """Run a trial without adding it to the series."""
        clock, timeout_s = self.clock, float(_FIRST_TRIAL_LIMIT_S)
        options = {"strategy": self.strategy, **options}
        if clock.start_up_s is not None:
            longest_s = max(clock.limit_s / 2, _MIN_TIMEOUT_S) + 3 * clock.start_up_s
            timeout_s = min(longest_s, clock.left_if_needed_s)
        if timeout_s <= 0:
            drawn = self.samples.measure(count, options["strategy"])
            return Run(drawn, 0, 0, None, 0, 0, is_timed_out=True)
        self.on_trial(purpose)
        settings = {**self.settings, **(settings or {})}
        run = self.runner.run(count, settings, samples=self.samples, timeout_s=timeout_s, **options)
        clock.spent_s += run.seconds
        if run.has_finished:
            clock.start_up_s = min(clock.start_up_s or math.inf, run.seconds)
        return run

    def run(self, count: int) -> Run:
        share = self.samples.measure(count, self.strategy).byte_share
        self.runs.append(self.extra(count, f"Trial on {share:.2%}"))
        return self.runs[-1]

    def _next_count(self) -> int:
        """The next size, or 0. After a failure it is larger: k-means, for one, needs many rows."""
        first_count, max_count, finished = self.samples.first_count, self._max_count, self.finished
        if not self.runs:
            return min(max(1, first_count // 100), max_count)
        if failed := self.failure:
            may_need_more = not finished and not failed.has_ignored_sample
            wanted = max(_LONGEST_STEP * _count(failed), first_count) * may_need_more
            return self._if_larger(min(wanted, max_count), failed)
        if not finished or finished[-1].has_read_sample is False:
            return 0
        largest = finished[-1]
        wanted_s = max(_LARGEST_SHARE_OF_TIME * self.clock.limit_s, _MIN_TRIAL_S)
        if len(finished) == 1:  # the first trial shows if records are slow, as with a model
            by_time = max(wanted_s / max(largest.data_seconds, 0.001), _LONGEST_STEP)
            wanted = min(
                round(_count(largest) * by_time), _LONGEST_STEP * first_count, max_count // _STEP
            )
            wanted = max(_halving_below(wanted, max_count), min(max_count, _STEP * _count(largest)))
        elif (growth := self._affordable_growth(wanted_s)) < 1.5:
            return 0
        else:
            wanted = min(max_count, round(_count(largest) * growth))
            if (halved := _halving_below(wanted * 1.1, max_count)) >= 2 * _count(largest):
                wanted = halved
        return self._if_larger(self._whole_batches(wanted), largest)

    def _if_larger(self, count: int, run: Run) -> int:
        return count * (self.samples.measure(count, self.strategy).record_count > 1.1 * _count(run))

    def _whole_batches(self, count: int) -> int:
        """Round to whole batches, so that a loop's last batch is equally full in each trial."""
        first = self.finished[0]
        shares = [step.batch_share for step in first.steps if step.batch_share]
        batch_count = round(max(shares, default=0) * _count(first) / first.sample.record_share) or 1
        # Or rounding would shrink the largest trial too much.
        has_enough = self._max_count >= 3 * batch_count
        return (count - count % batch_count or count) if has_enough else count

    def _affordable_growth(self, wanted_s: float) -> float:
        first, before, largest = self.finished[0], *self.finished[-2:]
        grown_bytes = max(largest.peak_bytes - first.peak_bytes, MIB)
        earlier_bytes = max(before.peak_bytes - first.peak_bytes, MIB)
        ratio = max(_count(largest) / _count(before), 1.1)
        power = min(max(math.log(grown_bytes / earlier_bytes, ratio), 1), 2)
        spare_bytes = min(
            0.8 * self.runner.cap.bytes - first.peak_bytes, 1.5 * _ENOUGH_GROWTH_BYTES
        )
        by_time = wanted_s / max(largest.data_seconds - first.data_seconds, 0.01)
        by_memory = max(spare_bytes, 0) / grown_bytes
        return float(min(_LONGEST_STEP, min(by_memory, by_time) ** (1 / power)))


def _count(run: Run) -> int:
    return run.sample.record_count


def _halving_below(count: float, max_count: int) -> int:
    """The first of `max_count`, its half and so on within `count`, to keep sizes apart."""
    while max_count > max(count, 1):
        max_count //= 2
    return max_count
