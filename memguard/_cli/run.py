"""`memguard run` and `memguard profile`, which differ only in showing the report."""

from __future__ import annotations

import gc
import logging
import os
import shlex
import signal
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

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


class _Job(NamedTuple):
    command: Sequence[str]
    budget: str | None
    sizes: Sequence[str]
    check: bool
    grace_s: float
    spill: Spill


def _seconds(text: str) -> float:
    try:
        return checked_seconds(float(text))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a number of seconds, such as 30") from None


_OPTIONS = (
    common.budget_option,
    click.option("--spill", is_flag=True, help="Move memory to disk instead of stopping."),
    click.option(
        "--spill-dir",
        metavar="FOLDER",
        help="Spill to this folder. Default: $MEMGUARD_SPILL_DIR, or else a temporary folder.",
    ),
    report_option,
    click.option(
        "--downsize",
        "sizes",
        multiple=True,
        metavar="NAME=N[,N...]",
        help="Rerun with a smaller value for {NAME} in the command until it fits. Repeatable.",
    ),
    click.option(
        "--check/--no-check",
        default=True,
        help="With --downsize: fail if a rerun adds to the files of a failed attempt.",
    ),
    click.option(
        "--grace",
        "grace_s",
        type=_seconds,
        default=DEFAULT_S,
        metavar="SECONDS",
        help=f"How long a stopped command may clean up. Default: {DEFAULT_S:.0f}.",
    ),
    click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED),
)


def _command(*examples: str) -> Callable[[Callable[..., int]], click.Command]:
    settings = {"allow_interspersed_args": False}
    make = click.command(context_settings=settings, epilog=common.examples(*examples))
    return lambda function: make(common.with_options(function, _OPTIONS))


@_command(
    "memguard run --budget 12GB -- python prep.py",
    "memguard run --spill -- python prep.py",
    "memguard run --downsize batch=4096 -- python prep.py --batch {batch}",
)
def run(report_path: str | None, **options: Any) -> int:
    """Run a command within a memory budget.

    At the budget the command and its children are stopped, or with --spill their memory is moved to
    disk. The exit status is the command's own, or 125 if it was stopped. No shell is involved.
    """
    return _run_and_report(Reporting(report_path), **options)


@_command(
    "memguard profile -- python prep.py", "memguard profile --report out.html -- python prep.py"
)
def profile(report_path: str | None, **options: Any) -> int:
    """Run a command, and show what used its memory.

    This is `run`, followed by a report on stderr. It names the lines and variables of a Python
    program, and gives the peak and timeline of any other command.
    """
    return _run_and_report(Reporting(report_path, is_shown=True), **options)


def _run_and_report(
    reporting: Reporting, spill: bool, spill_dir: str | None, **options: Any
) -> int:
    job = _Job(**options, spill=spill if spill_dir is None else spill_dir)
    program = job.command[0]
    gc.freeze()  # Collecting all that was imported would add 10 ms to the exit.
    try:
        ending = _run(job, reporting.is_wanted)
    except BudgetExceeded as error:
        _log.error("%s", error)
        reporting.deliver(error.report)
        return common.EXIT_RUN_STOPPED
    except OSError as error:
        if error.filename is None:
            raise
        _log.error("cannot run %s: %s. %s.", error.filename, error.strerror, _how_to_start(program))
        return 127 if isinstance(error, FileNotFoundError) else 126
    if ending.leftover_count:
        _log.warning(
            "ended %d process(es) that %s left running, since no budget would apply to them. "
            "To let them finish, make the command wait for them.",
            *(ending.leftover_count, program),
        )
    saved = ending.report
    if saved and saved.stopped and job.spill is False:
        ending = ending._replace(report=_with_spill_command(saved, job))
    if ending.kind != "exit":
        is_error = ending.is_out_of_memory or -ending.status == getattr(signal, "SIGBUS", 0)
        brief = ending._replace(report=None) if reporting.is_shown else ending
        _log.log(logging.ERROR if is_error else logging.DEBUG, "%s", brief.error(program))
    elif ending.report and not reporting.is_shown:
        for line in report_words.spilling(ending.report):
            _log.warning("%s", line)
    is_delivered = reporting.deliver(saved, shown=ending.report)
    if ending.kind in ("budget", "system"):
        return common.EXIT_RUN_STOPPED
    if not (is_delivered or ending.status):
        return common.EXIT_FAILED
    if ending.status < 0:
        die_by(-ending.status)
    return ending.status if ending.status >= 0 else 128 - ending.status  # pid 1 cannot die so


def _how_to_start(program: str) -> str:
    quoted = shlex.quote(program)
    if not os.path.isfile(program):
        is_whole_line = len(program.split()) > 1
        return (
            f"For a shell line, write `sh -c {quoted}`"
            if is_whole_line
            else "Check its name and $PATH"
        )
    if program.endswith(".py"):
        return f"Write `python {quoted}`"
    if not os.access(program, os.X_OK):
        return f"Make it executable: `chmod +x {quoted}`"
    return "Check its #! line" if os.path.dirname(program) else f"Write `./{quoted}`"


def _with_spill_command(report: Report, job: _Job) -> Report:
    """Only for showing: a saved report may be shared, and a command line may hold a token."""
    words = ["memguard", click.get_current_context().info_name or "run", "--spill"]
    words += (option := ["--budget", job.budget] if job.budget else [])
    words += [word for size in job.sizes for word in ("--downsize", size)]
    text = shlex.join([*words, "--", *job.command])
    is_shown = text.isprintable() and not why_missing()
    advice = [
        f"{line} {shlex.join(option)}" if option and line.startswith("  memguard ") else line
        for line in report.advice
    ]
    return report._replace(advice=[*advice, *[f"  {text}"] * is_shown])


def _run(job: _Job, wants_report: bool) -> Ending:
    options: Any = {"wants_report": wants_report, "spill": job.spill, "grace_s": job.grace_s}
    if not job.sizes:
        return run_command(job.command, job.budget, CommandProxy(), is_only_run=True, **options)
    from memguard._cli.reruns import run_downsized  # it loads the guard, which takes 40 ms

    return run_downsized(job.command, job.budget, job.sizes, check=job.check, **options)
