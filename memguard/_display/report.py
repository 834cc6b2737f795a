"""A report for a terminal."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from rich.console import Group
from rich.table import Table
from rich.text import Text

from memguard._display import report_words
from memguard._display.terminal import plain_text, rows, safe_text, stderr
from memguard._sizes import format_bytes

if TYPE_CHECKING:
    from memguard._display.results import Report

_BARS, _ASCII_BARS = " ▁▂▃▄▅▆▇█", " ..::||##"
_CHART_COLUMNS, _CHART_ROWS = 60, 4
_LABEL_COLUMNS, _LEAST_DETAIL_COLUMNS, _TEXT_COLUMNS = 10, 16, 100


def as_text(report: Report) -> str:
    return plain_text(renderable(report, _TEXT_COLUMNS), _TEXT_COLUMNS)


def show_on_stderr(report: Report) -> None:
    console = stderr()
    with console.capture() as captured:
        console.print(
            renderable(report, console.width, is_ascii=console.options.ascii_only), crop=False
        )
    lines = [line.rstrip() for line in captured.get().splitlines()]
    print("", *lines, sep="\n", file=sys.stderr, flush=True)


def renderable(report: Report, columns: int, *, is_ascii: bool = False) -> Group:
    colour = "bold red" if report.stopped else "bold"
    parts: list[Text | Table] = [safe_text(report_words.headline(report), colour)]
    parts += _chart(report, _ASCII_BARS if is_ascii else _BARS)
    for title, entries in report_words.sections(report):
        parts += [Text(""), Text(title, "bold")]
        name_columns = max(len(entry.name) for entry in entries)
        detail_columns = max(columns - name_columns - _LABEL_COLUMNS - 7, _LEAST_DETAIL_COLUMNS)
        cells = [
            (
                Text(f"{format_bytes(entry.bytes):>{_LABEL_COLUMNS}}"),
                Text(entry.mark or " ", "cyan"),
                safe_text(entry.name),
                safe_text(_cut(entry.detail, detail_columns), "dim"),
            )
            for entry in entries
        ]
        parts.append(rows(*cells))
    parts += [Text(""), *(safe_text(line) for line in report.advice)]
    return Group(*parts, safe_text(report_words.limit(report)))


def _cut(text: str, columns: int) -> str:
    return text if len(text) <= columns else f"{text[: columns - 3]}..."


def _chart(report: Report, bars: str) -> list[Text]:
    """The use over time. Under each rise is the letter of the line that it came on."""
    if len(report.timeline) < 3 or not report.peak:
        return []
    seconds = max(each.seconds for each in report.timeline) or 1
    marks = report_words.marks(report)
    highest, last, letters = [0] * _CHART_COLUMNS, [0] * _CHART_COLUMNS, [" "] * _CHART_COLUMNS
    rises = [report.peak / 200] * _CHART_COLUMNS
    before_bytes = report.baseline
    for each in report.timeline:
        column = min(int(each.seconds / seconds * _CHART_COLUMNS), _CHART_COLUMNS - 1)
        highest[column], last[column] = max(highest[column], each.bytes), each.bytes
        if each.location in marks and each.bytes - before_bytes > rises[column]:
            letters[column], rises[column] = marks[each.location], each.bytes - before_bytes
        before_bytes = each.bytes
    for column in range(1, _CHART_COLUMNS):
        if not highest[column]:
            highest[column] = last[column] = last[column - 1]
    steps = len(bars) - 1
    levels = [max(round(size / report.peak * steps * _CHART_ROWS), 1) for size in highest]
    shown = [Text("")]
    for row in reversed(range(_CHART_ROWS)):
        label = {_CHART_ROWS - 1: format_bytes(report.peak), 0: "0"}.get(row, "")
        drawn = "".join(bars[min(max(level - row * steps, 0), steps)] for level in levels)
        shown.append(Text.assemble((f"{label:>{_LABEL_COLUMNS}}  ", "dim"), (drawn, "blue")))
    under = (" " * (_LABEL_COLUMNS + 2) + "".join(letters), "cyan")
    return [*shown, Text.assemble(under, (f" {seconds:.1f} s", "dim"))]
