"""A report for a notebook, or as a page of its own. No script, and all of a user's text escaped."""

from __future__ import annotations

from html import escape
from itertools import groupby
from typing import TYPE_CHECKING

from memguard._display import report_words
from memguard._display.chart import BUDGET_COLOUR, LINE_COLOUR, Chart
from memguard._locations import parse_location
from memguard._sizes import format_bytes

if TYPE_CHECKING:
    from memguard._display.results import Report

_Rise = tuple[float, float, float]  # its bytes, and the seconds and bytes at which it ends

# Each has 3:1 contrast on white and on near black. Text takes the page's own colour.
_COLOURS = (LINE_COLOUR, "#d9730d", "#2a9d63", "#a371f7", "#d6559a", "#1b9aaa", "#a68a00")
_GREY = "#8b949e"
_CODE = "font-family:monospace;font-size:0.9em;overflow-wrap:anywhere;word-wrap:break-word"
_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width,initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none';style-src 'unsafe-inline'">
<title>memguard: {title}</title>
<style>
:root{{color-scheme:light dark}}
body{{margin:2em auto;padding:0 1em;max-width:760px;font:15px/1.5 system-ui,sans-serif;
color:#1f2328;background:#fff}}
@media (prefers-color-scheme:dark){{body{{color:#e6edf3;background:#0d1117}}}}
</style></head><body>{body}</body></html>
"""


def page(report: Report) -> str:
    return _PAGE.format(title=escape(report_words.headline(report)), body=fragment(report))


def fragment(report: Report, *, is_under_a_guard: bool = False) -> str:
    """A guard's summary has the time and the budget already, and its error has the advice."""
    colour = BUDGET_COLOUR if report.stopped else "inherit"
    parts = [
        f'<div style="font-weight:600;font-size:1.15em;color:{colour}">'
        f"{_prose(report_words.headline(report))}</div>"
    ]
    if not is_under_a_guard:
        budget = f", budget {format_bytes(report.budget)}" if report.budget else ""
        duration = report_words.duration(report.seconds)
        parts.append(f'<div style="opacity:.75">{duration}{budget}</div>')
    parts.append(_chart(report))
    for title, entries in report_words.sections(report):
        parts.append(f'<div style="font-weight:600;margin-top:.8em">{escape(title)}</div>')
        parts += [_row(entry, report.needed) for entry in entries]
    for text in report_words.closing(report, has_advice=not is_under_a_guard):
        markup = (
            f"<code>{escape(text.strip())}</code>" if report_words.is_code(text) else _prose(text)
        )
        parts.append(f'<div style="margin-top:.8em;overflow-wrap:anywhere">{markup}</div>')
    return block("".join(parts))


def block(markup: str, style: str = "") -> str:
    """Without these classes, a notebook sets a line with two dollar signs as mathematics."""
    classes = "tex2jax_ignore mathjax_ignore"
    return f'<div class="{classes}" style="max-width:760px;{style}">{markup}</div>'


def _prose(text: str) -> str:
    pieces = escape(text).split("`")
    return "".join(f"<code>{each}</code>" if at % 2 else each for at, each in enumerate(pieces))


def _colour_of(mark: str) -> str:
    index = ord(mark) - ord("a") if mark else len(_COLOURS)
    return _COLOURS[index] if index < len(_COLOURS) else _GREY


def _row(entry: report_words.Entry, peak_bytes: int) -> str:
    """With no flex or grid, which a notebook that is not trusted drops."""
    bar = bar_html(entry.bytes / max(peak_bytes, 1), _colour_of(entry.mark), 44)
    return (
        '<div style="clear:left"><div style="float:left;width:5em;text-align:right">'
        f'{format_bytes(entry.bytes)}</div><div style="float:left;margin-left:6px">{bar}</div>'
        '<div style="margin-left:5em;padding-left:56px">'
        f'<span style="{_CODE}">{escape(entry.name)} &nbsp;'
        f'<span style="opacity:.7">{escape(entry.detail)}</span></span></div></div>'
    )


def bar_html(share: float, colour: str, width_px: int) -> str:
    style = "display:inline-block;height:9px"
    filled_px = round(min(share, 1) * width_px)
    return (
        f'<span style="{style};width:{filled_px}px;background-color:{colour}"></span>'
        f'<span style="{style};width:{width_px - filled_px}px;background-color:{_GREY};opacity:.3">'
        "</span>"
    )


def _chart(report: Report) -> str:
    """Each rise has the colour of its line, and the larger ones its name."""
    if not report_words.has_chart(report):
        return ""
    shows_budget = 0 < report.budget < 2 * report.needed
    readings = sorted(report.timeline, key=lambda each: each.seconds)
    seconds, marks = readings[-1].seconds, report_words.marks(report)
    chart = Chart(seconds, max(report.needed, report.budget * shows_budget))
    points = [(each.seconds, each.bytes) for each in readings]
    chart.area([(points[0][0], 0), *points, (seconds, 0)], _GREY)
    chart.line(points, _GREY, 1.5)
    if shows_budget:
        chart.budget(report.budget, "budget")
    rises: dict[str, _Rise] = {}  # each line's highest
    for location, group in groupby(range(1, len(points)), key=lambda at: readings[at].location):
        if location in marks:
            first, *others = group
            segment = points[first - 1 : first + 1 + len(others)]
            chart.line(segment, _colour_of(marks[location]), 3)
            rise = (segment[-1][1] - segment[0][1], *segment[-1])
            rises[location] = max(rises.get(location, rise), rise)
    is_one_file = len({parse_location(location).file for location in marks}) == 1
    for location in (location for location in marks if location in rises):
        name = report_words.short(location).rpartition("/")[2]
        name = f"line {parse_location(location).number}" if is_one_file else name
        chart.label(*rises[location][1:], name, _colour_of(marks[location]))
    return chart.html("Memory in use over time", report_words.duration(seconds))
