"""A small SVG chart. Text and axes take the page's own colour, so it suits any theme."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

from memguard._sizes import format_bytes

Points = Sequence[tuple[float, float]]

LINE_COLOUR, BUDGET_COLOUR = "#2f88d8", "#e5534b"  # each has 3:1 contrast on white and on black
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 560, 150, 66, 548, 16, 128
_AXES = f"M{_LEFT} {_TOP}V{_BOTTOM}H{_RIGHT}"


def chart(
    line: Points, budget_bytes: int, x_label: str, *, band: Points = (), dots: Points = ()
) -> str:
    """Bytes against anything. The budget is drawn unless it would flatten the rest."""
    most_bytes = max((y for _, y in [*line, *band, *dots]), default=1) or 1
    top_bytes = max(most_bytes, budget_bytes) if budget_bytes < 4 * most_bytes else most_bytes
    last_x = max((x for x, _ in line), default=1) or 1

    def at(x: float, size_bytes: float) -> tuple[float, float]:
        left = _LEFT + (_RIGHT - _LEFT) * min(x / last_x, 1)
        return round(left, 1), round(_BOTTOM - (_BOTTOM - _TOP) * size_bytes / top_bytes, 1)

    def path(points: Points) -> str:
        return " ".join("{},{}".format(*at(*point)) for point in points)

    parts = [
        f'<path d="{_AXES}" fill="none" stroke="currentColor" opacity=".4"/>',
        f'<polygon points="{path(band)}" fill="{LINE_COLOUR}" opacity=".22"/>' * bool(band),
        f'<polyline points="{path(line)}" fill="none" stroke="{LINE_COLOUR}" stroke-width="2"/>',
        *('<circle cx="{}" cy="{}" r="3" fill="currentColor"/>'.format(*at(*dot)) for dot in dots),
        svg_text(_LEFT - 6, _TOP + 4, format_bytes(top_bytes)),
        svg_text(_LEFT - 6, _BOTTOM + 4, "0"),
        svg_text(_RIGHT, _BOTTOM + 16, x_label),
        svg_text(_LEFT, _BOTTOM + 16, "dots are trials", "start") * bool(dots),
    ]
    if budget_bytes <= top_bytes:
        y = at(0, budget_bytes)[1]
        parts.append(
            f'<path d="M{_LEFT} {y}H{_RIGHT}" stroke="{BUDGET_COLOUR}" stroke-dasharray="5 4"/>'
        )
        parts.append(
            svg_text(
                _LEFT + 6, y - 4, f"budget {format_bytes(budget_bytes)}", "start", BUDGET_COLOUR
            )
        )
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" width="{_WIDTH}" '
        f'role="img" aria-label="Memory" style="max-width:100%;font:11px sans-serif">'
        f"{''.join(parts)}</svg>"
    )


def svg_text(
    x: float, y: float, words: str, anchor: str = "end", colour: str = "currentColor"
) -> str:
    position = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {position} fill="{colour}">{escape(words)}</text>'
