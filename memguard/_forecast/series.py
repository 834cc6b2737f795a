"""Chooses the sizes of the trials, within the time and the memory that there is."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Mapping

from memguard._corpus.pool import USUAL, Form
from memguard._forecast.builds import FunctionBuild
from memguard._forecast.trial import Run, Runner
from memguard._sizes import GIB, MIB

OnTrial = Callable[[str], object]

_STEP = 4
_CLEAR_SIGNAL_BYTES = GIB  # a larger trial would tell no more
_LARGEST_SHARE_OF_TIME = 0.2
_LEAST_TRIAL_S, _LEAST_TIMEOUT_S = 3, 10  # shorter times say more about the machine than the build
_FIRST_TRIAL_LIMIT_S = 600  # it may have a model to download
# Shares of the largest trial, by how much they tell.
_FILL_SHARES = (1 / 2, 1 / 4, 3 / 4, 1 / 16, 1 / 8, 3 / 8, 1 / 32, 7 / 8, 5 / 8, 3 / 16)


class Series:
    def __init__(
        self, runner: Runner, settings: Mapping[str, int], limit_s: float, on_trial: OnTrial
    ) -> None:
        self.runner, self.settings = runner, settings
        self.runs: list[Run] = []  # with the settings as given
        self.form, self.most_count = USUAL, runner.samples.most_count
        self._limit_s, self._on_trial = limit_s, on_trial
        self._ends_at = time.monotonic() + limit_s

    @property
    def finished(self) -> list[Run]:
        runs = [run for run in self.runs if run.has_finished]
        return sorted(runs, key=lambda run: run.drawn.record_count)

    def seconds_for(self, count: int) -> float:
        """A trial's likely time, going by the largest one so far."""
        top = self.finished[-1]
        share = count / top.drawn.record_count
        return top.seconds - top.data_seconds * (1 - share)

    def has_time_for(self, seconds: float) -> bool:
        return time.monotonic() + seconds < self._ends_at

    def extra(
        self, count: int, purpose: str, settings: Mapping[str, int] | None = None, **options: object
    ) -> Run:
        """A trial that is not one of the series."""
        self._on_trial(purpose)
        settings = {**self.settings, **(settings or {})}
        options.setdefault("form", self.form)
        return self.runner.run(count, settings, timeout_s=self._timeout_s, **options)  # type: ignore[arg-type]

    def warm_up(self, *, shares_callers_imports: bool) -> Run:
        """The smallest sample. A build may need more rows, so a failure gets one retry."""
        samples, build = self.runner.samples, self.runner.build
        run = self._run(max(1, samples.first_count // 100), _FIRST_TRIAL_LIMIT_S)
        if run.error and run.has_read_sample is not False and samples.first_count > 1:
            self.runs.clear()
            run = self._run(samples.first_count, _FIRST_TRIAL_LIMIT_S)
        if shares_callers_imports and isinstance(build, FunctionBuild):
            names = run.notes.get("imports", {}).get("names", ())
            build.preload = [name for name in names if name in sys.modules]
        self._timeout_s = max(self._limit_s / 2, _LEAST_TIMEOUT_S) + 3 * run.seconds
        self._ends_at = max(self._ends_at, time.monotonic() + 0.8 * self._limit_s)
        return run

    def restart(self, form: Form, count: int) -> None:
        """Go on with samples of another form, if the build takes them."""
        before, self.runs, self.form = (self.runs, self.form), [], form
        if not self._run(count, self._timeout_s).has_finished:
            self.runs, self.form = before

    def climb(self) -> None:
        """Raise the size until it is at its limit, or the next step would cost too much."""
        samples = self.runner.samples
        most = count = self.most_count
        while count // _STEP >= samples.first_count or count > most // _STEP >= 1:
            count //= _STEP
        if self.runs[0].seconds > self._limit_s / 30:  # each trial is dear, so skip the smallest
            count = min(most // _STEP or most, count * _STEP)
        while count > self.finished[-1].drawn.record_count:
            run = self._run(count, self._timeout_s)
            if run.error:
                return
            if not run.has_finished:  # step back, and stay there
                most = count = count // _STEP
                continue
            growth = self._affordable_growth()
            if growth < 1.5:
                return
            count = min(most, round(count * growth))
            count = most if count > 0.9 * most else count

    def fill(self, reserved_s: float) -> None:
        top = self.finished[-1].drawn.record_count
        for share in _FILL_SHARES:
            count = round(top * share)
            if count < 1 or any(0.9 < run.drawn.record_count / count < 1.1 for run in self.runs):
                continue
            if len(self.finished) >= 4 and not self.has_time_for(
                self.seconds_for(count) + reserved_s + self._limit_s / 6
            ):
                return
            if self._run(count, self._timeout_s).error:
                self.runs.pop()  # too few rows for this build

    def _affordable_growth(self) -> float:
        first, *_, top = self.finished
        before = self.finished[-2]
        grown_bytes = max(top.peak_bytes - first.peak_bytes, MIB)
        if grown_bytes > _CLEAR_SIGNAL_BYTES:
            return 1
        ratio = top.drawn.record_count / before.drawn.record_count
        earlier_bytes = max(before.peak_bytes - first.peak_bytes, MIB)
        power = min(max(math.log(grown_bytes / earlier_bytes, ratio), 1), 2)
        spare_bytes = min(0.8 * self.runner.cap.bytes - first.peak_bytes, 1.5 * _CLEAR_SIGNAL_BYTES)
        by_memory = (max(spare_bytes, 0) / grown_bytes) ** (1 / power)
        data_s = max(top.data_seconds - first.data_seconds, 0.01)
        by_time = (max(_LARGEST_SHARE_OF_TIME * self._limit_s, _LEAST_TRIAL_S) / data_s) ** (
            1 / power
        )
        # When start-up is most of a trial's time, fewer and longer steps are cheaper.
        step = _STEP**2 if first.seconds > self._limit_s / 30 else _STEP
        return float(min(step, by_memory, by_time))

    def _run(self, count: int, timeout_s: float) -> Run:
        share = self.runner.samples.measure(count, self.form).byte_share
        self._on_trial(f"Trial on {share:.2%}")
        self.runs.append(self.runner.run(count, self.settings, timeout_s=timeout_s, form=self.form))
        return self.runs[-1]
