"""`memguard tokenize`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import click

from memguard._cli import common
from memguard._display.terminal import safe_text, stdout
from memguard._errors import import_extra
from memguard._store.tokenize import tokenize_file


@click.command(
    epilog=common.examples(
        "memguard tokenize news.txt --tokenizer FacebookAI/roberta-base \\",
        "    --block-size 128 --out news.tokens",
    )
)
@click.argument("files", nargs=-1, required=True)
@click.option("--tokenizer", required=True, help="A Hub name, a folder or a tokenizer.json.")
@click.option("--block-size", required=True, type=int, help="The most tokens in a row.")
@click.option("--out", required=True, metavar="FOLDER", help="Where the dataset goes.")
@common.budget_option
@click.option("--pack", is_flag=True, help="Join lines into full blocks, and truncate none.")
@click.option("--overwrite", is_flag=True, help="Replace another dataset in --out.")
@common.encoding_option
@click.option(
    "--errors",
    type=click.Choice(["strict", "replace", "ignore"]),
    default="strict",
    help="What to do with bytes that are not valid in the encoding.",
)
@click.option("--scheduler", metavar="ADDRESS", help="Build on this Dask cluster.")
def tokenize(files: Sequence[str], tokenizer: str, scheduler: str | None, **options: Any) -> None:
    """Tokenize text into a dataset on disk, in little memory.

    Run it again to resume after an interruption.
    """
    with ExitStack() as stack:
        if scheduler:
            distributed = import_extra("distributed", "--scheduler")
            options["client"] = stack.enter_context(distributed.Client(scheduler, timeout=10))
        dataset = tokenize_file(files, tokenizer, **options)
    text = (
        f"{len(dataset):,} rows, {dataset.tokens_dropped:,} tokens dropped.\n"
        f"Open it with datasets.load_from_disk({options['out']!r})"
    )
    stdout().print(safe_text(text, keep_lines=True), soft_wrap=True)
