"""`memguard run`."""

from __future__ import annotations

import functools
import gc
import logging
import os
import shlex
import signal
from collections.abc import Callable, Sequence
from typing import Any

import click

from memguard._cli import common
from memguard._cli.reports import Reporting, report_option
from memguard._display import report_words
from memguard._errors import BudgetExceeded
from memguard._isolate.command import run_command
from memguard._isolate.proxy import CommandProxy, die_by
from memguard._process.grace import DEFAULT_S, checked_seconds
from memguard._process.supervise import Ending
from memguard._profile.report import Report
from memguard._spill.folder import Spill
from memguard._spill.library import why_missing

_log = logging.getLogger("memguard")


def _seconds(text: str) -> float:
    return checked_seconds(float(text))


sizes_option = click.option(
    "--downsize",
    "sizes",
    multiple=True,
    metavar="NAME=N[,N...]",
    help="Rerun with a smaller {NAME} until it fits. Give it again for another size.",
)

check_option = click.option(
    "--check/--no-check",
    default=True,
    help="Whether it is an error if a rerun adds to the files of a failed attempt.",
)

grace_option = click.option(
    "--grace",
    "grace_s",
    type=_seconds,
    default=DEFAULT_S,
    metavar="SECONDS",
    help=f"How long a stopped command may clean up, if it grows no more. Default: {DEFAULT_S:.0f}.",
)


def spill_options(command: Callable[..., int]) -> Callable[..., int]:
    """Gives the command one keyword, `spill`, as `guard` takes it."""

    @click.option("--spill", is_flag=True, help="Move memory to disk rather than stop.")
    @click.option("--spill-dir", metavar="FOLDER", help="Spill there. Default: a temp folder.")
    @functools.wraps(command)
    def with_spill(*, spill: bool, spill_dir: str | None, **others: Any) -> int:
        return command(spill=spill if spill_dir is None else spill_dir, **others)

    return with_spill


@click.command(
    context_settings={"allow_interspersed_args": False},
    epilog=common.examples(
        "memguard run --budget 12GB -- python prep.py",
        "memguard run --spill -- python prep.py",
        "memguard run --downsize batch=4096 -- python prep.py --batch {batch}",
    ),
)
@common.budget_option
@sizes_option
@check_option
@grace_option
@report_option
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@spill_options
def run(
    budget: str | None,
    sizes: Sequence[str],
    check: bool,
    report_path: str | None,
    spill: Spill,
    grace_s: float,
    command: Sequence[str],
) -> int:
    """Run a command, and stop it and its children at the budget.

    The status is the command's own, or 125 if it was stopped. No shell is involved.
    """
    return run_and_report(command, budget, sizes, check, spill, grace_s, Reporting(report_path))


def run_and_report(
    command: Sequence[str],
    budget: str | None,
    sizes: Sequence[str],
    check: bool,
    spill: Spill,
    grace_s: float,
    reporting: Reporting,
) -> int:
    program = command[0]
    gc.freeze()  # Collecting all that was imported would add 10 ms to the exit.
    try:
        ending = _run(command, budget, sizes, check, spill, grace_s, reporting.is_wanted)
    except BudgetExceeded as error:
        _log.error("%s", error)
        reporting.give(error.report)
        return common.EXIT_RUN_STOPPED
    except OSError as error:
        if error.filename is None:
            raise
        is_script = program.endswith(".py") and os.path.isfile(program)
        fix = f"Write `python {shlex.quote(program)}`" if is_script else "Check its name and $PATH"
        _log.error("cannot run %s: %s. %s.", error.filename, error.strerror, fix)
        return 127 if isinstance(error, FileNotFoundError) else 126
    if ending.leftover_count:
        _log.warning(
            "ended %d process(es) that %s left running, since no budget would hold them. "
            "To keep them, have it wait for them.",
            *(ending.leftover_count, program),
        )
    saved = ending.report
    if saved and saved.stopped and spill is False:
        ending = ending._replace(report=_with_command(saved, command, budget, sizes))
    if ending.kind != "exit":
        is_error = ending.is_out_of_memory or -ending.status == getattr(signal, "SIGBUS", 0)
        brief = ending._replace(report=None) if reporting.is_shown else ending
        _log.log(logging.ERROR if is_error else logging.DEBUG, "%s", brief.error(program))
    elif ending.report and not reporting.is_shown:
        for line in report_words.spilling(ending.report):
            _log.warning("%s", line)
    is_given = reporting.give(saved, shown=ending.report)
    if ending.kind in ("budget", "system"):
        return common.EXIT_RUN_STOPPED
    if not (is_given or ending.status):
        return common.EXIT_FAILED
    if ending.status < 0:
        die_by(-ending.status)
    return ending.status if ending.status >= 0 else 128 - ending.status  # pid 1 cannot die so


def _with_command(
    report: Report, command: Sequence[str], budget: str | None, sizes: Sequence[str]
) -> Report:
    """Only to be shown. A saved report may be passed around, and a command may hold a token."""
    words = ["memguard", click.get_current_context().info_name or "run", "--spill"]
    words += (option := ["--budget", budget] if budget else [])
    words += [word for size in sizes for word in ("--downsize", size)]
    text = shlex.join([*words, "--", *command])
    is_shown = text.isprintable() and not why_missing()
    advice = [
        f"{line} {shlex.join(option)}" if option and line.startswith("  memguard ") else line
        for line in report.advice
    ]
    return report._replace(advice=[*advice, *[f"  {text}"] * is_shown])


def _run(
    command: Sequence[str],
    budget: str | None,
    sizes: Sequence[str],
    check: bool,
    spill: Spill,
    grace_s: float,
    wants_report: bool,
) -> Ending:
    if not sizes:
        return run_command(
            command,
            budget,
            CommandProxy(),
            is_only_run=True,
            wants_report=wants_report,
            spill=spill,
            grace_s=grace_s,
        )
    from memguard._cli.reruns import run_downsized  # it loads the guard, which takes 40 ms

    return run_downsized(
        command, budget, sizes, check=check, wants_report=wants_report, spill=spill, grace_s=grace_s
    )
