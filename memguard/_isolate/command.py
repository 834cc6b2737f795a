"""Runs a command under a budget, as its user would have run it."""

from __future__ import annotations

import linecache
import logging
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from itertools import takewhile

from memguard._isolate.proxy import CommandProxy
from memguard._process.child import Child
from memguard._process.grace import DEFAULT_S, Grace
from memguard._process.supervise import Ending, child_budget, supervise
from memguard._profile.collector import Collector
from memguard._profile.early_warning import EarlyWarning, to_stderr
from memguard._profile.origins import GENERATED_FILE
from memguard._profile.spilling import with_spill_step, with_spilling
from memguard._spill.children import spilling_children
from memguard._spill.folder import Spill

# For a helper that ends just after the command does, such as the `tee` of `> >(tee log)`.
_LINGER_S = 2.0
_PYTHON = re.compile(r"python[0-9.]*t?(\.exe)?")


def fill(command: Sequence[str], values: Mapping[str, object]) -> list[str]:
    """Replace `{name}` for the given names only, in one pass. Other braces are the command's."""
    pattern = re.compile("|".join(re.escape(f"{{{name}}}") for name in values))
    return [pattern.sub(lambda match: str(values[match[0][1:-1]]), part) for part in command]


def run_command(
    command: Sequence[str],
    budget: int | str | None,
    proxy: CommandProxy,
    *,
    streams: Mapping[int, int] | None = None,
    is_only_run: bool = False,
    wants_report: bool = False,
    spill: Spill = False,
    grace_s: float = DEFAULT_S,
) -> Ending:
    """A Python program is always profiled, so that a stop for memory has a report.

    With `wants_report` every ending has one, and a Python that another command starts is profiled
    too. That leaves two variables visible in the command's environment.
    """
    resolved, inheritance = child_budget(budget), proxy.inheritance
    warning = EarlyWarning(to_stderr)
    with spilling_children(spill, resolved) as spilling, closing(Collector()) as collector:
        if spilling:
            inheritance = inheritance._replace(
                environment=spilling.added_to(inheritance.environment)
            )
        if (wants_report or spilling or _is_python(command[0])) and collector.pipe.open():
            environment = collector.pipe.environment(
                inheritance.environment, is_hidden=not wants_report
            )
            inheritance = inheritance._replace(environment=environment)

        def on_reading(used_bytes: int) -> None:
            proxy.lend_terminal()
            collector.on_reading(spilling.needed_bytes if spilling else used_bytes, child.latest)
            if not spilling and logging.getLogger("memguard").isEnabledFor(logging.WARNING):
                collector.warn_if_due(warning, resolved.bytes)

        child = Child(command, streams=streams, inheritance=inheritance, on_stop=proxy.on_stop)
        try:
            proxy.attach(child)
            if is_only_run:
                proxy.release_descriptors()
            ending = supervise(
                child,
                resolved,
                on_reading=on_reading,
                linger_s=_LINGER_S,
                spilling=spilling,
                grace=Grace(grace_s, collector),
            )
        finally:
            proxy.attach(None)
    if not (
        wants_report or ending.is_out_of_memory or (spilling and spilling.spilled.peak_disk_bytes)
    ):
        return ending
    _remember_inline_code(command)
    report = collector.report(ending.budget.bytes, is_stopped=ending.is_out_of_memory)
    if spilling:
        report = with_spilling(
            report, spilling.spilled, ending.peak_bytes, collector.interrupted_at
        )
    else:
        report = with_spill_step(report, "--spill")
    report = report._replace(failed=bool(ending.status) and not ending.is_out_of_memory)
    return ending._replace(report=report)


def _remember_inline_code(command: Sequence[str]) -> None:
    """Puts the CODE of `python -c CODE` in linecache, so that the report can quote it."""
    options = list(takewhile(lambda word: word.startswith("-"), command[1:]))
    if options[-1:] == ["-c"] and _PYTHON.fullmatch(os.path.basename(command[0])):
        lines = "".join(command[len(options) + 1 :][:1]).splitlines(keepends=True)
        linecache.cache[GENERATED_FILE] = (0, None, lines, GENERATED_FILE)


def _is_python(program: str) -> bool:
    """Judged by its name, or by its `#!` line."""
    if _PYTHON.fullmatch(os.path.basename(program)):
        return True
    import shutil

    path, first_line = shutil.which(program), ""
    if path and os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            first_line = file.readline(256).decode(errors="replace")
    words = first_line.split()[:3] if first_line.startswith("#!") else []
    return any(_PYTHON.fullmatch(os.path.basename(word)) for word in words)
