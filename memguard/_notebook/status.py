"""What `%memguard` prints: the memory usage, what holds it, and each guarded cell's peak."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from memguard._display.terminal import PIPE_COLUMNS, rows, shortened
from memguard._guard.core import core
from memguard._host.limits import detect_limit
from memguard._host.tree import tree_usage_bytes
from memguard._notebook import retained
from memguard._sizes import MIB, format_bytes

_LISTED_VARIABLES, _CODE_COLUMNS = 8, 40


class GuardedCell(NamedTuple):
    number: int
    source: str
    peak_bytes: int
    kept_bytes: int  # negative if it freed more than it took
    is_stopped: bool


def status(shell: Any, cells: Sequence[GuardedCell]) -> str:
    used_bytes, limit = tree_usage_bytes(), detect_limit()
    variables, shown_bytes, traceback_bytes = retained.measure(shell)
    table = rows(
        *((_size(each.bytes), each.name, each.kind) for each in variables[:_LISTED_VARIABLES]),
        (_size(shown_bytes), "Out", "results of earlier cells"),
        (_size(traceback_bytes), "tracebacks", "variables kept by earlier errors"),
        columns=PIPE_COLUMNS,
    )
    disk_bytes = core.spilled_bytes()
    on_disk = f"{format_bytes(disk_bytes)} spilled to disk, " * (disk_bytes >= MIB)
    left_out = ", without the spilled part of arrays and tables" * bool(on_disk)
    parts = [
        f"{format_bytes(used_bytes)} in use, {on_disk}{format_bytes(limit.headroom_bytes)} free, "
        f"limit {format_bytes(limit.limit_bytes)} ({limit.source})",
        table,
        f"Sizes are estimates{left_out}. `%memguard release` frees Out and the tracebacks.",
    ]
    if cells:
        head = ("Cell", f"{'Peak':>9}", f"{'Kept':>9}", "", "")
        parts += ["", rows(head, *map(_row, cells), columns=PIPE_COLUMNS)]
    return "\n".join(parts)


def _row(cell: GuardedCell) -> tuple[str, ...]:
    code = (line for line in cell.source.splitlines() if line.strip()[:1] not in ("", "#", "%"))
    return (
        f"In[{cell.number}]",
        _size(cell.peak_bytes),
        _size(cell.kept_bytes if abs(cell.kept_bytes) >= MIB else 0),
        "stopped" * cell.is_stopped,
        shortened(next(code, ""), _CODE_COLUMNS),
    )


def _size(size_bytes: int) -> str:
    return f"{format_bytes(size_bytes):>9}"
