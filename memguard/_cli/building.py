"""What the commands that build a dataset on disk share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from memguard._cli import common
from memguard._display.terminal import printable, show
from memguard._errors import import_extra

_MOST_LISTED = 20


def _workers(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
    if text is None or text == "auto":
        return text
    if not text.isdecimal() or int(text) < 1:
        raise click.BadParameter(f"{text!r} is neither 'auto' nor a whole number from 1")
    return int(text)


_OPTIONS = (
    click.option("--out", required=True, metavar="FOLDER", help="The dataset's folder."),
    common.budget_option,
    click.option(
        "--workers", metavar="N|auto", callback=_workers, help="Build in this many processes."
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Build on this Dask cluster."),
    click.option(
        "--on-error",
        type=click.Choice(["raise", "skip"]),
        default="raise",
        help="What to do with a record that fails or does not fit. Default: raise.",
    ),
    click.option("--overwrite", is_flag=True, help="Replace the dataset in --out; do not resume."),
    common.input_options,
    click.option(
        "--errors",
        type=click.Choice(["strict", "replace", "ignore"]),
        default="strict",
        help="What to do with bytes that are not valid in the encoding. Default: strict.",
    ),
)


def build_options(command: Callable[..., None]) -> Callable[..., None]:
    return common.with_options(command, _OPTIONS)


@contextmanager
def client_of(scheduler: str | None) -> Iterator[Any]:
    if not scheduler:
        yield None
        return
    with import_extra("distributed", "--scheduler").Client(scheduler, timeout=10) as client:
        yield client


def print_result(result: Any, out: str, *, has_tokens: bool) -> None:
    lines = []
    for split, dataset in result.items() if isinstance(result, dict) else [("", result)]:
        dropped = f", {dataset.tokens_dropped:,} tokens dropped" * has_tokens
        skipped = f", {len(dataset.skipped):,} records skipped" * bool(dataset.skipped)
        lines.append(f"{split}{': ' * bool(split)}{len(dataset):,} rows{dropped}{skipped}.")
        lines += [f"  {each.place}: {each.reason}" for each in dataset.skipped[:_MOST_LISTED]]
        if len(dataset.skipped) > _MOST_LISTED:
            lines.append("  The rest are in the dataset's manifest.json.")
    if "::" in out:
        lines.append("To open it, rename the folder: datasets.load_from_disk reads '::' as a URL.")
    else:
        lines.append(f"Open it with datasets.load_from_disk({out!r})")
    show(printable("\n".join(lines), keep_lines=True))
