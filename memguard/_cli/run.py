"""`memguard run`."""

from __future__ import annotations

import logging
import re
import signal
from collections.abc import Sequence

import click

from memguard._cli import common
from memguard._errors import BudgetExceeded, size_error_line
from memguard._isolate.command import fill, run_command
from memguard._isolate.reruns import Inputs, Outputs
from memguard._isolate.stand_in import StandIn, die_by
from memguard._process.supervise import Ending
from memguard._resize.retry import Retries

_log = logging.getLogger("memguard")

_SIZE = re.compile(r"([\w-]+)=([1-9][0-9]*(?:,[1-9][0-9]*)*)", re.ASCII)


@click.command(
    context_settings={"allow_interspersed_args": False},
    epilog=common.examples(
        "memguard run --budget 12GB -- python prep.py",
        "memguard run --downsize batch=4096 -- python prep.py --batch {batch}",
    ),
)
@common.budget_option
@click.option(
    "--downsize",
    "sizes",
    multiple=True,
    metavar="NAME=N[,N...]",
    help="Rerun with a smaller {NAME} until it fits. Give it again for another size.",
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(budget: str | None, sizes: Sequence[str], command: Sequence[str]) -> int:
    """Run a command, and stop it and its children at the budget.

    The status is the command's own, or 125 if it was stopped. No shell is involved.
    """
    retries = Retries(_parse_sizes(sizes, command)) if sizes else None
    program, stand_in = command[0], StandIn()
    try:
        if retries:
            ending = _downsized(command, budget, retries, stand_in)
        else:
            ending = run_command(command, budget, stand_in, is_only_run=True)
    except BudgetExceeded as error:
        _log.error("%s", error)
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
    if ending.kind in ("budget", "system"):
        _log.error("%s", ending.error(program))
        return common.EXIT_RUN_STOPPED
    if ending.kind != "exit":
        is_of_memory = ending.kind == "oom_kill" or -ending.status == getattr(signal, "SIGBUS", 0)
        _log.log(logging.ERROR if is_of_memory else logging.DEBUG, "%s", ending.error(program))
    if ending.status < 0:
        die_by(-ending.status)
    return ending.status if ending.status >= 0 else 128 - ending.status  # pid 1 cannot die so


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
    command: Sequence[str], budget: str | None, retries: Retries, stand_in: StandIn
) -> Ending:
    inputs = Inputs(stand_in.inheritance.descriptors)
    while True:
        with Outputs() as outputs:
            stand_in.on_resize = outputs.copy_window_size
            filled = fill(command, retries.sizes)
            ending = run_command(filled, budget, stand_in, streams=outputs.streams)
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
                "first, or put the pipe inside the command: sh -c '... | ...'"
            )
        retries.failed(error, ending.peak_bytes, ending.seconds)
        if outputs.has_grown_stdout:
            _log.warning("what that attempt wrote to stdout stays in the file, before the next's.")
