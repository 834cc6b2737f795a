"""Runs the trials of one forecast, and puts the result together."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from memguard._corpus.findings import Finding
from memguard._corpus.scan import Scan
from memguard._forecast import address_space, advice, batching, corrections, thinned_keys
from memguard._forecast.builds import Build, FunctionBuild
from memguard._forecast.file_samples import Files
from memguard._forecast.fits import Point
from memguard._forecast.lines import traced_lines
from memguard._forecast.model import Growth, fit_growth
from memguard._forecast.outlier import Outlier
from memguard._forecast.result import CurvePoint, Forecast, Trial, Verdict
from memguard._forecast.samples import Pooled, Samples
from memguard._forecast.series import Series
from memguard._forecast.trials.measure import Run
from memguard._forecast.trials.runner import why_not_traced
from memguard._host.budget import Budget
from memguard._sizes import MIB, format_bytes

_CURVE_POINTS = 24
_WIDEST_RANGE = 30  # high over low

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
        self._findings: list[Finding] = list(self.scan.findings if self.scan else ())
        result = no_forecast(runner.build, runner.samples, self.budget)
        try:
            result = self._with_figures(result, self._growth())
        except _Unknown as unknown:
            result = dataclasses.replace(result, reason=str(unknown))
        runs = sorted(self.series.runs, key=lambda run: run.drawn.record_count)
        trials = [
            Trial(run.drawn.size_bytes, self._whole(run.peak_bytes), run.seconds, run.is_stopped)
            for run in runs
            if run.has_finished or run.is_stopped
        ]
        return dataclasses.replace(
            result,
            trials=tuple(trials),
            findings=(*corrections.noticed(runs), *self._findings),
        )

    def _whole(self, trial_bytes: float) -> int:
        """A trial's figure, as it would be in the process that runs the real build."""
        runs = self.series.runs
        setup_bytes = min((run.setup_peak_bytes for run in runs), default=0)
        return int(max(trial_bytes, setup_bytes) + self._offset_bytes())

    def _offset_bytes(self) -> int:
        starts = [run.start_bytes for run in self.series.runs if run.start_bytes]
        if not starts:
            return 0
        if self.caller_bytes is None:
            return -self._loader_bytes()
        return self.caller_bytes - min(starts[1:] or starts)  # the first has not preloaded imports

    def _loader_bytes(self) -> int:
        """The modules that load a trial. On its own, a build has only those that it imports."""
        notes = self.series.runs[0].notes
        if self.caller_bytes is not None or "loaded" not in notes:
            return 0
        return int(notes["loaded"]["used"] - (notes["launch"]["used"] or notes["loaded"]["used"]))

    def _growth(self) -> Growth:
        series, samples = self.series, self.series.runner.samples
        self._start()
        outlier = None
        if isinstance(samples, Pooled) and self.scan and samples.pool.has_whole_records:
            outlier = Outlier(series, samples.pool, self.scan)
        series.climb()
        for run in series.runs:
            self._raise_failure(run)
        if any(run.has_read_sample is False for run in series.finished):
            raise _Unknown(IGNORED)
        if outlier:
            outlier.compare()
        top = series.finished[-1]
        extra_count = 2 + len(series.settings)
        series.fill(reserved_s=extra_count * series.seconds_for(top.drawn.record_count))
        finished = series.finished
        if len(finished) < 3 and series.clock.left_if_needed_s < series.runs[0].repeat_seconds:
            raise _Unknown(series.lack_of_time())
        if len(finished) < 3:
            raise _Unknown(
                "too few trials finished in the time and memory there is. Raise time_limit "
                "(--time-limit), or use a larger machine."
            )
        self._check_that_size_matters(finished[0], top)
        points = [
            Point(r.drawn.byte_share, r.drawn.record_share, r.peak_bytes, *r.held_bytes)
            for r in finished
        ]
        growth = fit_growth(
            points,
            lambda: corrections.distinct_share(series),
            lambda: samples.distinct_curves(top.drawn.record_count, series.form),
        )
        if not getattr(series.runner.build, "is_recipe", False):
            if isinstance(samples, Files) and "map" not in top.notes:
                growth = batching.level_off(growth, series, samples.pool)
            self._findings += corrections.few_records(growth, top)
            if isinstance(samples, Files):
                growth, findings = thinned_keys.allow_for(growth, series, samples)
                self._findings += findings
        if outlier:
            growth, findings = outlier.apply(growth)
            self._findings[:0] = findings
        elif isinstance(samples, Files) and not self.scan:
            growth, finding = corrections.without_scan(growth)
            self._findings.append(finding)
        growth = corrections.for_huge_pages(corrections.for_batches(growth, top), series)
        shared_bytes = self._loader_bytes() / 2  # how many it imports too is not known
        growth = dataclasses.replace(
            growth,
            peak_bytes=growth.peak_bytes + shared_bytes / 2,
            high_bytes=growth.high_bytes + shared_bytes,
        )
        return self._above_stopped_trials(growth)

    def _start(self) -> None:
        build, samples = self.series.runner.build, self.series.runner.samples
        if self.scan and self.scan.format == "jsonl" and self.scan.lines == 1:
            raise _Unknown(
                "the input is one JSON object, which cannot be sampled. Write its records as an "
                "array or one a line, for instance with `jq -c '.data[]'`."
            )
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

    def _above_stopped_trials(self, growth: Growth) -> Growth:
        stopped = [run for run in self.series.runs if run.is_stopped or run.is_timed_out]
        least_bytes = max((run.peak_bytes for run in stopped), default=0)
        if any(
            growth.at(run.drawn.byte_share, growth.high_bytes) < run.peak_bytes for run in stopped
        ):
            if self._whole(least_bytes) <= self.budget.bytes:
                raise _Unknown("a trial took far more memory than the smaller ones foretold.")
            share = min(run.drawn.byte_share for run in stopped)
            growth = dataclasses.replace(
                growth, high_bytes=max(growth.high_bytes, least_bytes / share)
            )
        figures = ("low_bytes", "peak_bytes", "high_bytes")
        raised: dict[str, Any] = {name: max(getattr(growth, name), least_bytes) for name in figures}
        return dataclasses.replace(growth, **raised)

    def _with_figures(self, result: Forecast, growth: Growth) -> Forecast:
        figures = (growth.peak_bytes, growth.low_bytes, growth.high_bytes)
        peak, low, high = map(self._whole, figures)
        series = self.series
        budget, why_unsure = address_space.room(self.budget, series.runs, high, self.caller_bytes)
        budget_bytes, why_unsure = budget.bytes, why_unsure or series.why_cut_short
        verdict: Verdict = (
            "fits" if high <= budget_bytes else "exceeds" if low > budget_bytes else "tight"
        )
        if verdict == "fits" and why_unsure:
            raise _Unknown(why_unsure)
        if verdict == "tight" and high > _WIDEST_RANGE * low:
            raise _Unknown(
                series.why_cut_short
                or "no model of growth holds for the trials. Raise max_sample (--max-sample)."
            )

        def at(whole_bytes: float) -> Callable[[float], int]:
            return lambda share: self._whole(growth.at(share, whole_bytes))

        first_share = growth.top.byte_share
        shares = [
            first_share + (1 - first_share) * k / _CURVE_POINTS for k in range(_CURVE_POINTS + 1)
        ]
        curve = [
            CurvePoint(int(s * result.size), *(at(each)(s) for each in figures)) for s in shares
        ]
        # Before a lower setting's start-up takes the place of this one.
        lines, flame_graph = traced_lines(series, self.flame_graph)
        share, settings = None, []
        if verdict != "fits":
            share = advice.fitting_share(at(growth.high_bytes), budget_bytes)
            room_bytes = budget_bytes - self._offset_bytes()
            settings = [
                advice.advise_on(name, series, growth, room_bytes) for name in series.settings
            ]
        first = series.finished[0]
        opened = first.notes.get("open") or first.notes.get("read", {})
        start_bytes = opened.get("used") or first.start_bytes or first.peak_bytes
        baseline = min(max(int(start_bytes + self._offset_bytes()), self.caller_bytes or 0), low)
        return dataclasses.replace(
            result,
            verdict=verdict,
            budget=budget.bytes,
            budget_source=budget.source,
            peak=peak,
            low=low,
            high=high,
            baseline=baseline,
            growth=growth.shape,
            curve=tuple(curve),
            fitting_share=1.0 if verdict == "fits" else share,
            shards=1 if verdict == "fits" else math.ceil(1 / share) if share else None,
            settings=tuple(settings),
            lines=lines,
            flame_graph=flame_graph,
        )
