"""`memguard run`."""

from __future__ import annotations

import dataclasses
import logging
import os
import re
import signal
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import click

from memguard._cli import common
from memguard._errors import BudgetExceeded, size_error_line
from memguard._isolate.command import fill, run_command
from memguard._isolate.reruns import Inputs, Outputs
from memguard._isolate.stand_in import StandIn, die_by
from memguard._process.supervise import Ending
from memguard._profile.report import SUFFIXES, Report
from memguard._resize.retry import Retries

_log = logging.getLogger("memguard")

_SIZE = re.compile(r"([\w-]+)=([1-9][0-9]*(?:,[1-9][0-9]*)*)", re.ASCII)


class Reporting(NamedTuple):
    path: str | None
    is_shown: bool = False

    @property
    def is_wanted(self) -> bool:
        return self.is_shown or self.path is not None


def _checked_path(
    _context: click.Context, _option: click.Parameter, path: str | None
) -> str | None:
    """Before the command runs, which may take hours."""
    if path is None:
        return None
    if not path.lower().endswith(SUFFIXES):
        raise click.BadParameter(f"{path!r} names no format: end it with .html or .json")
    folder = os.path.dirname(os.path.abspath(path))
    if os.path.isdir(path) or not os.access(path if os.path.exists(path) else folder, os.W_OK):
        raise click.BadParameter(f"{path!r} cannot be written: name a file in a folder that exists")
    return path


sizes_option = click.option(
    "--downsize",
    "sizes",
    multiple=True,
    metavar="NAME=N[,N...]",
    help="Rerun with a smaller {NAME} until it fits. Give it again for another size.",
)
report_option = click.option(
    "--report",
    "report_path",
    metavar="FILE",
    callback=_checked_path,
    help="Write what used the memory to this .html or .json file.",
)


@click.command(
    context_settings={"allow_interspersed_args": False},
    epilog=common.examples(
        "memguard run --budget 12GB -- python prep.py",
        "memguard run --downsize batch=4096 -- python prep.py --batch {batch}",
    ),
)
@common.budget_option
@sizes_option
@report_option
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(
    budget: str | None, sizes: Sequence[str], report_path: str | None, command: Sequence[str]
) -> int:
    """Run a command, and stop it and its children at the budget.

    The status is the command's own, or 125 if it was stopped. No shell is involved.
    """
    return run_and_report(command, budget, sizes, Reporting(report_path))


def run_and_report(
    command: Sequence[str], budget: str | None, sizes: Sequence[str], reporting: Reporting
) -> int:
    retries = Retries(_parse_sizes(sizes, command)) if sizes else None
    program, stand_in = command[0], StandIn()
    try:
        if retries:
            ending = _downsized(command, budget, retries, stand_in, reporting.is_wanted)
        else:
            ending = run_command(
                command, budget, stand_in, is_only_run=True, follows_all=reporting.is_wanted
            )
    except BudgetExceeded as error:
        _log.error("%s", error)
        _give(error.report, reporting)
        return common.EXIT_RUN_STOPPED
    except OSError as error:
        if error.filename is None:
            raise
        _log.error("cannot run %s: %s. Check its name and $PATH.", error.filename, error.strerror)
        return 127 if isinstance(error, FileNotFoundError) else 126
    if ending.leftover_count:
        _log.warning(
            "ended %d process(es) that %s left running, since no budget would hold them. "
            "To keep them, have it wait for them.",
            *(ending.leftover_count, program),
        )
    if ending.kind != "exit":
        is_error = ending.is_of_memory or -ending.status == getattr(signal, "SIGBUS", 0)
        brief = dataclasses.replace(ending, report=None) if reporting.is_shown else ending
        _log.log(logging.ERROR if is_error else logging.DEBUG, "%s", brief.error(program))
    is_given = _give(ending.report, reporting)
    if ending.kind in ("budget", "system"):
        return common.EXIT_RUN_STOPPED
    if not (is_given or ending.status):
        return common.EXIT_FAILED
    if ending.status < 0:
        die_by(-ending.status)
    return ending.status if ending.status >= 0 else 128 - ending.status  # pid 1 cannot die so


def _give(report: Report | None, reporting: Reporting) -> bool:
    """False if it could not be saved."""
    if report and reporting.is_shown:
        from memguard._display.report import show_on_stderr

        with suppress(OSError):
            show_on_stderr(report)
    try:
        if report and reporting.path:
            report.save(reporting.path)
    except OSError as error:
        _log.error("cannot write the report to %s: %s", reporting.path, error.strerror)
        return False
    return True


def _parse_sizes(texts: Sequence[str], command: Sequence[str]) -> dict[str, int | list[int]]:
    sizes: dict[str, int | list[int]] = {}
    for text in texts:
        if not (match := _SIZE.fullmatch(text)):
            raise click.UsageError(f"--downsize {text!r}: write batch=4096, or block=512,256,128")
        if not any(f"{{{match[1]}}}" in part for part in command):
            raise click.UsageError(f"--downsize {text!r}: put {{{match[1]}}} in the command")
        values = [int(value) for value in match[2].split(",")]
        sizes[match[1]] = values if len(values) > 1 else values[0]
    return sizes


def _downsized(
    command: Sequence[str],
    budget: str | None,
    retries: Retries,
    stand_in: StandIn,
    follows_all: bool,
) -> Ending:
    inputs = Inputs(stand_in.inheritance.descriptors)
    while True:
        with Outputs() as outputs:
            stand_in.on_resize = outputs.copy_window_size
            filled = fill(command, retries.sizes)
            ending = run_command(
                filled, budget, stand_in, streams=outputs.streams, follows_all=follows_all
            )
            stand_in.on_resize = None
        if ending.kind == "exit" and not ending.status:
            retries.finished(ending.peak_bytes, ending.seconds)
            return ending
        error = ending.error(command[0])
        if ending.kind == "exit" and (line := size_error_line(outputs.last_errors)):
            error = MemoryError(line)
        if not isinstance(error, MemoryError):
            return ending
        if spent := inputs.rewind():
            raise BudgetExceeded(
                f"{str(error).splitlines()[0]}\nIt is not run again, since it has read from "
                f"{spent}, a pipe that cannot give the same data twice. Save that to a file "
                "first, or put the pipe inside the command: sh -c '... | ...'",
                report=ending.report,
            )
        retries.failed(error, ending.peak_bytes, ending.seconds)
        if outputs.has_grown_stdout:
            _log.warning("what that attempt wrote to stdout stays in the file, before the next's.")
