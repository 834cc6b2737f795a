"""A forecast in words, for the terminal and the notebook alike."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from memguard._locations import cell_name
from memguard._sizes import format_bytes, limit_words

if TYPE_CHECKING:
    from memguard._display.results import Forecast

CODE_INDENT = "  "
_GROWTH = {
    "flat": "levels off",
    "slowing": "grows more slowly than the input",
    "linear": "grows in line with the input",
    "faster": "grows faster than the input",
}


def amount(forecast: Forecast, size: float) -> str:
    return format_bytes(size) if forecast.unit == "bytes" else f"{size:,.0f} items"


def headline(forecast: Forecast) -> str:
    if forecast.peak is None or forecast.low is None or forecast.high is None:
        return f"unknown: {forecast.reason}"
    low, high = format_bytes(forecast.low), format_bytes(forecast.high)
    if forecast.reason:
        return f"{forecast.verdict}: at least {low}, budget {format_bytes(forecast.budget)}"
    peak = f"{'measured ' * forecast.measured}peak {format_bytes(forecast.peak)}"
    return f"{forecast.verdict}: {peak} ({low} to {high}), budget {format_bytes(forecast.budget)}"


def details(forecast: Forecast) -> list[tuple[str, str]]:
    """Labelled lines. A label that would repeat the one before is empty."""
    rows = [("Reason", forecast.reason)] if forecast.reason and forecast.peak else []
    if forecast.measured:
        seconds = forecast.trials[-1].seconds
        rows.append(("Memory", f"measured in one run on the whole input, of {seconds:.1f} s"))
    if forecast.growth and forecast.baseline is not None:
        largest = max(trial.size for trial in forecast.trials)
        text = (
            f"{_GROWTH[forecast.growth]}, from {format_bytes(forecast.baseline)} "
            f"({len(forecast.trials)} trials on up to {_share(largest / forecast.size)})"
        )
        rows.append(("Memory", text))
    if (miss := forecast.backtest_miss) is not None:
        verb, by = "overestimated" if miss > 0 else "underestimated", f"by {abs(miss):.0%}"
        if abs(miss) < 0.01:
            verb, by = "predicted", "to within 1%"
        rows.append(("Backtest", f"The smaller trials {verb} the largest one's growth {by}."))
    for line in forecast.lines:
        is_recipe = line.file.endswith("recipe_builds.py")
        name = cell_name(line.file) or os.path.basename(line.file)
        place = "" if is_recipe else f"{name}:{line.number}: "
        size = format_bytes(line.bytes)
        rows.append(("Where", place + (f"{line.growth}, {size} in all" if line.growth else size)))
        rows += [("Where", f"{CODE_INDENT}{line.text}")] * bool(line.text)
    has_upper_bound = bool(forecast.suggested_limit)
    if forecast.spill_disk:
        bound = "needs up to" if has_upper_bound else "may need more than"
        rows.append(("Spilling", f"{bound} {format_bytes(forecast.spill_disk)} of free disk."))
    if forecast.curve and has_upper_bound and forecast.verdict != "fits":
        rows.append(("What fits", _what_fits(forecast)))
    rows += [("What fits", advice.message) for advice in forecast.settings]
    if forecast.suggested_limit:
        rows.append(("Ask for", limit_words(forecast.suggested_limit)))
    codes = {finding.code for finding in forecast.findings}
    repeated = "outlier_line" if "outlier_sets_padding" in codes else None
    rows += [("Findings", each.message) for each in forecast.findings if each.code != repeated]
    if forecast.tokenize_command:
        text = "This gives the same ids in little memory, but no row for a blank line:"
        rows += [("Tokenize", text), ("Tokenize", forecast.tokenize_command)]
    if forecast.flame_graph:
        rows.append(("Graph", forecast.flame_graph))
    labels = ["", *(label for label, _ in rows)]
    return [("" if label == labels[at] else label, text) for at, (label, text) in enumerate(rows)]


def _what_fits(forecast: Forecast) -> str:
    share = forecast.fitting_share
    if not share:
        return "No share of the input: the fixed cost alone is over the budget."
    return f"{_share(share)} of the input ({amount(forecast, share * forecast.size)})."


def _share(share: float) -> str:
    return f"{int(share * 100)}%" if share >= 0.1 else f"{share * 100:.2g}%"
