"""A report for a terminal."""

from __future__ import annotations

from typing import IO, TYPE_CHECKING

from memguard._display import report_words
from memguard._display.terminal import (
    columns_of,
    paragraph,
    printable,
    rows,
    shortened,
    show,
    styled,
    takes_unicode,
    unstyled,
)
from memguard._sizes import format_bytes

if TYPE_CHECKING:
    from memguard._display.results import Report

_BARS, _ASCII_BARS = " ▁▂▃▄▅▆▇█", " ..::||##"
_CHART_COLUMNS, _LEAST_CHART_COLUMNS, _CHART_ROWS = 60, 20, 4
_MARKED_FROM_SHARE = 0.005  # of the peak
_LABEL_COLUMNS, _LEAST_DETAIL_COLUMNS, _TEXT_COLUMNS = 10, 16, 100


def as_text(report: Report) -> str:
    return unstyled(_drawn(report, _TEXT_COLUMNS, _BARS))


def show_report(report: Report, stream: IO[str]) -> None:
    bars = _BARS if takes_unicode(stream) else _ASCII_BARS
    show("", _drawn(report, columns_of(stream), bars), stream=stream)


def _drawn(report: Report, columns: int, bars: str) -> str:
    style = "bold red" if report.stopped else "bold"
    parts = [paragraph(report_words.headline(report), columns, style)]
    parts += _chart(report, bars, columns)
    for title, entries in report_words.sections(report):
        name_columns = max(len(entry.name) for entry in entries)
        detail_columns = max(columns - name_columns - _LABEL_COLUMNS - 7, _LEAST_DETAIL_COLUMNS)
        cells = [
            (
                f"{format_bytes(entry.bytes):>{_LABEL_COLUMNS}}",
                styled(entry.mark or " ", "cyan"),
                entry.name,
                styled(shortened(entry.detail, detail_columns), "dim"),
            )
            for entry in entries
        ]
        parts += ["", styled(title, "bold"), rows(*cells, columns=columns)]
    closing = [
        printable(text) if report_words.is_code(text) else paragraph(text, columns)
        for text in report_words.closing(report)
    ]
    return "\n".join([*parts, "", *closing]).rstrip()


def _chart(report: Report, bars: str, columns: int) -> list[str]:
    """The usage over time. Under each rise is the letter of the line that caused it."""
    if not report_words.has_chart(report):
        return []
    seconds = max(each.seconds for each in report.timeline) or 1
    end = f" {report_words.duration(seconds)}"
    count = min(max(columns - _LABEL_COLUMNS - 2 - len(end), _LEAST_CHART_COLUMNS), _CHART_COLUMNS)
    highest_bytes, letters = _chart_columns(report, seconds, count)
    steps = len(bars) - 1
    levels = [max(round(size / report.needed * steps * _CHART_ROWS), 1) for size in highest_bytes]
    shown = [""]
    for row in reversed(range(_CHART_ROWS)):
        label = {_CHART_ROWS - 1: format_bytes(report.needed), 0: "0"}.get(row, "")
        drawn = "".join(bars[min(max(level - row * steps, 0), steps)] for level in levels)
        shown.append(styled(f"{label:>{_LABEL_COLUMNS}}  ", "dim") + styled(drawn.rstrip(), "blue"))
    return [*shown, " " * (_LABEL_COLUMNS + 2) + styled(letters, "cyan") + styled(end, "dim")]


def _chart_columns(report: Report, seconds: float, count: int) -> tuple[list[int], str]:
    """For each slice of the time, the highest usage and the letter of its largest rise."""
    marks = report_words.marks(report)
    highest, last, letters = [0] * count, [0] * count, [" "] * count
    rises = [report.needed * _MARKED_FROM_SHARE] * count
    before_bytes = report.baseline
    for each in report.timeline:
        column = min(int(each.seconds / seconds * count), count - 1)
        highest[column], last[column] = max(highest[column], each.bytes), each.bytes
        if each.location in marks and each.bytes - before_bytes > rises[column]:
            letters[column], rises[column] = marks[each.location], each.bytes - before_bytes
        before_bytes = each.bytes
    for column in range(1, count):
        if not highest[column]:
            highest[column] = last[column] = last[column - 1]
    return highest, "".join(letters)
