"""Runs a command under a budget, as its user would have run it."""

from __future__ import annotations

import dataclasses
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress

from memguard._isolate.stand_in import StandIn
from memguard._process.child import Child
from memguard._process.supervise import Ending, child_budget, supervise
from memguard._profile.follower import Follower

# For such as the `tee` of `> >(tee log)`, which ends just after the command does.
_LINGER_S = 2.0
_PYTHON = re.compile(r"python[0-9.]*t?")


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
    follows_all: bool = False,
) -> Ending:
    """A Python program is followed unseen. `follows_all` finds one behind any other command too,
    at the price of two variables in that command's environment."""
    resolved, inheritance = child_budget(budget), stand_in.inheritance
    with closing(Follower()) as follower:
        if follows_all or _is_python(command[0]):
            environment = follower.environment(inheritance.environment, is_unseen=not follows_all)
            inheritance = inheritance._replace(environment=environment)

        def on_reading(used_bytes: int) -> None:
            stand_in.on_reading(used_bytes)
            follower.on_reading(used_bytes)

        child = Child(command, streams=streams, inheritance=inheritance, on_stop=stand_in.on_stop)
        try:
            stand_in.follow(child)
            if is_only_run:
                stand_in.let_go_of_descriptors()
            ending = supervise(child, resolved, on_reading=on_reading, linger_s=_LINGER_S)
        finally:
            stand_in.follow(None)
    report = follower.report(ending.budget.bytes, is_stopped=ending.is_of_memory)
    return dataclasses.replace(ending, report=report)


def _is_python(program: str) -> bool:
    """By its name, or by its first line."""
    names = [program]
    path = shutil.which(program)
    with suppress(OSError):
        if path and os.path.isfile(path):
            with open(path, "rb") as file:
                first_line = os.fsdecode(file.readline(256))
            names += first_line.split()[:3] if first_line.startswith("#!") else []
    return any(_PYTHON.fullmatch(os.path.basename(name)) for name in names)
