"""`memguard profile`."""

from __future__ import annotations

from collections.abc import Sequence

import click

from memguard._cli import common
from memguard._cli.reports import Reporting, report_option
from memguard._cli.run import (
    check_option,
    grace_option,
    run_and_report,
    sizes_option,
    spill_options,
)
from memguard._spill.folder import Spill


@click.command(
    context_settings={"allow_interspersed_args": False},
    epilog=common.examples(
        "memguard profile -- python prep.py",
        "memguard profile --report out.html -- python prep.py",
    ),
)
@common.budget_option
@sizes_option
@check_option
@grace_option
@report_option
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@spill_options
def profile(
    budget: str | None,
    sizes: Sequence[str],
    check: bool,
    report_path: str | None,
    spill: Spill,
    grace_s: float,
    command: Sequence[str],
) -> int:
    """Run a command as `run` does, and then say on stderr what used the memory.

    A Python program gets its lines and variables, and any other command its peak and timeline.
    """
    return run_and_report(
        command, budget, sizes, check, spill, grace_s, Reporting(report_path, is_shown=True)
    )
