"""A forecast on one screen of a terminal."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from memguard._display import forecast_words as words
from memguard._display.terminal import (
    PIPE_COLUMNS,
    columns_of,
    paragraph,
    rows,
    shortened,
    styled,
    takes_unicode,
    unstyled,
)
from memguard._sizes import format_bytes

if TYPE_CHECKING:
    from memguard._display.results import Forecast

_STYLES = {"fits": "bold green", "exceeds": "bold red"}
_COLUMNS, _ROWS, _CODE_COLUMNS = 50, 5, 69


def forecast_report(forecast: Forecast, columns: int | None = None) -> str:
    """By default within stdout's width."""
    columns = columns or columns_of(sys.stdout)
    size = f" ({words.amount(forecast, forecast.size)})" if forecast.unit == "bytes" else ""
    parts = [
        paragraph(words.headline(forecast), columns, _STYLES.get(forecast.verdict, "bold yellow")),
        paragraph(f"for {forecast.subject}{size}", columns),
    ]
    if forecast.curve:
        parts += ["", *_chart(forecast)]
    details = [(label, _as_shown(text, forecast)) for label, text in words.details(forecast)]
    # Several lines can be pasted only without the table's indent.
    step, is_one_line = forecast.next_command, "\n" not in (forecast.next_command or "")
    if step:
        details.append(("Next", styled(step, "") if is_one_line else "Paste these lines:"))
    if details:
        parts += ["", rows(*details, columns=columns)]
    return "\n".join(parts if is_one_line else [*parts, "", str(step)])


def forecast_text(forecast: Forecast) -> str:
    return unstyled(forecast_report(forecast, PIPE_COLUMNS))


def _as_shown(text: str, forecast: Forecast) -> str:
    if text == forecast.tokenize_command:  # styled, which keeps it on one line to be pasted
        return styled(text, "")
    return shortened(text, _CODE_COLUMNS) if text.startswith(words.CODE_INDENT) else text


def _chart(forecast: Forecast) -> list[str]:
    """Trials, the curve and its range against the size, with the budget if it is near."""
    marks = "●•·─" if takes_unicode(sys.stdout) else "o*.-"
    trial_mark, curve_mark, range_mark, budget_mark = tuple(marks)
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
    return [line.rstrip() for line in lines]
