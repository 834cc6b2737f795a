"""What a forecast is: frozen data, for programs to read and for _display to draw."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

from memguard._corpus.findings import Finding

Verdict = Literal["fits", "tight", "exceeds", "unknown"]
Unit = Literal["bytes", "items"]


@dataclass(frozen=True)
class Trial:
    """One run on a sample. `size` is in the forecast's `unit`; `peak` includes the baseline."""

    size: int
    peak: int
    seconds: float
    stopped: bool = False  # it reached what the machine can spare, so `peak` is a lower bound


@dataclass(frozen=True)
class CurvePoint:
    """The forecast for an input of `size`, in bytes that include the baseline."""

    size: int
    peak: int
    low: int
    high: int


@dataclass(frozen=True)
class ForecastLine:
    """A line of the user's code, and what it takes of the whole input's peak."""

    file: str
    number: int
    text: str
    share: float  # of the growth above the baseline
    bytes: int = 0
    growth: str = ""  # how, in words: "1.5 KiB a record"


@dataclass(frozen=True)
class SettingAdvice:
    """What trials with a lower size setting showed."""

    name: str
    value: int
    helps: bool | None  # None if trials could not tell
    largest_fitting: int | None
    message: str


@dataclass(frozen=True, repr=False)
class Forecast:
    """What `estimate` found. Print it for the report.

    `peak`, `low` and `high` are bytes and include `baseline`. `verdict` is "fits" if `high` is
    within `budget`, "exceeds" if `low` is above it, and else "tight". With "unknown" the four
    figures are None, and `reason` says why. With "exceeds" and a `reason`, a run passed the budget
    and nothing more is known: all three figures are what it reached.
    """

    __module__ = "memguard"

    verdict: Verdict
    peak: int | None
    low: int | None
    high: int | None
    baseline: int | None
    budget: int
    budget_source: str
    subject: str  # the build and its input, in words
    size: int  # of the whole input, in `unit`
    unit: Unit
    reason: str | None = None
    growth: str | None = None  # "flat", "slowing", "linear" or "faster"
    trials: tuple[Trial, ...] = ()
    curve: tuple[CurvePoint, ...] = ()
    lines: tuple[ForecastLine, ...] = ()
    fitting_share: float | None = None  # the largest share of the input that was shown to fit
    shards: int | None = None  # the fewest equal parts that each fit; their results may not add up
    settings: tuple[SettingAdvice, ...] = ()
    findings: tuple[Finding, ...] = ()
    next_command: str | None = None
    flame_graph: str | None = None
    seconds: float = 0.0
    suggested_limit: int | None = None  # the bytes to ask a scheduler for
    # By what share the trials of up to half its size missed the largest one's growth.
    backtest_miss: float | None = None
    measured: bool = False  # the build ran on the whole input, so there is no curve
    spill_disk: int | None = None  # the bytes of disk that spilling needs, unless it fits
    tokenize_command: str | None = None  # for a build that is one tokenizer call on all lines

    def to_dict(self) -> dict[str, Any]:
        """Plain data, as `memguard estimate --json` prints it."""
        return dataclasses.asdict(self)

    def __repr__(self) -> str:
        from memguard._display.forecast_words import headline

        return f"<Forecast: {headline(self)}>"

    def __str__(self) -> str:
        from memguard._display.forecast import forecast_text

        return forecast_text(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        from memguard._display.html import forecast_html

        return forecast_html(self)
