"""Forecasts a build of several different tables, which it may join.

Samples of two tables share few keys, so their join would shrink with the square of the share. With
one table sampled and the others whole, it shrinks in line. Each table then gives a forecast of the
same peak. One can be too low, where loading a whole table hides the growth, so the highest
answers.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from memguard._corpus.findings import Finding
from memguard._errors import ChildFailed
from memguard._forecast.clock import Clock
from memguard._forecast.forecaster import IGNORED
from memguard._forecast.result import Forecast, Verdict
from memguard._forecast.samples import Samples
from memguard._process.transfer import ChildTraceback

ForecastOf = Callable[[Samples, Clock], Forecast]


def forecast_tables(
    forecast_of: ForecastOf, samples: Samples, clock: Clock, spare_bytes: int, blank: Forecast
) -> Forecast:
    """`blank` has the input's subject, size and findings, and no figures."""
    tables, results, failures, reason = samples.tables, [], [], None
    if samples.unit == "bytes" and samples.total - min(t.total for t in tables) > spare_bytes:
        reason = "a join is forecast with all tables but one whole, and they do not fit here."
    for number, table in enumerate(() if reason else tables):
        try:
            result = forecast_of(table, clock.part(len(tables) - number, of=len(tables)))
        except Exception as error:
            if not isinstance(error, ChildFailed) and not isinstance(
                error.__cause__, ChildTraceback
            ):
                raise
            failures.append(error)  # a table in which the build looks up keys must be whole
            continue
        if result.peak is not None:
            results.append((table, result))
        elif result.reason != IGNORED:
            reason = reason or f"with {table.label} sampled, {result.reason}"
    if results and not reason:
        return _combined(results, blank)
    if failures and not reason:
        raise failures[0]
    if not reason:
        return dataclasses.replace(blank, reason=IGNORED)
    # What is known may be too low, so it can only show that the build does not fit.
    if not results and not failures and clock.left_s > 0:
        results = [(samples, forecast_of(samples, clock.part(1, of=len(tables))))]
    if exceeding := [pair for pair in results if pair[1].verdict == "exceeds"]:
        result = _combined(exceeding, blank)
        finding = Finding("several_tables", f"A join may need more than this: {reason}")
        return dataclasses.replace(result, findings=(finding, *result.findings))
    return dataclasses.replace(blank, reason=reason)


def _combined(results: Sequence[tuple[Samples, Forecast]], blank: Forecast) -> Forecast:
    table, widest = max(results, key=lambda pair: pair[1].high or 0)  # whose advice is the safest
    # Those that are wholly below another have missed something.
    floor_bytes = max(result.low or 0 for _, result in results)
    agreeing = [result for _, result in results if (result.high or 0) >= floor_bytes]
    peak_bytes = max(result.peak or 0 for result in agreeing)
    low_bytes = min(result.low or 0 for result in agreeing)
    verdict: Verdict = "exceeds" if low_bytes > widest.budget else "tight"
    findings = [*blank.findings, *widest.findings]
    if widest.verdict != "fits" and not table.tables:
        text = f"The share and the shards are of {table.label}, with the other tables whole."
        findings.insert(0, Finding("several_tables", text))
    scale = blank.size / widest.size
    curve = [dataclasses.replace(point, size=int(point.size * scale)) for point in widest.curve]
    curve[-1] = dataclasses.replace(curve[-1], peak=peak_bytes, low=low_bytes)
    return dataclasses.replace(
        widest,
        verdict="fits" if widest.verdict == "fits" else verdict,
        peak=peak_bytes,
        low=low_bytes,
        subject=blank.subject,
        size=blank.size,
        trials=tuple(dataclasses.replace(t, size=int(t.size * scale)) for t in widest.trials),
        curve=tuple(curve),
        findings=tuple(dict.fromkeys(findings)),
    )
