"""Forecasts and guard reports for a notebook, with no script. All of a user's text is escaped."""

from __future__ import annotations

from html import escape
from typing import TYPE_CHECKING

from memguard._display import forecast_words, guard_words
from memguard._display.chart import BUDGET_COLOUR, LINE_COLOUR, Chart
from memguard._display.report_html import bar_html, block, fragment
from memguard._sizes import format_bytes

if TYPE_CHECKING:
    from memguard._display.results import Forecast, Guard

_VERDICT_COLOURS = {"fits": "#2da44e", "exceeds": BUDGET_COLOUR}
_UNSURE_COLOUR = "#bf8700"
_CODE = "font-family:monospace;white-space:pre-wrap;overflow-wrap:anywhere"


def forecast_html(forecast: Forecast) -> str:
    colour = _VERDICT_COLOURS.get(forecast.verdict, _UNSURE_COLOUR)
    headline = escape(forecast_words.headline(forecast))
    parts = [
        f'<div style="font-weight:bold;color:{colour}">{headline}</div>',
        f'<div style="opacity:.75">for {escape(forecast.subject)}</div>',
    ]
    if forecast.curve:
        parts.append(_chart(forecast))
    details = forecast_words.details(forecast)
    if forecast.next_command:
        details.append(("Next", forecast.next_command))
    kind = ""
    for label, text in details:
        kind = label or kind
        style = _CODE if kind in ("Where", "Next") else ""
        parts.append(
            f'<div style="clear:left;float:left;opacity:.75">{label}</div>'
            f'<div style="margin-left:5.5em"><span style="{style}">{escape(text)}</span></div>'
        )
    return block("".join(parts), f"border-left:3px solid {colour};padding-left:10px")


def _chart(forecast: Forecast) -> str:
    """The budget is drawn unless it would flatten the rest."""
    curve, budget_bytes = forecast.curve, forecast.budget
    most_bytes = max([*(point.high for point in curve), *(each.peak for each in forecast.trials)])
    shows_budget = budget_bytes < 4 * most_bytes
    chart = Chart(curve[-1].size, max(most_bytes, budget_bytes * shows_budget))
    band = [(p.size, p.high) for p in curve] + [(p.size, p.low) for p in reversed(curve)]
    chart.area(band, LINE_COLOUR)
    chart.line([(point.size, point.peak) for point in curve], LINE_COLOUR, 2)
    for trial in forecast.trials:
        chart.dot(trial.size, trial.peak)
    if shows_budget:
        chart.budget(budget_bytes, f"budget {format_bytes(budget_bytes)}")
    whole = forecast_words.amount(forecast, forecast.size)
    return chart.html("Memory by size of input", f"dots are trials; whole input, {whole}")


def guard_html(guard: Guard) -> str:
    summary = quiet_html(f"memguard: {guard_words.summary(guard)}")
    return summary + fragment(guard.report(), is_under_a_guard=True)


def meter_html(share: float, text: str) -> str:
    colour = BUDGET_COLOUR if share > 0.85 else LINE_COLOUR
    return block(f"{bar_html(share, colour, 160)} {escape(text)}")


def quiet_html(text: str) -> str:
    return block(escape(text), "opacity:.65;font-size:.9em")
