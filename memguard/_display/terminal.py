"""Consoles that behave in pipes and under NO_COLOR, and text that is safe to show on them."""

from __future__ import annotations

import io
import os
import re
import sys
from typing import IO, Any

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

PIPE_COLUMNS = 80
_WIDEST_COLUMNS = 100

# Control characters, bidirectional overrides, and the surrogates of undecodable file names.
_UNSAFE = re.compile(
    r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with 1, which here means that the work failed.


def stdout() -> Console:
    """The console for results. Strings printed on it are never read as markup."""
    return _console(sys.stdout)


def stderr() -> Console:
    """The console for progress and messages."""
    return _console(sys.stderr)


def show(*renderables: RenderableType) -> None:
    """Print results, without the spaces that rich pads a table's lines with."""
    console = stdout()
    with console.capture() as captured:
        for renderable in renderables:
            console.print(renderable, crop=False)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def printable(text: object, *, keep_lines: bool = False) -> str:
    """`text` with whatever a terminal would obey written out as an escape."""

    def escaped(match: re.Match[str]) -> str:
        return match[0] if keep_lines and match[0] == "\n" else ascii(match[0])[1:-1]

    return _UNSAFE.sub(escaped, str(text))


def safe_text(text: object, style: str = "", *, keep_lines: bool = False) -> Text:
    """A user's path, line or name, as text that neither rich nor the terminal interprets."""
    return Text(printable(text, keep_lines=keep_lines), style=style)


def rows(*lines: tuple[object, ...]) -> Table:
    """Aligned columns of plain text. Only the last one wraps."""
    table = Table.grid(padding=(0, 2))
    for _ in lines[0][1:]:
        table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for line in lines:
        table.add_row(*(cell if isinstance(cell, Text) else safe_text(cell) for cell in line))
    return table


def plain_text(renderable: RenderableType, columns: int = PIPE_COLUMNS) -> str:
    """What a console would show, without styles: for a result's `__str__`."""
    buffer = io.StringIO()
    _new_console(buffer, width=columns, color_system=None, force_terminal=False).print(
        renderable, crop=False
    )
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def _console(stream: IO[str]) -> Console:
    # rich's own NO_COLOR leaves bold and dim in, and it sizes a pipe by any terminal at hand.
    console = _new_console(stream, color_system=None if os.environ.get("NO_COLOR") else "auto")
    is_sized = console.is_terminal or os.environ.get("COLUMNS", "").isdigit()
    console.width = min(console.width, _WIDEST_COLUMNS) if is_sized else PIPE_COLUMNS
    return console


def _new_console(stream: IO[str], **options: Any) -> Console:
    return _Console(
        file=stream, markup=False, emoji=False, highlight=False, force_jupyter=False, **options
    )
