"""Text for a terminal or a pipe: safe to show, styled where that is wanted, and in columns.

This is not left to rich, whose import would add 50 ms to every command.
"""

from __future__ import annotations

import os
import re
import sys
import textwrap
from contextlib import suppress
from typing import IO

PIPE_COLUMNS = 80
_WIDEST_COLUMNS, _LEAST_LAST_COLUMNS = 100, 20
_GAP = "  "
_STYLE_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "blue": 34, "cyan": 36}
_STYLE = re.compile(r"\x1b\[[0-9;]*m")
# Control characters, bidirectional overrides, and the surrogates of undecodable file names.
_UNSAFE = r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


class Styled(str):
    """Printable text inside the escape codes of a style."""


def printable(text: object, *, keep_lines: bool = False) -> str:
    """`text` with whatever a terminal would obey written out as an escape."""

    def escaped(match: re.Match[str]) -> str:
        return match[0] if keep_lines and match[0] == "\n" else ascii(match[0])[1:-1]

    return str(text) if str(text).isprintable() else re.sub(_UNSAFE, escaped, str(text))


def shortened(text: str, columns: int) -> str:
    return text if len(text) <= columns else f"{text[: columns - 3]}..."


def styled(text: object, style: str) -> Styled:
    """`style` is such as "bold red"."""
    codes = ";".join(str(_STYLE_CODES[word]) for word in style.split())
    shown = printable(text)
    return Styled(f"\x1b[{codes}m{shown}\x1b[0m" if codes and shown.strip() else shown)


def paragraph(text: object, columns: int, style: str = "") -> str:
    lines = textwrap.wrap(printable(text), columns, break_on_hyphens=False)
    return "\n".join(styled(line, style) for line in lines)


def rows(*lines: tuple[object, ...], columns: int | None = None) -> str:
    """Aligned cells, by default within stdout's width. Only the last wraps, unless it is styled."""
    starts = [[_cell(each) for each in line[:-1]] for line in lines]
    widths = [max(map(_width, cells)) for cells in zip(*starts, strict=True)]
    indent = sum(width + len(_GAP) for width in widths)
    last_columns = max((columns or columns_of(sys.stdout)) - indent, _LEAST_LAST_COLUMNS)
    shown = []
    for cells, (*_, last) in zip(starts, lines, strict=True):
        padded = (c + " " * (width - _width(c)) for c, width in zip(cells, widths, strict=True))
        text = last if isinstance(last, Styled) else paragraph(last, last_columns)
        shown.append(_GAP.join([*padded, text.replace("\n", "\n" + " " * indent)]).rstrip())
    return "\n".join(shown)


def unstyled(text: str) -> str:
    return _STYLE.sub("", text)


def show(*parts: str, stream: IO[str] | None = None) -> None:
    """Print on stdout, or on `stream`. A user's text in `parts` must have been made printable."""
    stream, text = stream or sys.stdout, "\n".join(parts)
    has_styles = is_terminal(stream) and not os.environ.get("NO_COLOR")
    # Of Windows' consoles, only its Terminal obeys escape codes unasked.
    has_styles = has_styles and (os.name != "nt" or "WT_SESSION" in os.environ)
    print(text if has_styles else unstyled(text), file=stream, flush=True)


def is_terminal(stream: IO[str]) -> bool:
    """True if it obeys escape codes, or $FORCE_COLOR says so."""
    if os.environ.get("TERM", "").lower() in ("dumb", "unknown"):
        return False
    with suppress(AttributeError, ValueError):  # no real file, or closed
        return bool(os.environ.get("FORCE_COLOR")) or stream.isatty()
    return False


def columns_of(stream: IO[str]) -> int:
    stated, columns = os.environ.get("COLUMNS", ""), 0
    with suppress(AttributeError, OSError, ValueError):  # no terminal
        columns = int(stated) if stated.isdigit() else os.get_terminal_size(stream.fileno())[0]
    return min(columns or PIPE_COLUMNS, _WIDEST_COLUMNS)


def takes_unicode(stream: IO[str]) -> bool:
    return (getattr(stream, "encoding", None) or "utf").lower().startswith("utf")


def _cell(value: object) -> str:
    return value if isinstance(value, Styled) else printable(value)


def _width(cell: str) -> int:
    text = unstyled(cell)
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
