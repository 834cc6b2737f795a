"""`memguard limits`."""

from __future__ import annotations

import click

from memguard._cli import common
from memguard._display.terminal import rows, show
from memguard._guard.protections import protections
from memguard._host.budget import resolve_budget
from memguard._host.limits import detect_limit
from memguard._host.mappings import mapping_limits
from memguard._host.release import allocator
from memguard._host.tree import tree_usage_bytes
from memguard._sizes import format_bytes

_MAPPING_NOTE = "it limits virtual memory, so it applies only to forecasts"


@click.command(epilog=common.examples("memguard limits", "memguard limits --json"))
@common.json_option
def limits(as_json: bool) -> None:
    """Show the detected memory limit, and what a guard can stop here."""
    limit, layers = detect_limit(), protections()
    budget = resolve_budget(None, used_bytes=tree_usage_bytes(), limit=limit)
    others = [(each.limit_bytes, each.source, each.why_ignored) for each in limit.ignored]
    others += [(each.limit_bytes, each.source, _MAPPING_NOTE) for each in mapping_limits()]
    if as_json:
        common.print_json(
            {
                "limit": limit.limit_bytes,
                "source": limit.source,
                "available": limit.headroom_bytes,
                "budget": budget.bytes,
                "budget_source": budget.source,
                "unused_limits": [
                    {"limit": size_bytes, "source": source, "reason": reason}
                    for size_bytes, source, reason in others
                ],
                "allocator": allocator()[0],
                "protections": [layer._asdict() for layer in layers],
            }
        )
        return
    figures = rows(
        ("Limit", f"{format_bytes(limit.limit_bytes)} ({limit.source})"),
        ("Default budget", f"{format_bytes(budget.bytes)} ({budget.source})"),
        *(("Not used", f"{format_bytes(size)} ({source}): {why}") for size, source, why in others),
        ("Allocator", allocator()[0]),
    )
    table = rows(*((each.name, "on" if each.active else "off", each.detail) for each in layers))
    show(figures, "", table)
