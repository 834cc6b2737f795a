"""Chooses the sizes of the trials, within the time and the memory that there is."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping
from typing import Any

from memguard._forecast.builds import FunctionBuild
from memguard._forecast.clock import Clock
from memguard._forecast.model.growth import FITTED_SPAN
from memguard._forecast.sampling.pool import USUAL
from memguard._forecast.trials.measure import Run
from memguard._forecast.trials.runner import Runner
from memguard._sizes import GIB, MIB

OnTrial = Callable[[str], object]

_STEP, _LONGEST_STEP = 4, 16  # from one trial's size to the next
_CLEAR_SIGNAL_BYTES = GIB  # a larger trial would tell no more
_LARGEST_SHARE_OF_TIME = 0.1
_FILL_SHARE_OF_TIME = 0.55  # beyond it, more trials between the others are not worth the wait
_LEAST_TRIAL_S, _LEAST_TIMEOUT_S = 3, 10  # shorter times say more about the machine than the build
_FIRST_TRIAL_LIMIT_S = 600  # it may have a model to download
_FEWEST_TRIALS, _AMPLE_TRIALS = 4, 8  # for a curve at all; and with the checks that it may need
# After the largest trial come about so many more, which together read its sample so many times.
_LATER_TRIALS, _LATER_SAMPLES = 3, 3
_FEW_MODULES = 30
_BUSY_BELOW = 0.75  # of a trial's time spent running, and not waiting for a core
# Shares of the largest trial, by how much they tell.
_FILL_SHARES = (1 / 2, 1 / 4, 1 / 8, 3 / 4)


class Series:
    def __init__(
        self, runner: Runner, settings: Mapping[str, int], clock: Clock, on_trial: OnTrial
    ) -> None:
        self.runner, self.settings, self.clock = runner, settings, clock
        self.runs: list[Run] = []  # with the settings as given
        self.why_cut_short: str | None = None  # if so, the trials are too few to show a fit
        self._on_trial = on_trial
        self._timeout_s: float | None = None  # known after the first trial
        self._next_start_s = 0.0  # a start-up that the next trial must go through again

    @property
    def finished(self) -> list[Run]:
        runs = [run for run in self.runs if run.has_finished]
        return sorted(runs, key=lambda run: run.drawn.record_count)

    def seconds_for(self, count: int) -> float:
        """A trial's likely time, going by the largest one so far."""
        top = self.finished[-1]
        share = count / top.drawn.record_count
        return top.repeat_seconds - top.data_seconds * (1 - share)

    def has_time_for(self, seconds: float) -> bool:
        return seconds < self.clock.left_s

    def extra(
        self, count: int, purpose: str, settings: Mapping[str, int] | None = None, **options: Any
    ) -> Run:
        """A trial that is not one of the series."""
        options.setdefault("form", USUAL)
        return self._timed(count, purpose, {**self.settings, **(settings or {})}, **options)

    def warm_up(self, *, shares_callers_imports: bool) -> Run:
        """The smallest sample. A build may need more rows, as k-means does, so a failure gets
        two larger ones."""
        samples, build = self.runner.samples, self.runner.build
        shared = build if shares_callers_imports and isinstance(build, FunctionBuild) else None
        if shared and not shared.preload:
            shared.preload = [name for name in shared.own_imports() if name in sys.modules]
        run = self._run(max(1, samples.first_count // 100))
        largest = min(_LONGEST_STEP * samples.first_count, samples.most_count // _STEP)
        for count in (samples.first_count, largest):
            if run.error and run.has_read_sample is not False and count > run.drawn.record_count:
                self.runs.clear()
                run = self._run(count)
        names = [n for n in run.notes.get("imports", {}).get("names", ()) if n in sys.modules]
        # A few modules that are counted twice are not worth a second slow start-up.
        if shared and names and (len(names) > _FEW_MODULES or run.saved_seconds < _LEAST_TRIAL_S):
            shared.preload, self._next_start_s = [*shared.preload, *names], run.saved_seconds
        self._timeout_s = max(self.clock.limit_s / 2, _LEAST_TIMEOUT_S) + 3 * run.seconds
        self.clock.allow_for(self.clock.elapsed_s)
        return run

    def has_time_for_a_forecast(self) -> bool:
        """Ask it after the first trial."""
        needed_s = self._next_start_s + (_FEWEST_TRIALS - 1) * self.runs[0].repeat_seconds
        return needed_s < self.clock.left_if_needed_s

    def lack_of_time(self) -> str:
        first = self.runs[0]
        slowest_s = max(run.repeat_seconds for run in self.runs)
        needed_s = first.saved_seconds + self._next_start_s + _AMPLE_TRIALS * slowest_s
        return (
            f"a trial takes {slowest_s:.0f} s, so {self.clock.given_s:.3g} s are too few for a "
            f"forecast. {self.clock.advice(needed_s)}"
        )

    def climb(self, is_settled: Callable[[], bool]) -> None:
        """Raise the size until it is at its limit, or the next step would not be worth its cost."""
        samples = self.runner.samples
        most, first = samples.most_count, self.finished[0]
        # The first trial shows if each record is dear, as it is for a model.
        by_time = self._wanted_s() / max(first.data_seconds * first.quiet_share, 0.001)
        count = min(
            round(first.drawn.record_count * max(by_time, _LONGEST_STEP)),
            _LONGEST_STEP * samples.first_count,
            most // _STEP,
        )
        count = max(_rung_below(count, most), min(most, _STEP * first.drawn.record_count))
        while self._whole_batches(count) > self.finished[-1].drawn.record_count:
            run = self._run(self._whole_batches(count))
            if run.error:
                return
            if not run.has_finished:  # step back, and stay there
                if run.is_timed_out:  # what made it slow may have been about to take memory
                    self.why_cut_short = self.lack_of_time()
                most = count = count // _STEP
                continue
            if is_settled():
                return
            growth = self._affordable_growth(quiet_share=1)
            if growth < 1.5:
                self._note_if_busy(run, min(self._affordable_growth(run.quiet_share), most / count))
                return
            wanted = min(most, round(count * growth))
            rung = _rung_below(wanted * 1.1, most)
            count = rung if rung >= 2 * count else wanted

    def fill(self, reserved_s: float) -> None:
        top = self.finished[-1].drawn.record_count
        for share in _FILL_SHARES:
            count = self._whole_batches(round(top * share))
            if count < 1 or any(0.9 < run.drawn.record_count / count < 1.1 for run in self.runs):
                continue
            spent_s = self.clock.elapsed_s - self.runs[0].saved_seconds
            wanted_s = self.seconds_for(count) + reserved_s
            is_worth_it = spent_s + wanted_s < max(_FILL_SHARE_OF_TIME * self.clock.limit_s, 10)
            late_count = sum(FITTED_SPAN * run.drawn.record_count > top for run in self.finished)
            is_wanted = (is_worth_it or late_count < 3) and self.has_time_for(wanted_s)
            if len(self.finished) >= _FEWEST_TRIALS and not is_wanted:
                return
            if not self._run(count).has_finished and not self.runs[-1].is_stopped:
                self.runs.pop()  # too few rows for this build, or no time

    def _whole_batches(self, count: int) -> int:
        """A loop leaves its last batch behind, which must be as full in each trial."""
        first = self.finished[0]
        shares = [step.batch_share for step in first.steps if step.batch_share]
        per_share = first.drawn.record_count / first.drawn.record_share
        batch_count = max(round(max(shares, default=0) * per_share), 1)
        has_room = self.runner.samples.most_count >= 3 * batch_count  # or the largest would shrink
        return (count - count % batch_count or count) if has_room else count

    def _wanted_s(self) -> float:
        """What the largest trial may spend on its sample, on an idle machine."""
        return max(_LARGEST_SHARE_OF_TIME * self.clock.limit_s, _LEAST_TRIAL_S)

    def _note_if_busy(self, run: Run, growth_if_idle: float) -> None:
        """Smaller samples see fewer of a build's steps, which the load here must not decide."""
        if run.quiet_share < _BUSY_BELOW and growth_if_idle > _STEP / 2:
            self.why_cut_short = (
                f"this machine is busy: trials ran at {run.quiet_share:.0%} of their speed, and so "
                f"stayed too small. {self.clock.advice(self.clock.limit_s / run.quiet_share * 2)}"
            )

    def _affordable_growth(self, quiet_share: float) -> float:
        """With a `quiet_share` below 1, what it would be on an idle machine."""
        first, *_, top = self.finished
        before = self.finished[-2]
        grown_bytes = max(top.peak_bytes - first.peak_bytes, MIB)
        if grown_bytes > _CLEAR_SIGNAL_BYTES:
            return 1
        ratio = top.drawn.record_count / before.drawn.record_count
        earlier_bytes = max(before.peak_bytes - first.peak_bytes, MIB)
        power = min(max(math.log(grown_bytes / earlier_bytes, ratio), 1), 2)
        spare_bytes = min(0.8 * self.runner.cap.bytes - first.peak_bytes, 1.5 * _CLEAR_SIGNAL_BYTES)
        by_memory = max(spare_bytes, 0) / grown_bytes
        data_s = max(top.data_seconds - first.data_seconds, 0.01)
        left_s = self.clock.left_if_needed_s + self.clock.elapsed_s * (1 - quiet_share)
        fixed_s = max(top.repeat_seconds - data_s, 0) * quiet_share
        possible_s = max(left_s - (1 + _LATER_TRIALS) * fixed_s, 0) / (1 + _LATER_SAMPLES)
        # The trials that a forecast needs anyway are better made larger than smaller.
        if len(self.finished) < _FEWEST_TRIALS and left_s > _FEWEST_TRIALS * fixed_s / 2:
            possible_s = max(possible_s, fixed_s / 2)
        by_time = min(self._wanted_s() / top.quiet_share, possible_s / quiet_share) / data_s
        return float(min(_LONGEST_STEP, min(by_memory, by_time) ** (1 / power)))

    def _run(self, count: int) -> Run:
        share = self.runner.samples.measure(count).byte_share
        self.runs.append(self._timed(count, f"Trial on {share:.2%}", self.settings, form=USUAL))
        return self.runs[-1]

    def _timed(self, count: int, purpose: str, settings: Mapping[str, int], **options: Any) -> Run:
        timeout_s: float = _FIRST_TRIAL_LIMIT_S
        if self._timeout_s is not None:
            timeout_s = min(self._timeout_s, self.clock.left_if_needed_s)
        if timeout_s <= 0:
            drawn = self.runner.samples.measure(count, options["form"])
            return Run(drawn, 0, 0, None, 0, 0, is_timed_out=True)
        self._on_trial(purpose)
        return self.runner.run(count, settings, timeout_s=timeout_s, **options)


def _rung_below(count: float, most: int) -> int:
    """Of `most`, its half and so on, so that no two trials are nearly alike."""
    while most > max(count, 1):
        most //= 2
    return most
