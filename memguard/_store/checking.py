"""Finds out what a function's rows depend on, by replaying a few records of a part.

Only finished records are replayed. A function may log each record in a file or a database and skip
those that it has seen, so checking a record first would lose its rows.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from typing import NamedTuple

from memguard._sizes import MIB
from memguard._store.part import Part
from memguard._store.replay import Mode, Replay, Request, differing

# The lengths of a build's first parts. Each is checked only if those before it had no rows.
CHECKED_RECORDS = (12, 120, 1000)
_REPEATED_RECORDS = 4
_MAX_ROW_BYTES = 4 * MIB
_CLOCK_TICK_S = 1.0  # so that a timestamp in whole seconds changes between replays
# Batches alternate with single records, so that a slowly changing clock is classified as random.
_CONFIRMING_MODES: tuple[Mode, ...] = ("singles", "batches", "singles", "batches", "singles")
_RunReplay = Callable[[Request], Replay | None]


class CheckResult(NamedTuple):
    """The first three fields name columns. A column that is random is in none of them."""

    batch_dependent: frozenset[str] = frozenset()  # on the other records of the batch
    state_dependent: frozenset[str] = frozenset()  # on earlier calls
    changed: frozenset[str] = frozenset()  # different from the saved rows
    rng_use: str = "never"
    is_conclusive: bool = False  # whether the part's rows could all be compared
    # How many records `check_end` may replay: 0 if the rows already differ or are random.
    end_count: int = 0


def check(part: Part, run_replay: _RunReplay, total: int) -> CheckResult:
    """Replay the start of a part. `total` is the number of records in the input.

    `run_replay` runs a new copy of the function each time, and returns None if it cannot.
    """
    count = CHECKED_RECORDS[-1 if part.start else 0]
    indexes = _done(part, range(part.start, part.stop), count)
    # Some records are passed twice, to simulate later records with the same key.
    is_all = len(indexes) + len(part.skipped) == total
    return _classify(
        Request("both", part, indexes, () if is_all else indexes[:_REPEATED_RECORDS]), run_replay
    )


def check_end(part: Part, run_replay: _RunReplay, count: int) -> CheckResult:
    """Replay the end of a part, which reveals state such as a vocabulary that has grown."""
    indexes = _done(part, range(part.stop - 1, part.start - 1, -1), count)[::-1]
    found = run_replay(request := Request("singles", part, indexes, (), is_at_end=True))
    is_changed = found and _changed(found)
    return _classify(request._replace(mode="both"), run_replay) if is_changed else CheckResult()


def _done(part: Part, indexes: range, count: int) -> list[int]:
    """The first `count` indexes that were not skipped, or fewer if the part's rows are large."""
    count = min(count, max(_MAX_ROW_BYTES * len(indexes) // part.size_bytes, 2))
    skipped = {each.item_index for each in part.skipped}
    return [*itertools.islice((n for n in indexes if n not in skipped), count)]


def _changed(found: Replay) -> set[str]:
    return differing(found.summaries["singles"], found.summaries["saved"], is_ordered=False)


def _classify(request: Request, run_replay: _RunReplay) -> CheckResult:
    first = run_replay(request)
    if first is None:
        return CheckResult()
    seen = dict(first.summaries)
    uneven = differing(seen["whole"], seen.get("batched", seen["whole"]))
    changed, is_random = _changed(first), first.rng_use != "never"
    if is_random and first.row_count:
        changed = set()  # a rare random event may have affected the part but no replay
    request = first.request._replace(is_reseeded=first.rng_use == "always")
    seen, random_columns = {"singles": seen["singles"]}, set[str]()
    if is_suspect := bool(changed) and request.is_at_end:
        time.sleep(_CLOCK_TICK_S)
    for mode in _CONFIRMING_MODES if uneven or is_suspect else _CONFIRMING_MODES[:1]:
        if not (uneven | changed) - random_columns:
            return CheckResult(
                rng_use=first.rng_use,
                is_conclusive=not is_random and not random_columns,
                end_count=0 if is_random else len(request.indexes),
            )
        if not (later := run_replay(request._replace(mode=mode))):
            return CheckResult(rng_use=first.rng_use)
        for name, summary in later.summaries.items():
            random_columns |= differing(seen.setdefault(name, summary), summary)
    state_dependent = differing(seen["first"], seen["again"])
    if first.has_changed:
        state_dependent, changed = changed, set()
    return CheckResult(
        frozenset(differing(seen["whole"], seen.get("batched", seen["whole"])) - random_columns),
        frozenset(state_dependent - random_columns),
        frozenset(changed - random_columns),
        first.rng_use,
    )
