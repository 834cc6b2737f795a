"""Forecasts and guard reports for a notebook, with no script. All of a user's text is escaped."""

from __future__ import annotations

from html import escape
from typing import TYPE_CHECKING

from memguard._display import forecast_words, guard_words
from memguard._display.chart import BUDGET_COLOUR, LINE_COLOUR, chart
from memguard._display.report_html import block, fragment
from memguard._sizes import format_bytes

if TYPE_CHECKING:
    from memguard._display.results import Forecast, Guard

_VERDICT_COLOURS = {"fits": "#2da44e", "exceeds": BUDGET_COLOUR}
_UNSURE_COLOUR = "#bf8700"
_CODE = "font-family:monospace;white-space:pre-wrap"


def forecast_html(forecast: Forecast) -> str:
    colour = _VERDICT_COLOURS.get(forecast.verdict, _UNSURE_COLOUR)
    headline = escape(forecast_words.headline(forecast))
    parts = [
        f'<div style="font-weight:bold;color:{colour}">{headline}</div>',
        f'<div style="opacity:.75">for {escape(forecast.subject)}</div>',
    ]
    if curve := forecast.curve:
        band = [(p.size, p.high) for p in curve] + [(p.size, p.low) for p in reversed(curve)]
        dots = [(trial.size, trial.peak) for trial in forecast.trials]
        label = f"whole input, {forecast_words.amount(forecast, forecast.size)}"
        line = [(point.size, point.peak) for point in curve]
        parts.append(chart(line, forecast.budget, label, band=band, dots=dots))
    details = forecast_words.details(forecast)
    if forecast.next_command:
        details.append(("Next", forecast.next_command))
    kind = ""
    for label, text in details:
        kind = label or kind
        style = _CODE if kind in ("Where", "Next") else ""
        parts.append(
            f'<div style="display:flex"><span style="flex:0 0 6.5em;opacity:.75">{label}</span>'
            f'<span style="{style}">{escape(text)}</span></div>'
        )
    return block("".join(parts), f"border-left:3px solid {colour};padding-left:10px")


def guard_html(guard: Guard) -> str:
    summary = quiet_html(f"memguard: {guard_words.summary(guard)}")
    return summary + fragment(guard.report(), is_under_a_guard=True)


def meter_html(used_bytes: int, budget_bytes: int) -> str:
    share = min(used_bytes / max(budget_bytes, 1), 1)
    colour = BUDGET_COLOUR if share > 0.85 else LINE_COLOUR
    bar = (
        '<span style="display:inline-block;width:200px;height:8px;background:rgba(128,128,128,.3)">'
        f'<span style="display:block;width:{share:.0%};height:8px;background:{colour}">'
        "</span></span>"
    )
    return block(f"{bar} {format_bytes(used_bytes)} of {format_bytes(budget_bytes)}")


def quiet_html(text: str) -> str:
    return block(escape(text), "opacity:.65;font-size:.9em")
