"""What the commands share: exit statuses, option types and JSON output."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click

from memguard._sizes import parse_budget

EXIT_DONE = 0  # also "fits"
EXIT_FAILED = 1
EXIT_MISUSE = 2
EXIT_EXCEEDS = 3  # also "stopped", except for `run`
EXIT_UNSURE = 4  # "tight" or "unknown"
EXIT_RUN_STOPPED = 125
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141

_BUDGET_HELP = (
    "The most memory to use, such as 12GB, 80% or colab. "
    "Default: $MEMGUARD_BUDGET, or else the free memory."
)


class _Budget(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """Checks a budget and passes it on as text, since it is resolved to bytes later."""

    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            parse_budget(value)
        except (TypeError, ValueError) as error:
            self.fail(str(error), param, ctx)
        return value


budget_option = click.option("--budget", type=_Budget(), help=_BUDGET_HELP)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")

INPUT_OPTION_NAMES = ("encoding", "sep", "skip_rows", "header", "records")
_INPUT_OPTIONS = (
    click.option("--encoding", help="The text's encoding, such as cp1252. UTF-8 needs none."),
    click.option("--sep", help="A table's separator, such as ';' or tab."),
    click.option("--skip-rows", type=click.IntRange(0), help="Lines to skip above a header."),
    click.option(
        "--header",
        metavar="true|NAMES",
        help="'true' if a table's first row is its header. Or give column names, such as id,text, "
        "for a table without one.",
    ),
    click.option("--no-header", is_flag=True, help="A table has no header: number its columns."),
    click.option(
        "--records",
        type=click.Choice(["lines", "rows", "files"]),
        help="What counts as one record. Default: depends on the format.",
    ),
)


def with_options(command: Callable[..., Any], options: Sequence[Any]) -> Callable[..., Any]:
    """As if the click decorators in `options` were written above the command."""
    for option in reversed(options):
        command = option(command)
    return command


def input_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Gives the command a keyword for each of `INPUT_OPTION_NAMES`, as Python's functions take."""

    @functools.wraps(command)
    def with_header(*, header: str | None, no_header: bool, **others: Any) -> Any:
        if no_header and header is not None:
            raise click.UsageError("give --header or --no-header, not both")
        text = "false" if no_header else header
        words = {"true": True, "false": False}
        return command(header=text and words.get(text.lower(), text.split(",")), **others)

    return with_options(with_header, _INPUT_OPTIONS)


def input_arguments(given: Mapping[str, Any]) -> list[str]:
    """The input options among a command's keywords, as they are typed for another command."""
    words = []
    for name in INPUT_OPTION_NAMES:
        if (value := given[name]) is not None:
            text = str(value).lower() if isinstance(value, bool) else value
            words += [
                f"--{name.replace('_', '-')}",
                ",".join(text) if type(text) is list else str(text),
            ]
    return words


def examples(*commands: str) -> str:
    """A command's `epilog`: example lines, which click will not wrap."""
    title = "Examples:" if len(commands) > 1 else "Example:"
    return "\n".join(["\b", title, *(f"  {command}" for command in commands)])


def print_json(fields: Mapping[str, Any], *, schema: int = 1) -> None:
    """Print one JSON object. `schema` rises only when a field is removed or changes meaning."""
    import json

    click.echo(json.dumps({"schema": schema, **fields}, indent=2, default=str, allow_nan=False))
