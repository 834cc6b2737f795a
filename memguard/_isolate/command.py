"""Runs a command under a budget, as its user would have run it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from memguard._isolate.stand_in import StandIn
from memguard._process.child import Child
from memguard._process.supervise import Ending, child_budget, supervise

# For such as the `tee` of `> >(tee log)`, which ends just after the command does.
_LINGER_S = 2.0


def fill(command: Sequence[str], values: Mapping[str, object]) -> list[str]:
    """Replace `{name}` for the given names only, in one pass. Other braces are the command's."""
    pattern = re.compile("|".join(re.escape(f"{{{name}}}") for name in values))
    return [pattern.sub(lambda match: str(values[match[0][1:-1]]), part) for part in command]


def run_command(
    command: Sequence[str],
    budget: int | str | None,
    stand_in: StandIn,
    *,
    streams: Mapping[int, int] | None = None,
    is_only_run: bool = False,
) -> Ending:
    resolved = child_budget(budget)
    child = Child(
        command, streams=streams, inheritance=stand_in.inheritance, on_stop=stand_in.on_stop
    )
    try:
        stand_in.follow(child)
        if is_only_run:
            stand_in.let_go_of_descriptors()
        return supervise(child, resolved, on_reading=stand_in.on_reading, linger_s=_LINGER_S)
    finally:
        stand_in.follow(None)
