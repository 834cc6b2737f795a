"""Turns a budget as written into bytes, given the memory usage and the limits of the moment."""

import os
from typing import NamedTuple

from memguard._errors import InputError
from memguard._host.limits import Limit, detect_limit
from memguard._sizes import MIB, BudgetSpec, format_bytes, parse_budget

_VARIABLE = "MEMGUARD_BUDGET"
_MARGIN_BYTES = 6 * MIB  # about what fills up in a millisecond


class Budget(NamedTuple):
    bytes: int
    source: str  # reads well after "the budget of 2 GiB (...)"
    is_detected: bool = False  # set by what can be had here, not by the user
    is_share: bool = False

    @property
    def rests_on_limit(self) -> bool:
        """True if a stop at this budget should say how to overrule the detected limit."""
        return self.is_detected or self.is_share


def resolve_budget(
    value: object, *, used_bytes: int, capped: bool = True, limit: Limit | None = None
) -> Budget:
    """`None` means $MEMGUARD_BUDGET, else what can be had now; `capped` never exceeds that."""
    if isinstance(value, Budget):
        return value
    spec, origin = (parse_budget(value), "") if value is not None else _from_environment()
    limit = limit or detect_limit(used_bytes=used_bytes)
    possible_bytes = used_bytes + limit.headroom_bytes
    possible = f"what is free under {limit.headroom_source}"
    if spec is None:
        return Budget(possible_bytes, possible, is_detected=True)
    budget_bytes, source = int(spec.amount), f"set as {spec.text}"
    if spec.kind == "preset":
        source = f"the {spec.text} preset"
    elif spec.kind == "share":
        budget_bytes = int(spec.amount * limit.limit_bytes)
        source = f"{spec.text} of {limit.source}"
    elif spec.kind == "above_usage":
        budget_bytes += used_bytes
        source = f"{spec.text} above {format_bytes(used_bytes)} in use"
    if capped and budget_bytes > possible_bytes:
        return Budget(possible_bytes, f"{source}{origin}, capped at {possible}", is_detected=True)
    return Budget(budget_bytes, source + origin, is_share=spec.kind == "share")


def margin_bytes(budget_bytes: int, used_bytes: int) -> int:
    """How early to stop, so that the peak stays below the budget."""
    return max(0, min(_MARGIN_BYTES, (budget_bytes - used_bytes) // 4))


def _from_environment() -> tuple[BudgetSpec | None, str]:
    text = os.environ.get(_VARIABLE, "").strip()
    try:
        return parse_budget(text) if text else None, f", from ${_VARIABLE}"
    except ValueError as error:
        raise InputError(f"${_VARIABLE}: {error}") from None
