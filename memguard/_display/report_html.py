"""A report for a notebook, or as a page of its own. No script, and all of a user's text escaped."""

from __future__ import annotations

from html import escape
from itertools import groupby, pairwise
from typing import TYPE_CHECKING

from memguard._display import report_words
from memguard._display.chart import BUDGET_COLOUR, LINE_COLOUR, svg_text
from memguard._places import place_of
from memguard._sizes import format_bytes

if TYPE_CHECKING:
    from memguard._display.results import Report

_Rise = tuple[float, float, float]  # its height, and the x and y at which it ends

# Each has 3:1 contrast on white and on near black. Text takes the page's own colour.
_COLOURS = (LINE_COLOUR, "#d9730d", "#2a9d63", "#a371f7", "#d6559a", "#1b9aaa", "#a68a00")
_GREY = "#8b949e"
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 720, 200, 66, 708, 20, 176
_LETTER_WIDTH = 6.5
_CODE = "font-family:ui-monospace,monospace;font-size:.9em;overflow-wrap:anywhere"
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
        parts += [_row(entry, report.peak) for entry in entries]
    for text in report_words.closing(report, has_advice=not is_under_a_guard):
        parts.append(f'<div style="margin-top:.8em">{_prose(text)}</div>')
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
    share = min(entry.bytes / max(peak_bytes, 1), 1)
    return (
        '<div style="display:flex;gap:.7em;align-items:baseline">'
        f'<span style="flex:0 0 5em;text-align:right">{format_bytes(entry.bytes)}</span>'
        '<span style="flex:0 0 70px;height:9px;background:rgba(128,128,128,.2)">'
        f'<span style="display:block;height:9px;width:{share:.1%};'
        f'background:{_colour_of(entry.mark)}"></span></span>'
        f'<span style="{_CODE}">{escape(entry.name)} &nbsp;'
        f'<span style="opacity:.7">{escape(entry.detail)}</span></span></div>'
    )


def _chart(report: Report) -> str:
    """Each rise has the colour of its line, and the larger ones its name."""
    if not report_words.has_chart(report):
        return ""
    shows_budget = 0 < report.budget < 2 * report.peak
    top_bytes = max(report.peak, report.budget * shows_budget)
    seconds = max(each.seconds for each in report.timeline) or 1
    marks = report_words.marks(report)
    points = [
        (
            round(_LEFT + (_RIGHT - _LEFT) * each.seconds / seconds, 1),
            round(_BOTTOM - (_BOTTOM - _TOP) * each.bytes / top_bytes, 1),
            each.location if each.location in marks else None,
        )
        for each in sorted(report.timeline, key=lambda each: each.seconds)
    ]
    line = " ".join(f"{x},{y}" for x, y, _ in points)
    parts = [
        f'<polygon points="{points[0][0]},{_BOTTOM} {line} {points[-1][0]},{_BOTTOM}" '
        f'fill="{_GREY}" opacity=".15"/>',
        f'<polyline points="{line}" fill="none" stroke="{_GREY}" stroke-width="1.5"/>',
        f'<path d="M{_LEFT} {_TOP}V{_BOTTOM}H{_RIGHT}" fill="none" stroke="{_GREY}"/>',
        svg_text(_LEFT - 6, _TOP + 4, format_bytes(top_bytes), "end"),
        svg_text(_LEFT - 6, _BOTTOM + 4, "0", "end"),
        svg_text(_RIGHT, _BOTTOM + 16, report_words.duration(seconds), "end"),
    ]
    rises: dict[str, _Rise] = {}  # each line's highest
    for location, group in groupby(pairwise(points), key=lambda pair: pair[1][2]):
        pairs = list(group)
        if location:
            stretch = [pairs[0][0], *(end for _, end in pairs)]
            drawn = " ".join(f"{x},{y}" for x, y, _ in stretch)
            parts.append(
                f'<polyline points="{drawn}" fill="none" stroke="{_colour_of(marks[location])}" '
                f'stroke-width="3" stroke-linejoin="round">'
                f"<title>{escape(location)}</title></polyline>"
            )
            rise = (stretch[0][1] - stretch[-1][1], *stretch[-1][:2])
            rises[location] = max(rises.get(location, rise), rise)
    parts += _labels(rises, marks)
    if shows_budget:
        y = round(_BOTTOM - (_BOTTOM - _TOP) * report.budget / top_bytes, 1)
        parts.append(
            f'<path d="M{_LEFT} {y}H{_RIGHT}" stroke="{BUDGET_COLOUR}" stroke-dasharray="5 4"/>'
        )
        parts.append(svg_text(_LEFT + 6, y - 5, "budget", "start", BUDGET_COLOUR))
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" width="{_WIDTH}" role="img" '
        'aria-label="Memory in use over time" '
        'style="max-width:100%;height:auto;font:12px sans-serif">'
        f"{''.join(parts)}</svg>"
    )


def _labels(rises: dict[str, _Rise], marks: dict[str, str]) -> list[str]:
    """Left of where each line's rise ends, unless the label of a larger line is in the way."""
    is_one_file = len({place_of(location).file for location in marks}) == 1
    labels: list[str] = []
    taken: list[tuple[float, float, float]] = []  # each label's left, right and baseline
    for location in (location for location in marks if location in rises):
        name = report_words.short(location).rpartition("/")[2]
        name = f"line {place_of(location).number}" if is_one_file else name
        _, x, y = rises[location]
        width = len(name) * _LETTER_WIDTH
        left = max(x - width, _LEFT + 8)
        if all(left > end or left + width < start or abs(y - at) > 13 for start, end, at in taken):
            taken.append((left, left + width, y))
            labels.append(
                svg_text(left + width - 4, y - 5, name, "end", _colour_of(marks[location]))
            )
    return labels
