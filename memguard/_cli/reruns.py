"""`--downsize`: runs a command again with smaller sizes until it fits."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

import click

from memguard._errors import BudgetExceeded, size_error_line
from memguard._isolate.command import fill, run_command
from memguard._isolate.proxy import CommandProxy
from memguard._isolate.reruns import HeldStdout, Inputs, Outputs
from memguard._process.supervise import Ending
from memguard._resize.in_place import InPlaceWrites
from memguard._resize.outputs import NativeShards
from memguard._resize.retry import Retries
from memguard._spill.folder import Spill

_QUOTED = re.compile(r"""(["'])([^"'\n\0]{1,4096})\1""")
_SIZE = re.compile(r"([\w-]+)=([1-9][0-9]*(?:,[1-9][0-9]*)*)", re.ASCII)


def run_downsized(
    command: Sequence[str],
    budget: str | None,
    sizes: Sequence[str],
    *,
    check: bool,
    wants_report: bool,
    spill: Spill,
    grace_s: float,
) -> Ending:
    retries, proxy = Retries(_parse_sizes(sizes, command)), CommandProxy()
    run = functools.partial(run_command, wants_report=wants_report, spill=spill, grace_s=grace_s)
    with closing(HeldStdout()) as held:
        texts = _texts_in(command) if check else set()
        return _until_it_fits(run, command, budget, retries, proxy, held, texts)


def _until_it_fits(
    run: Callable[..., Ending],
    command: Sequence[str],
    budget: str | None,
    retries: Retries,
    proxy: CommandProxy,
    held: HeldStdout,
    texts: set[str],
) -> Ending:
    """Files are checked if there are `texts` that may name them."""
    writes, shards = InPlaceWrites(), NativeShards()
    if texts:
        writes.start(texts)
    inputs = Inputs(proxy.inheritance.descriptors)
    while True:
        with Outputs(held) as outputs:
            proxy.on_resize = outputs.copy_window_size
            filled = fill(command, retries.sizes)
            ending = run(filled, budget, proxy, streams=outputs.streams)
            proxy.on_resize = None
        if ending.kind == "exit" and not ending.status:
            shards.check()
            writes.check()
            retries.finished(ending.peak_bytes, ending.seconds)
            return ending
        error = ending.error(command[0])
        if ending.kind == "exit" and (line := size_error_line(outputs.last_errors)):
            error = MemoryError(line)
        if not isinstance(error, MemoryError):
            return ending
        if pipe_name := inputs.rewind():
            raise BudgetExceeded(
                f"{str(error).splitlines()[0]}\nIt is not run again, because it has read from "
                f"{pipe_name}, and a pipe cannot be rewound. Save that input to a file first, or "
                "put the pipe inside the command: sh -c '... | ...'",
                report=ending.report,
            )
        if held.has_overflowed:
            raise BudgetExceeded(
                f"{str(error).splitlines()[0]}\nIt is not run again, because some of its stdout "
                "was already passed on and would be repeated. Make it write to a file instead",
                report=ending.report,
            )
        retries.failed(error, ending.peak_bytes, ending.seconds)
        held.discard()
        if texts:
            shards.note_failure(texts)
            writes.note_failure(texts)


def _texts_in(command: Sequence[str]) -> set[str]:
    """Its words, and the quoted strings in them and in its scripts."""
    scripts = (word for word in command if word.endswith((".py", ".sh")) and os.path.isfile(word))
    code = "\n".join([*command, *(Path(each).read_text(errors="replace") for each in scripts)])
    words = (part for word in command for part in re.split(r"[\s=<>]+", word))
    return {*command, *words, *(found[1] for found in _QUOTED.findall(code))} - {""}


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
