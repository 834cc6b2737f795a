"""What the commands share: exit statuses, option types and JSON output."""

from __future__ import annotations

from collections.abc import Mapping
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

BUDGET_HELP = (
    "Such as 12GB, 80% or colab. Default: $MEMGUARD_BUDGET, else what can be had here now."
)


class _Budget(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """Checks a budget and passes it on as text, since what it comes to is measured later."""

    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            parse_budget(value)
        except (TypeError, ValueError) as error:
            self.fail(str(error), param, ctx)
        return value


BUDGET = _Budget()

budget_option = click.option("--budget", type=BUDGET, help=BUDGET_HELP)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
encoding_option = click.option("--encoding", help="Of the input. Default: detected.")


def examples(*commands: str) -> str:
    """A command's `epilog`: example lines, which click will not wrap."""
    title = "Examples:" if len(commands) > 1 else "Example:"
    return "\n".join(["\b", title, *(f"  {command}" for command in commands)])


def print_json(fields: Mapping[str, Any], *, schema: int = 1) -> None:
    """Print one JSON object. `schema` rises only when a field is removed or changes meaning."""
    import json

    click.echo(json.dumps({"schema": schema, **fields}, indent=2, default=str, allow_nan=False))
