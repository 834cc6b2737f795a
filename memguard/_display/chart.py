"""A small SVG chart of bytes. Text and axes take the page's own colour, so it suits any theme.

Shapes stretch to the page's width, and text keeps its size. So positions are percentages.
"""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

from memguard._sizes import format_bytes

Points = Sequence[tuple[float, float]]

LINE_COLOUR, BUDGET_COLOUR = "#2f88d8", "#e5534b"  # each has 3:1 contrast on white and on black
_HEIGHT_PX = 130
_NARROWEST_PX, _LETTER_PX, _TEXT_PX = 230, 7, 12  # labels must stay apart on a phone


class Chart:
    def __init__(self, last_x: float, top_bytes: float) -> None:
        self._last_x, self._top_bytes = last_x or 1, top_bytes or 1
        self._shapes: list[str] = []
        self._marks: list[str] = []  # which are not stretched
        self._taken: list[tuple[float, float, float]] = []  # each label's left, right and baseline

    def area(self, points: Points, colour: str) -> None:
        self._shapes.append(
            f'<polygon points="{self._path(points)}" fill="{colour}" opacity=".2"/>'
        )

    def line(self, points: Points, colour: str, width_px: float, dashes: str = "none") -> None:
        self._shapes.append(
            f'<polyline points="{self._path(points)}" fill="none" stroke="{colour}" '
            f'stroke-width="{width_px}" stroke-dasharray="{dashes}" stroke-linejoin="round" '
            'vector-effect="non-scaling-stroke"/>'
        )

    def dot(self, x: float, size_bytes: float) -> None:
        left, top = self._at(x, size_bytes)
        self._marks.append(f'<circle cx="{left}%" cy="{top}%" r="3" fill="currentColor"/>')

    def budget(self, budget_bytes: int, words: str) -> None:
        self.line([(0, budget_bytes), (self._last_x, budget_bytes)], BUDGET_COLOUR, 1, "5 4")
        top = self._at(0, budget_bytes)[1]
        self._taken.append((0, _width_of(words), top))
        self._marks.append(_text(0, top, 4, -5, words, "start", BUDGET_COLOUR))

    def label(self, x: float, size_bytes: float, words: str, colour: str) -> None:
        """Beside a rising line: above and left of the point, or else below and right of it.

        It is left out if an earlier label is in the way.
        """
        (point, top), width = self._at(x, size_bytes), _width_of(words)
        height = 100 * (_TEXT_PX + 1) / _HEIGHT_PX
        is_left = point >= width
        left, top = (point - width, top) if is_left else (point, min(top + 1.5 * height, 100))
        if all(left > b or left + width < a or abs(top - y) > height for a, b, y in self._taken):
            self._taken.append((left, left + width, top))
            offset_px, anchor = (-4, "end") if is_left else (4, "start")
            self._marks.append(_text(point, top, offset_px, -5, words, anchor, colour))

    def html(self, title: str, x_label: str) -> str:
        """A notebook that is not trusted drops SVG's tags and keeps their text, which is hidden."""
        axes = [(0, self._top_bytes), (0, 0), (self._last_x, 0)]
        self.line(axes, "currentColor", 0.5)
        labels = [
            _text(0, 0, -6, 4, format_bytes(self._top_bytes)),
            _text(0, 100, -6, 4, "0"),
            _text(100, 100, 0, 16, x_label),
        ]
        return (
            '<div style="font-size:0;line-height:0">'
            f'<svg role="img" aria-label="{title}" height="{_HEIGHT_PX}" style="overflow:visible;'
            f"width:calc(100% - 66px);height:{_HEIGHT_PX}px;margin:20px 4px 22px 62px;"
            f'font:{_TEXT_PX}px sans-serif">'
            '<svg viewBox="0 0 100 100" preserveAspectRatio="none" style="overflow:visible">'
            f"{''.join(self._shapes)}</svg>{' '.join([*self._marks, *labels])}</svg></div>"
        )

    def _at(self, x: float, size_bytes: float) -> tuple[float, float]:
        left, top = min(x / self._last_x, 1), 1 - size_bytes / self._top_bytes
        return round(100 * left, 2), round(100 * top, 2)

    def _path(self, points: Points) -> str:
        return " ".join("{},{}".format(*self._at(*point)) for point in points)


def _width_of(words: str) -> float:
    return 100 * (len(words) + 1) * _LETTER_PX / _NARROWEST_PX


def _text(
    left: float,
    top: float,
    right_px: int,
    down_px: int,
    words: str,
    anchor: str = "end",
    colour: str = "currentColor",
) -> str:
    position = f'x="{left}%" y="{top}%" dx="{right_px}" dy="{down_px}" text-anchor="{anchor}"'
    return f'<text {position} fill="{colour}">{escape(words)}</text>'
