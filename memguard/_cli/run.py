"""`memguard run`."""

from __future__ import annotations

import collections
import logging
import re
import sys
from collections.abc import Sequence

import click

from memguard._cli import common
from memguard._errors import BudgetExceeded
from memguard._isolate.command import fill, run_command
from memguard._process.supervise import Ending
from memguard._resize.retry import Retries

_log = logging.getLogger("memguard")

_SIZE = re.compile(r"([\w-]+)=([1-9][0-9]*(?:,[1-9][0-9]*)*)", re.ASCII)
# The last line of a traceback, in the words of each library.
_MEMORY_ERROR = re.compile(
    r"^\S*(MemoryError|BudgetExceeded|ResourceExhaustedError|ArrowCapacityError)\b.*"
    r"|^\S*(Error|Invalid): .*(DefaultCPUAllocator|out of memory|RESOURCE_EXHAUSTED"
    r"|\[Errno 12\]|offset overflow|There was an overflow with type).*",
    re.MULTILINE,
)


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
    try:
        if sizes:
            ending = _downsized(command, budget, Retries(_parse_sizes(sizes, command)))
        else:
            ending = run_command(command, budget)
    except BudgetExceeded as error:
        _log.error("%s", error)
        return common.EXIT_RUN_STOPPED
    except (FileNotFoundError, PermissionError) as error:
        _log.error("cannot run %s: %s. Check its name and $PATH.", command[0], error.strerror)
        return 127 if isinstance(error, FileNotFoundError) else 126
    if ending.kind != "exit":
        _log.error("%s", ending.error(command[0]))
    if ending.kind in ("budget", "system"):
        return common.EXIT_RUN_STOPPED
    return ending.status if ending.status >= 0 else 128 - ending.status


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


def _downsized(command: Sequence[str], budget: str | None, retries: Retries) -> Ending:
    tail: collections.deque[str] = collections.deque(maxlen=64)

    def show_and_keep(text: str) -> None:
        tail.append(text)
        print(text, end="", file=sys.stderr, flush=True)

    while True:
        tail.clear()
        ending = run_command(fill(command, retries.sizes), budget, show_and_keep)
        if ending.kind == "exit" and not ending.status:
            retries.finished(ending.peak_bytes, ending.seconds)
            return ending
        error = ending.error(command[0])
        last_traceback = "".join(tail).rpartition("Traceback (most recent call last):")[2]
        if ending.kind == "exit" and (match := _MEMORY_ERROR.search(last_traceback)):
            error = MemoryError(match[0])
        if not isinstance(error, MemoryError):
            return ending
        retries.failed(error, ending.peak_bytes, ending.seconds)
