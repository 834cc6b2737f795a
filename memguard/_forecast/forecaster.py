"""Runs the trials of one forecast, and puts the result together."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

from memguard._corpus.scan import Scan
from memguard._forecast import address_space, advice, probes, refusals, remarks
from memguard._forecast.builds import Build, FunctionBuild
from memguard._forecast.flame_graph import write_flame_graph
from memguard._forecast.model import causes
from memguard._forecast.model.growth import Growth, forecast_growth
from memguard._forecast.model.laws import Span
from memguard._forecast.result import CurvePoint, Forecast, Trial, Verdict
from memguard._forecast.samples import Samples
from memguard._forecast.series import Series
from memguard._forecast.trials.measure import Run
from memguard._forecast.trials.runner import why_not_traced
from memguard._host.budget import Budget
from memguard._sizes import MIB, format_bytes, suggested_limit_bytes

_CURVE_POINTS = 24
_WIDEST_RANGE = 30  # high over low
# Samples stop growing at a trial that is this large, and was this well predicted by the others.
_SETTLED_FROM_BYTES, _SETTLED_WITHIN = 256 * MIB, 0.03
_USUAL_PROBES = 2

IGNORED = "the build ignored its sample: it must read the input, by its own path or the one given."


class _Unknown(Exception):
    """No forecast can be made, for the reason given."""


def no_forecast(
    build: Build, samples: Samples, budget: Budget, reason: str | None = None
) -> Forecast:
    return Forecast(
        *("unknown", None, None, None, None, budget.bytes, budget.source),
        subject=f"{build.label} on {samples.label}",
        size=samples.total,
        unit=samples.unit,
        reason=reason,
        findings=tuple(samples.scan.findings if samples.scan else ()),
    )


@dataclass
class Forecaster:
    series: Series
    budget: Budget
    scan: Scan | None
    caller_bytes: int | None  # None on the command line, where the build has a process to itself
    flame_graph: str | None

    def forecast(self) -> Forecast:
        runner = self.series.runner
        result, peak_bytes = no_forecast(runner.build, runner.samples, self.budget), None
        try:
            growth = self._growth()
            if runner.refusal:
                peak_bytes = int(self._outlook(growth)(1).middle)
            else:
                result = self._with_figures(result, growth)
        except _Unknown as unknown:
            result = dataclasses.replace(result, reason=str(unknown))
        if runner.refusal:  # perhaps only now, in a trial of a lower setting
            reason = refusals.why_ended(runner.refusal, peak_bytes)
            result = no_forecast(runner.build, runner.samples, self.budget, reason)
        runs = sorted(self.series.runs, key=lambda run: run.drawn.record_count)
        trials = [
            Trial(run.drawn.size_bytes, self._whole(run.peak_bytes), run.seconds, run.is_stopped)
            for run in runs
            if run.has_finished or run.is_stopped
        ]
        findings = (*remarks.noticed(runs), *result.findings)
        return dataclasses.replace(result, trials=tuple(trials), findings=findings)

    def _whole(self, trial_bytes: float) -> int:
        """A trial's figure, as it would be in the process that runs the real build."""
        setup_bytes = min((run.setup_peak_bytes for run in self.series.runs), default=0)
        return int(max(trial_bytes, setup_bytes) + self._offset_bytes())

    def _offset_bytes(self) -> int:
        run = (self.series.finished or self.series.runs)[-1]
        if self.caller_bytes is not None:
            return self.caller_bytes - run.start_bytes if run.start_bytes else 0
        if "loaded" not in run.notes or not run.notes["launch"]["used"]:
            return 0
        # On its own, a build has only those of the trial's modules that it imports too.
        return int(run.notes["launch"]["used"] - run.notes["loaded"]["used"]) * 3 // 4

    def _growth(self) -> Growth:
        series = self.series
        self._start()
        series.climb(self._is_settled)
        for run in series.runs:
            self._raise_failure(run)
        if any(run.has_read_sample is False for run in series.finished):
            raise _Unknown(IGNORED)
        top = series.finished[-1]
        series.fill(reserved_s=_USUAL_PROBES * series.seconds_for(top.drawn.record_count // 2))
        finished = series.finished
        if len(finished) < 3 and series.clock.left_if_needed_s < series.runs[0].repeat_seconds:
            raise _Unknown(series.lack_of_time())
        if len(finished) < 3:
            raise _Unknown(
                "too few trials finished in the time and memory there is. Raise time_limit "
                "(--time-limit), or use a larger machine."
            )
        self._check_that_size_matters(finished[0], top)
        growth = forecast_growth(evidence := probes.probed(series))
        if causes.follows_distinct(growth) and series.has_time_for(0):  # counting takes seconds
            distinct = series.runner.samples.distinct_curves(top.drawn.record_count)
            growth = forecast_growth(evidence._replace(distinct=distinct))
        return growth

    def _is_settled(self) -> bool:
        top = self.series.finished[-1]
        if top.peak_bytes - top.base_bytes < _SETTLED_FROM_BYTES:
            return False
        growth = forecast_growth(probes.evidence_of(self.series))
        is_predicted = (
            growth.backtest_miss is not None and abs(growth.backtest_miss) < _SETTLED_WITHIN
        )
        return is_predicted and not any(step.is_unfilled for step in growth.steps)

    def _start(self) -> None:
        build, samples = self.series.runner.build, self.series.runner.samples
        if self.scan and self.scan.format == "jsonl" and self.scan.lines == 1:
            raise _Unknown(
                "the input is one JSON object, which cannot be sampled. Write its records as an "
                "array or one a line, for instance with `jq -c '.data[]'`."
            )
        if self.scan and self.scan.record_name == "member" and self.scan.lines < 3:
            raise _Unknown("an archive is sampled by its members, and this has too few. Unpack it.")
        if samples.most_count < 3:
            raise _Unknown("too few records fit in a sample. Raise max_sample (--max-sample).")
        is_file = samples.unit == "bytes"
        if not is_file and isinstance(build, FunctionBuild) and build.ignores_its_argument():
            raise _Unknown("the build ignores its argument, so it cannot be run on a sample.")
        first = self.series.warm_up(shares_callers_imports=self.caller_bytes is not None)
        self._raise_failure(first)
        if first.has_hit_ulimit:
            raise _Unknown(address_space.DIED)
        if first.is_stopped:
            raise _Unknown(
                f"the smallest sample took all the {format_bytes(first.peak_bytes)} to spare here."
            )
        if first.is_timed_out:
            raise _Unknown(f"the smallest sample did not finish in {first.seconds:.0f} s.")
        if first.has_read_sample is False:
            raise _Unknown(IGNORED)
        if not self.series.has_time_for_a_forecast():
            raise _Unknown(self.series.lack_of_time())

    @staticmethod
    def _raise_failure(run: Run) -> None:
        if note := run.notes.get("real_input"):
            raise _Unknown(
                f"the build opened the whole input as {note['path']}, a name that does not lead "
                "to the sample. Give that path as the input."
                if why_not_traced() is None
                else f"the build opens {note['path']} by itself, and no sample can be put there: "
                f"{why_not_traced()}. Have it read the path that it is given."
            )
        if run.error and "placeholder_max_length" in run.notes:
            raise _Unknown(f"a trial failed with {type(run.error).__name__}.")
        if run.error:
            raise run.error

    def _check_that_size_matters(self, first: Run, top: Run) -> None:
        """Where a read cannot be seen, a build that takes neither memory nor time may ignore it."""
        is_flat = abs(top.peak_bytes - first.peak_bytes) < MIB
        quickest_s = min(run.data_seconds for run in self.series.finished)
        is_timeless = top.data_seconds < 1.3 * quickest_s + 0.002
        if is_flat and is_timeless and not top.has_read_sample and top.drawn.record_count > 1000:
            raise _Unknown(
                "neither memory nor time changed with the size: the build may ignore it."
            )

    def _outlook(self, growth: Growth) -> Callable[[float], Span]:
        """For the real build's process, and never below a trial that had to be stopped."""
        stopped = [run for run in self.series.runs if run.is_stopped or run.is_timed_out]
        surprises = [r for r in stopped if growth.at(r.drawn.byte_share).high < r.peak_bytes]
        if surprises and self._whole(max(run.peak_bytes for run in stopped)) <= self.budget.bytes:
            raise _Unknown("a trial took far more memory than the smaller ones predicted.")

        @functools.cache
        def at(share: float) -> Span:
            low, middle, high = growth.at(share)
            for run in surprises:
                high = max(high, run.peak_bytes * share / run.drawn.byte_share)
            least_bytes = max(
                (run.peak_bytes for run in stopped if run.drawn.byte_share <= share), default=0
            )
            return Span(*(self._whole(max(each, least_bytes)) for each in (low, middle, high)))

        return at

    def _with_figures(self, result: Forecast, growth: Growth) -> Forecast:
        series, at = self.series, self._outlook(growth)
        low, peak, high = map(int, at(1))
        budget, why_unsure = address_space.room(self.budget, series.runs, high, self.caller_bytes)
        why_unsure = why_unsure or series.why_cut_short or remarks.idle_work(growth, series)
        verdict: Verdict = (
            "fits" if high <= budget.bytes else "exceeds" if low > budget.bytes else "tight"
        )
        if verdict == "fits" and why_unsure:
            raise _Unknown(why_unsure)
        if verdict == "tight" and high > _WIDEST_RANGE * low:
            raise _Unknown(series.why_cut_short or remarks.why_wide(growth, series))
        first_share, curve = growth.evidence.trials[-1].byte_share, []
        for step in reversed(range(_CURVE_POINTS + 1)):
            span = at(share := 1 - (1 - first_share) * step / _CURVE_POINTS)
            figures = map(int, (span.middle, span.low, span.high))
            curve.append(CurvePoint(int(share * result.size), *figures))
        # Before a lower setting's start-up takes the place of this one.
        flame_graph = self.flame_graph and write_flame_graph(series, self.flame_graph)
        fitting, settings = 1.0, []
        if verdict != "fits":
            fitting = advice.fitting_share(at, series.runner.samples, budget.bytes)
            room_bytes = budget.bytes - self._offset_bytes()
            settings = [
                advice.advise_on(name, series, growth, room_bytes) for name in series.settings
            ]
        start_bytes = series.finished[-1].base_bytes + self._offset_bytes()
        lines = remarks.lines(growth)
        return dataclasses.replace(
            result,
            verdict=verdict,
            budget=budget.bytes,
            budget_source=budget.source,
            peak=peak,
            low=low,
            high=high,
            baseline=min(max(start_bytes, self.caller_bytes or 0), low),
            growth=causes.shape(growth),
            curve=tuple(curve),
            fitting_share=fitting or None,
            shards=math.ceil(1 / fitting) if fitting else None,
            settings=tuple(settings),
            lines=lines,
            findings=tuple(remarks.findings(growth, series, self.scan, high / max(low, 1))),
            flame_graph=flame_graph or None,
            suggested_limit=suggested_limit_bytes(high),
            backtest_miss=growth.backtest_miss,
        )
