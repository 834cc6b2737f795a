"""A forecast on one screen of a terminal."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.text import Text

from memguard._display import forecast_words as words
from memguard._display.terminal import plain_text, printable, rows, safe_text
from memguard._sizes import format_bytes

if TYPE_CHECKING:
    from memguard._display.results import Forecast

_STYLES = {"fits": "bold green", "exceeds": "bold red"}
_COLUMNS, _ROWS = 50, 5


def forecast_report(forecast: Forecast) -> RenderableType:
    size = f" ({words.amount(forecast, forecast.size)})" if forecast.unit == "bytes" else ""
    parts: list[RenderableType] = [
        safe_text(words.headline(forecast), _STYLES.get(forecast.verdict, "bold yellow")),
        safe_text(f"for {forecast.subject}{size}"),
    ]
    if forecast.curve:
        parts += ["", *_chart(forecast)]
    details = [(label, _shortened(text)) for label, text in words.details(forecast)]
    if details:
        parts += ["", rows(*details)]
    if forecast.next_command:  # on one line whatever its length, so that it can be pasted
        command = printable(forecast.next_command)
        parts.append(Text(f"Next       {command}", no_wrap=True, overflow="ignore"))
    return Group(*parts)


def forecast_text(forecast: Forecast) -> str:
    return plain_text(forecast_report(forecast))


def _shortened(text: str) -> str:
    """Lines of code, which are indented, are kept to one line."""
    return text[:66] + "..." if text.startswith(words.CODE_INDENT) and len(text) > 69 else text


def _chart(forecast: Forecast) -> list[Text]:
    """Trials, the curve and its range against the size, with the budget if it is near."""
    can_draw = (getattr(sys.stdout, "encoding", None) or "utf").lower().startswith("utf")
    trial_mark, curve_mark, range_mark, budget_mark = "o*.-" if not can_draw else "●•·─"
    high_bytes = forecast.curve[-1].high
    top_bytes = max(high_bytes, forecast.budget) if forecast.budget < 3 * high_bytes else high_bytes
    grid = [[" "] * _COLUMNS for _ in range(_ROWS)]

    def row_of(size_bytes: float) -> int:
        return _ROWS - 1 - min(_ROWS - 1, round(size_bytes / top_bytes * (_ROWS - 1)))

    def plot(size: int, size_bytes: float, mark: str) -> None:
        grid[row_of(size_bytes)][min(_COLUMNS - 1, size * _COLUMNS // forecast.size)] = mark

    budget_row = row_of(forecast.budget) if forecast.budget <= top_bytes else None
    if budget_row is not None:
        grid[budget_row] = [budget_mark] * _COLUMNS
    for point in forecast.curve:
        for size_bytes, mark in (
            (point.low, range_mark),
            (point.high, range_mark),
            (point.peak, curve_mark),
        ):
            plot(point.size, size_bytes, mark)
    for trial in forecast.trials:
        plot(trial.size, trial.peak, trial_mark)
    labels = {0: format_bytes(top_bytes), _ROWS - 1: "0"}
    lines = [
        f"{labels.get(index, ''):>9} |{''.join(row)}{' budget' * (index == budget_row)}"
        for index, row in enumerate(grid)
    ]
    legend = f"{trial_mark} trials  {curve_mark} forecast  {range_mark} range"
    lines.append(f"{'':11}{legend}{'whole input':>{_COLUMNS - len(legend)}}")
    return [Text(line.rstrip()) for line in lines]
