"""`memguard tokenize`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import click

from memguard._cli import building, common
from memguard._store.tokenizing.tokenize import tokenize_file


@click.command(
    epilog=common.examples(
        "memguard tokenize news.txt --tokenizer FacebookAI/roberta-base \\",
        "    --block-size 128 --out news.tokens",
        "memguard tokenize chats.jsonl --field messages --tokenizer NAME \\",
        "    --block-size 2048 --out tokens",
    )
)
@click.argument("files", nargs=-1, required=True)
@click.option("--tokenizer", required=True, help="A Hub name, a folder or a tokenizer.json.")
@click.option("--block-size", required=True, type=int, help="Tokens per row, at most.")
@click.option("--field", help="The JSON key or column with the text or the chat messages.")
@click.option(
    "--chat-template",
    type=click.File(encoding="utf-8"),
    help="A Jinja chat template. Default: the tokenizer's own.",
)
@click.option("--pack", is_flag=True, help="Concatenate records into full rows; truncate none.")
@building.build_options
def tokenize(
    files: Sequence[str],
    tokenizer: str,
    chat_template: IO[str] | None,
    scheduler: str | None,
    **options: Any,
) -> None:
    """Tokenize text into a dataset on disk, in little memory.

    Run it again to resume after an interruption.
    """
    options["chat_template"] = chat_template.read() if chat_template else None
    with building.client_of(scheduler) as client:
        result = tokenize_file([*map(Path, files)], tokenizer, client=client, **options)
    building.print_result(result, options["out"], has_tokens=True)
