"""Words a trip for the user."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence

from memguard._errors import BudgetExceeded
from memguard._guard.scope import Scope, Verdict
from memguard._guard.usage import others_bytes
from memguard._host.limits import OVERRULE_HINT
from memguard._profile.attribution import Line
from memguard._profile.frames import Place, is_cell
from memguard._sizes import MIB, format_bytes

_LARGE_REQUEST_BYTES = 2 * MIB  # a smaller one is just the last of many
_STILL_HELD_FROM_BYTES = 32 * MIB
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def headline(scope: Scope, verdict: Verdict) -> str:
    used = format_bytes(verdict.used_bytes)
    limit = f"the budget of {format_bytes(scope.terms.budget.bytes)} ({scope.terms.budget.source})"
    if verdict.reason == "system":
        limit = f"what is free under {verdict.system_source}, before reaching {limit}"
    if verdict.requested_bytes >= _LARGE_REQUEST_BYTES:
        requested = format_bytes(verdict.requested_bytes)
        return f"asked for {requested} more with {used} in use, which is over {limit}"
    if verdict.reason == "system":
        return f"{used} in use, and about to run out of {limit}"
    is_over = verdict.used_bytes > scope.terms.budget.bytes
    return f"{used} in use, {'over' if is_over else 'at'} {limit}"


def stop_error(
    scope: Scope,
    verdict: Verdict,
    *,
    place: Place | None = None,
    top_lines: Sequence[Line] = (),
    held_bytes: int = 0,
) -> BudgetExceeded:
    place = place or verdict.place or scope.owner.place
    lines = [headline(scope, verdict)]
    if place:
        lines.append(f"  at {describe(place)}")
    lines += [
        f"  {format_bytes(line.bytes)} from {describe(Place(line.file, line.number))}"
        for line in top_lines
    ]
    lines += _about_workers(scope)
    if held_bytes >= _STILL_HELD_FROM_BYTES:
        lines.append(f"{format_bytes(held_bytes)} is still held, by variables or by imports.")
    lines.append(
        "Try smaller batches (memguard.downsize, memguard.map_batches), "
        "or see what fits with memguard.estimate."
    )
    if verdict.requested_bytes >= _LARGE_REQUEST_BYTES:
        lines.append("If most of that request would never be touched, use guard(gate=False).")
    return _error("\n".join(lines), scope, verdict, place)


def _about_workers(scope: Scope) -> list[str]:
    usage = scope.usage
    if scope.stop and scope.stop.ended_workers_bytes:
        held = format_bytes(scope.stop.ended_workers_bytes)
        return [f"Worker processes held {held} and were ended, so their pool must be made anew."]
    added_bytes = others_bytes(usage.latest) - others_bytes(usage.at_entry)
    if added_bytes < _STILL_HELD_FROM_BYTES:
        return []
    return [f"Child processes that were left running have taken {format_bytes(added_bytes)}."]


def entry_error(scope: Scope, verdict: Verdict) -> BudgetExceeded:
    text = (
        f"already exceeded on entry: {headline(scope, verdict)}\n"
        "A budget covers the whole process. Free some memory, or give one such as '+500MB', "
        "which counts from the present use."
    )
    return _error(text, scope, verdict, scope.owner.place)


def describe(place: Place) -> str:
    text = place.text if len(place.text) <= 100 else place.text[:97] + "..."
    label = f"{_cell_name(place.file) or place.file}, line {place.number}"
    return _CONTROL_CHARACTERS.sub(" ", f"{label}: {text}" if text else label)


def _cell_name(file: str) -> str | None:
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    cells = getattr(getattr(get_ipython and get_ipython(), "compile", None), "_filename_map", {})
    if file in cells:
        return f"cell In[{cells[file]}]"
    return "cell" if is_cell(file) else None  # IPython 7 keeps no numbers


def _error(text: str, scope: Scope, verdict: Verdict, place: Place | None) -> BudgetExceeded:
    is_detected = verdict.reason == "system" or scope.terms.budget.rests_on_limit
    return BudgetExceeded(
        f"{text}\n{OVERRULE_HINT}" if is_detected else text,
        budget=scope.terms.budget.bytes,
        used=verdict.used_bytes,
        requested=verdict.requested_bytes,
        reason=verdict.reason,
        source=scope.terms.budget.source,
        location=str(place) if place else None,
    )
