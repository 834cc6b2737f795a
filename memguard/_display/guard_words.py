"""A guard's figures, and a dead process's, in words."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from memguard._sizes import format_bytes

if TYPE_CHECKING:
    from memguard._display.results import Guard, Record


def summary(guard: Guard) -> str:
    rss_bytes = guard.peak + guard.rss - guard.used  # as it was at the peak
    disk = f"{format_bytes(guard.spilled)} on disk, " * bool(guard.spilled)
    return (
        f"{'stopped, ' if guard.stopped else ''}peak {format_bytes(guard.peak)} of "
        f"{format_bytes(guard.budget)} (RSS {format_bytes(rss_bytes)}), {disk}{guard.seconds:.1f} s"
    )


def death(record: Record, subject: str = "A guarded process") -> str:
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(record.time))
    lines = [
        f"{subject} died (pid {record.pid} on {record.host}).",
        f"  Last reading  {format_bytes(record.used)} of {format_bytes(record.budget)}, at {when}",
        f"  Line          {record.location or 'not known'}",
        f"  Command       {record.command}",
    ]
    if record.is_likely_oom:
        lines.append(
            "It probably ran out of memory. Run that step with memguard.isolated, and add "
            "spill=True to finish it."
        )
    else:
        lines.append("That is well within its budget, so it probably crashed or was restarted.")
    return "\n".join(lines)
