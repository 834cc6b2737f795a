"""A progress bar on stderr, which stays below whatever else is written there."""

from __future__ import annotations

import os
import sys

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from memguard._display.terminal import columns_of, printable

_BAR_COLUMNS, _LEAST_LABEL_COLUMNS = 20, 10


class Bar:
    def __init__(self) -> None:
        self._columns = columns_of(sys.stderr)
        console = Console(
            file=sys.stderr,
            width=self._columns,
            color_system=None if os.environ.get("NO_COLOR") else "auto",
            markup=False,
            emoji=False,
            highlight=False,
            force_jupyter=False,
        )
        self._live = Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=False
        )
        self._live.start()

    def draw(self, label: str, done: float, total: float | None, figures: str) -> None:
        label_columns = max(self._columns - len(figures) - _BAR_COLUMNS - 3, _LEAST_LABEL_COLUMNS)
        row = Table.grid(padding=(0, 1))
        row.add_column(no_wrap=True, max_width=label_columns)
        row.add_row(Text(printable(label)), ProgressBar(total, done, width=_BAR_COLUMNS), figures)
        self._live.update(row, refresh=True)

    def close(self) -> None:
        self._live.stop()
