"""Runs the build whole if that is cheap, or else on samples, and puts the result together."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from memguard._corpus.findings import Finding
from memguard._errors import InputError
from memguard._forecast import address_space, advice, containment, cross_check, explanations, probes
from memguard._forecast.flame_graph import write_flame_graph
from memguard._forecast.inputs import Data
from memguard._forecast.model import causes
from memguard._forecast.model.fitting import Interval
from memguard._forecast.model.growth import Growth, forecast_growth
from memguard._forecast.result import CurvePoint, Forecast, Trial, Verdict
from memguard._forecast.samples import Samples
from memguard._forecast.series import Clock, Series
from memguard._forecast.trials.measure import Run
from memguard._forecast.trials.runner import Runner, why_not_traced
from memguard._forecast.trials.session import Session
from memguard._host.budget import Budget
from memguard._host.usage import HAS_PAGE_KINDS
from memguard._sizes import GIB, MIB, format_bytes, limit_above_range_bytes

_CURVE_POINTS = 24
_MAX_RANGE_RATIO = 30  # high over low
# At either of these, a run on the whole input is paused until samples show that it can finish.
_PAUSE_AT_SHARE_OF_TIME, _PAUSE_AT_BYTES = 0.25, 3 * GIB
_TRACING_SLOWDOWN = 2  # how much slower a trial may be than a whole run, which is not traced
# The variation between two runs of one build, as measured on the tuning builds. It is larger with
# workers and with the threads of Arrow, polars and DuckDB, whose peaks may or may not coincide.
_RUN_VARIATION, _PARALLEL_RUN_VARIATION = 0.04, 0.15

_IGNORED = "the build ignored its sample: it must read the input, by its own path or the one given."
_FULL_DISK = "A run was ended for filling the temporary folder: set TMPDIR to a larger disk."
_JOIN = "a join needs all but one of the tables whole, and no trial had the time or memory."


class _Unknown(Exception):
    """No forecast can be made, for the reason given."""


class _Unusable(_Unknown):
    """These samples give no forecast, but those of another table may."""


def no_forecast(label: str, whole: Samples, budget: Budget, reason: str | None) -> Forecast:
    subject = f"{label} on {whole.label}"
    return Forecast(
        "unknown", None, None, None, None, *budget[:2], subject, whole.total, whole.unit, reason
    )


@dataclass
class Forecaster:
    runner: Runner
    data: Data
    budget: Budget
    settings: Mapping[str, int]
    clock: Clock
    on_trial: Callable[[str], object]
    caller_bytes: int | None  # None on the command line, where the build has a process to itself
    flame_graph: str | None
    _whole: Run | None = None
    _series: Series | None = None  # the series that the forecast is based on
    _started: dict[Samples, Series] = field(default_factory=dict)

    def forecast(self) -> Forecast:
        build, whole = self.runner.build, self.data.whole
        result = no_forecast(build.label, whole, self.budget, None)
        try:
            if whole.unit == "items" and build.ignores_its_argument():
                raise _Unknown("the build ignores its argument, so it cannot be given a sample.")
            result = self._measured(result) or self._from_samples(result)
        except _Unknown as unknown:
            reason = f"{unknown} {_FULL_DISK}" if self.runner.has_filled_disk else str(unknown)
            result = self._without_a_model(result, reason)
        return replace(result, findings=(*explanations.trial_findings(self.runs), *result.findings))

    @property
    def runs(self) -> list[Run]:
        """The current series by size, and then the run on the whole input."""
        runs = self._series.runs if self._series else []
        return [*sorted(runs, key=lambda run: run.sample.byte_share), *filter(None, [self._whole])]

    def _measured(self, result: Forecast) -> Forecast | None:
        run = self._whole = self._run_whole()
        if run and run.blocked:
            peak_bytes = self._real_bytes(run, run.peak_bytes)
            raise _Unknown(containment.why_ended(run.blocked, peak_bytes))
        if run and run.error:
            self._raise_failure(run)
        if not run or not run.has_finished or run.has_read_sample is False:
            return None
        peak, baseline = (self._real_bytes(run, each) for each in (run.peak_bytes, run.base_bytes))
        is_parallel = run.process_count > 1 or run.has_own_allocator
        spread = (_PARALLEL_RUN_VARIATION if is_parallel else _RUN_VARIATION) * peak + 4 * MIB
        high = max(peak + spread, self._real_bytes(run, run.together_bytes))
        result, why_unsure = self._with_verdict(result, Interval(peak - spread, peak, high), run)
        if result.verdict == "fits" and why_unsure:
            raise _Unknown(f"{why_unsure} The run was seen to take {format_bytes(peak)}.")
        if self.flame_graph or (self.settings and result.verdict != "fits"):
            with suppress(_Unknown, InputError):  # both need trials on samples
                sampled = self._from_samples(result)
                graph, settings = sampled.flame_graph, sampled.settings
                result = replace(result, flame_graph=graph, settings=settings)
        lines = explanations.measured_lines(run)
        scan = self.data.quick_scan() if result.verdict != "fits" else None
        return replace(
            result,
            measured=True,
            baseline=min(baseline, result.low or 0),
            trials=(Trial(result.size, peak, run.seconds),),
            lines=lines,
            findings=tuple(
                explanations.scan_findings(scan, [line.text for line in lines], is_padded=True)
            ),
        )

    def _run_whole(self) -> Run | None:
        """Run the whole input, unless the user limited samples or the input could be changed."""
        runner, data, limit_s = self.runner, self.data, self.clock.limit_s
        is_safe = not data.described or (why_not_traced() is None and not runner.allowed.writes)
        if data.max_sample is not None or not (is_safe or runner.build.is_recipe):
            return None
        pause_bytes = min(_PAUSE_AT_BYTES, runner.cap.bytes // 2)
        is_checked = data.stored_bytes > pause_bytes / 2
        if is_checked and not self._may_finish():
            return None

        def should_continue(session: Session, used_bytes: int, seconds: float) -> bool:
            nonlocal is_checked
            is_early = used_bytes < pause_bytes and seconds < _PAUSE_AT_SHARE_OF_TIME * limit_s
            if is_checked or is_early:
                return True
            is_checked = True
            with session.paused():
                may_finish = self._may_finish()
            self.on_trial("Running the whole input")
            return may_finish

        self.on_trial("Running the whole input")
        return runner.run(
            data.whole.total, self.settings, timeout_s=limit_s, should_continue=should_continue
        )

    def _may_finish(self) -> bool:
        """Whether a whole run may finish in the time and memory. True if samples cannot tell."""
        try:
            samples = self.data.samples
        except (InputError, ImportError):
            return True
        if samples.max_count < 3:
            return True
        series = self._series = self._series_of((samples.tables or [samples])[0])

        def needs() -> tuple[float, float]:
            """The extrapolated time and memory, as shares of what is available."""
            (first, *_, largest), cap_bytes = series.finished, self.runner.cap.bytes
            times = 1 / (largest.sample.byte_share - first.sample.byte_share)
            seconds = first.seconds + times * (largest.data_seconds - first.data_seconds)
            size_bytes = first.peak_bytes + times * (largest.peak_bytes - first.peak_bytes)
            return seconds / _TRACING_SLOWDOWN / self.clock.limit_s, size_bytes / cap_bytes

        series.grow(lambda: max(needs()) < 1 or series.finished[-1].data_seconds > 1)
        return bool(series.failure) or not series.finished[1:] or max(needs()) < 1

    def _series_of(self, samples: Samples) -> Series:
        if samples not in self._started:
            series = Series(self.runner, samples, self.settings, self.clock, self.on_trial)
            self._started[samples] = series
        return self._started[samples]

    def _from_samples(self, result: Forecast) -> Forecast:
        """Samples of two tables share few keys, so try sampling one with the others whole."""
        try:
            samples = self.data.samples
        except InputError as error:
            if not self._whole or self._whole.has_read_sample is False:
                raise
            advice = self.clock.advice(0) if self._whole.is_timed_out else ""
            reason = f"a run on the whole input did not finish, and {error}. {advice}"
            raise _Unknown(reason.strip()) from None
        result = replace(result, size=samples.total)
        headroom_bytes = self.runner.cap.bytes / 2 if samples.unit == "bytes" else math.inf
        problems = []
        tables = [each for each in samples.tables if samples.total - each.total < headroom_bytes]
        for each in [*tables, samples]:
            try:
                return self._modelled(result, self._series_of(each), samples)
            except _Unusable as problem:
                problems.append(problem)
        raise next((each for each in problems if str(each) != _IGNORED), problems[0])

    def _modelled(self, result: Forecast, series: Series, all_tables: Samples) -> Forecast:
        if series.samples.max_count < 3:
            raise _Unusable(explanations.why_too_few(series.samples))
        series, head = cross_check.choose_series(series)
        self._series = series
        self._check(series)
        series.add_intermediate_sizes()
        if len(series.finished) < 3:
            raise _Unknown(series.why_cut_short or explanations.why_too_few_trials(series))
        evidence = probes.probed(series, head)
        growth = forecast_growth(evidence)
        # Counting distinct items takes seconds, so it is done only where it matters.
        if causes.follows_distinct(growth) and not series.strategy.is_head:
            counts = [run.sample.record_count for run in series.finished[-4:]]
            curves = series.samples.distinct_curves(counts)
            growth = forecast_growth(evidence._replace(distinct=curves))
        at, largest = self._predictor(growth), series.finished[-1]
        if self.runner.blocked:
            raise _Unknown(containment.why_ended(self.runner.blocked, int(at(1).middle)))
        result, why_may_not_fit = self._with_verdict(result, at(1), largest)
        why_unsure = _JOIN if series.samples.tables else series.why_cut_short
        why_unsure = why_unsure or explanations.unmeasured_work(growth, series, head)
        why_unsure = why_unsure or why_may_not_fit
        low, peak, high = at(1)
        if result.verdict == "fits" and why_unsure:
            kind = _Unknown if series.why_cut_short else _Unusable
            raise kind(f"{why_unsure} The work seen in trials would take {format_bytes(peak)}.")
        if result.verdict == "tight" and high > _MAX_RANGE_RATIO * low:
            raise _Unknown(series.why_cut_short or explanations.why_wide(growth, series))
        findings = [*explanations.findings(growth, series, all_tables.scan, high / max(low, 1))]
        if why_unsure:
            findings.insert(0, Finding("may_need_more", f"It may need more: {why_unsure}"))
        if all_tables.tables and result.verdict != "fits" and not series.samples.tables:
            text = f"The share is of {series.samples.label}, with the other tables whole."
            findings.insert(0, Finding("several_tables", text))
        result = replace(result, findings=tuple(findings))
        result = self._with_advice(result, series, growth)
        return advice.without_claims_of_fit(result) if why_unsure else result

    def _with_advice(self, result: Forecast, series: Series, growth: Growth) -> Forecast:
        at, largest, curve = self._predictor(growth), series.finished[-1], []
        for step in reversed(range(_CURVE_POINTS + 1)):
            interval = at(share := 1 - (1 - largest.sample.byte_share) * step / _CURVE_POINTS)
            figures = map(int, (interval.middle, interval.low, interval.high))
            curve.append(CurvePoint(int(share * result.size), *figures))
        fitting, settings = 1.0, []
        if result.verdict != "fits":
            fitting = advice.fitting_share(at, series.samples, result.budget)
            headroom_bytes = result.budget - self._offset_bytes(largest)
            settings = [advice.advise_on(n, series, growth, headroom_bytes) for n in self.settings]
        start_bytes = max(largest.base_bytes + self._offset_bytes(largest), self.caller_bytes or 0)
        return replace(
            result,
            baseline=min(start_bytes, result.low or 0),
            growth=causes.shape(growth),
            trials=self._trials(result.size),
            curve=tuple(curve),
            fitting_share=fitting or None,
            shards=math.ceil(1 / fitting) if fitting else None,
            settings=tuple(settings),
            lines=explanations.lines(growth),
            flame_graph=write_flame_graph(series, self.flame_graph) if self.flame_graph else None,
            backtest_miss=growth.backtest_miss,
        )

    def _with_verdict(
        self, result: Forecast, interval: Interval, largest: Run
    ) -> tuple[Forecast, str | None]:
        """Add the figures and the verdict. Also return why it may not fit in spite of them."""
        low, peak, high = map(int, interval)
        runs = [largest] if largest is self._whole else self.runs
        budget, why_unsure = address_space.apply_limits(self.budget, runs, high, self.caller_bytes)
        if not HAS_PAGE_KINDS:
            why_unsure = "trials can only be polled on this system, which misses a brief peak."
        verdict: Verdict = "exceeds" if low > budget.bytes else "tight"
        verdict = "fits" if high <= budget.bytes else verdict
        figures = {"peak": peak, "low": max(low, 0), "high": high, "budget": budget.bytes}
        return replace(
            result,
            verdict=verdict,
            **figures,  # type: ignore[arg-type]
            budget_source=budget.source,
            suggested_limit=limit_above_range_bytes(peak, high),
            spill_disk=None if verdict == "fits" else high,
        ), why_unsure

    def _without_a_model(self, result: Forecast, reason: str) -> Forecast:
        """The verdict is "unknown", or "exceeds" if some run has already passed the budget."""
        scan = self._series.samples.scan if self._series else None
        size = self._series.samples.total if self._series else result.size
        findings, trials = scan.findings if scan else (), self._trials(size)
        result = replace(result, reason=reason, size=size, trials=trials, findings=findings)
        min_bytes = max((self._real_bytes(run, run.peak_bytes) for run in self.runs), default=0)
        if min_bytes <= self.budget.bytes or self.runner.blocked:
            return result
        figures = dict.fromkeys(("peak", "low", "high", "spill_disk"), min_bytes)
        baseline = min(self._real_bytes(self.runs[0], self.runs[0].base_bytes), min_bytes)
        return replace(result, verdict="exceeds", baseline=baseline, **figures)  # type: ignore[arg-type]

    def _trials(self, size: int) -> tuple[Trial, ...]:
        """If only one of several tables was sampled, sizes are scaled to the whole input."""
        times = size / self._series.samples.total if self._series else 1
        peaks = ((run, self._real_bytes(run, run.peak_bytes)) for run in self.runs)
        return tuple(
            Trial(round(run.sample.size_bytes * times), peak_bytes, run.seconds, run.is_stopped)
            for run, peak_bytes in peaks
            if run is not self._whole and (run.has_finished or run.is_stopped)
        )

    def _real_bytes(self, run: Run, trial_bytes: float) -> int:
        """Convert a trial's memory usage to that of the process that will run the real build."""
        return int(max(trial_bytes, run.setup_peak_bytes) + self._offset_bytes(run))

    def _offset_bytes(self, run: Run) -> int:
        if self.caller_bytes is not None:
            shared_bytes = sum(size for name, size in run.imports if name in sys.modules)
            used_bytes = self.caller_bytes + self.data.imported_bytes
            return used_bytes - run.start_bytes - shared_bytes if run.start_bytes else 0
        if "loaded" not in run.events or not run.events["launch"]["used"]:
            return 0
        # Subtract most of what memguard imported into the trial. The build would import some of
        # those modules itself.
        return int(run.events["launch"]["used"] - run.events["loaded"]["used"]) * 3 // 4

    def _check(self, series: Series) -> None:
        for run in series.runs:
            if event := run.events.get("real_input"):
                raise _Unknown(containment.why_real_input(event["path"]))
        if failed := series.failure:
            if failed.has_ignored_sample or "placeholder_max_length" in failed.events:
                self._raise_failure(failed)
            has_limit = self.data.max_sample is not None
            raise _Unusable(explanations.why_failed(failed, series, has_limit=has_limit))
        first = series.runs[0]
        if not series.finished:
            if first.has_hit_ulimit:
                raise _Unknown(address_space.DIED)
            raise _Unusable(
                f"the smallest sample did not finish in {first.seconds:.0f} s."
                if first.is_timed_out
                else "even a small sample took more memory than this machine can spare."
            )
        largest = series.finished[-1]
        if any(run.has_read_sample is False for run in series.finished):
            raise _Unusable(_IGNORED)
        # Where no read can be observed, constant memory and time suggest an ignored sample.
        is_flat = abs(largest.peak_bytes - series.finished[0].peak_bytes) < MIB
        is_flat &= largest.data_seconds < 1.3 * min(r.data_seconds for r in series.finished) + 0.002
        if is_flat and not largest.has_read_sample and largest.sample.record_count > 1000:
            raise _Unknown("memory and time did not change with the size: the build may ignore it.")

    @staticmethod
    def _raise_failure(run: Run) -> None:
        assert run.error
        if "placeholder_max_length" in run.events:
            raise _Unknown(f"the build failed with {type(run.error).__name__}.")
        raise run.error

    def _predictor(self, growth: Growth) -> Callable[[float], Interval]:
        """Predicts for the real build's process, and never below what an unfinished run reached."""
        assert self._series
        largest = self._series.finished[-1]
        unfinished = [run for run in self.runs if run.is_stopped or run.is_timed_out]
        surprises = [r for r in unfinished if growth.at(r.sample.byte_share).high < r.peak_bytes]
        if surprises:
            raise _Unknown("a run took far more memory than the smaller trials predicted.")

        @functools.cache
        def at(share: float) -> Interval:
            reached = (run.peak_bytes for run in unfinished if run.sample.byte_share <= share)
            min_bytes = max(reached, default=0)
            figures = (max(each, min_bytes) for each in growth.at(share))
            return Interval(*(self._real_bytes(largest, each) for each in figures))

        return at
