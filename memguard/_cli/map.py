"""`memguard map`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from memguard._cli import building, common
from memguard._corpus.source import regular_size
from memguard._store.loading import load_function
from memguard._store.map import map_to_disk
from memguard._store.script import Script


def _check_script(reference: str, script: Script, budget: str | None) -> bool:
    from memguard._cli.dry_run import check_script  # it loads the forecast, which few scripts need

    return check_script(reference, script, budget)


@click.command(
    "map",
    epilog=common.examples(
        "memguard map prep.py:encode shards/ --out features",
        "memguard map prep.py:resize jpgs/ --out rgb --workers auto --on-error skip",
    ),
)
@click.argument("function")
@click.argument("inputs", nargs=-1, required=True)
@building.build_options
@click.option("--max-items", type=int, default=1000, help="Records per batch, at most.")
@click.option(
    "--pack", type=int, metavar="LENGTH", help="Concatenate the lists into rows of this length."
)
@click.option(
    "--check/--no-check",
    default=True,
    help="Rerun a few records, and fail if their rows depend on how they are batched.",
)
@click.option(
    "--fingerprint", help="A version name for the function, used instead of its hash on resuming."
)
def map_command(
    function: str, inputs: Sequence[str], scheduler: str | None, **options: Any
) -> None:
    """Map a function over files, into a dataset on disk.

    FUNCTION is file.py:name or module:name. It gets a list of records, and returns a list of dicts
    or a dict of columns. Run the command again to resume after an interruption.
    """
    paths = [*map(Path, inputs)]
    for path in paths:  # before the function's file loads a model
        if not path.is_dir():
            regular_size(str(path))
    loaded = load_function(function, None if scheduler else options["budget"], _check_script)
    with building.client_of(scheduler) as client:
        try:
            result = map_to_disk(loaded, paths, client=client, **options)
        except SystemExit as leaving:  # raised by the function; status 0 would mean "done"
            raise SystemExit(leaving.code or 1) from None
    building.print_result(result, options["out"], has_tokens=options["pack"] is not None)
