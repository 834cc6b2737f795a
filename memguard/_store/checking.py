"""Finds out what a function's rows depend on, by replaying a few records of a part.

Only records that are done are replayed. A function may note each record in a file or a database
and skip those that it has seen, and a check that came first would lose their rows.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import NamedTuple

from memguard._sizes import MIB
from memguard._store.part import Part
from memguard._store.replay import Replay, Request, Way, differing

# The lengths of a build's first parts. Each is checked only if those before it had no rows.
CHECKED_RECORDS = (12, 120, 1000)
_REPEATED_RECORDS = 4
_MOST_ROW_BYTES = 4 * MIB
# Batches lie between singles, so that a clock which ticks meanwhile shows as chance.
_WAYS_TO_TELL: tuple[Way, ...] = ("singles", "batches", "singles", "batches", "singles")


class Verdict(NamedTuple):
    """The first three name columns. One that differs between like calls is in none of them."""

    by_batch: frozenset[str] = frozenset()  # they depend on the other records of the batch
    by_state: frozenset[str] = frozenset()  # on earlier calls
    changed: frozenset[str] = frozenset()  # they are not as in the part
    draws: str = "never"
    is_conclusive: bool = False  # whether the part's rows could all be compared


def check(part: Part, play: Callable[[Request], Replay | None], total: int) -> Verdict:
    """`play` runs a new copy of the function each time, and gives None if it cannot.

    `total` counts the input's records.
    """
    record_count = part.stop - part.start
    most_count = max(_MOST_ROW_BYTES * record_count // part.size_bytes, 2)
    count = min(most_count, CHECKED_RECORDS[-1 if part.start else 0])
    skipped = {each.item_index for each in part.skipped}
    indexes = [
        *itertools.islice((n for n in range(part.start, part.stop) if n not in skipped), count)
    ]
    # Some are passed twice, to stand for records further on that share a key with them.
    is_all = len(indexes) + len(skipped) == total
    first = play(Request("both", part, indexes, () if is_all else indexes[:_REPEATED_RECORDS]))
    if first is None:
        return Verdict()
    seen = dict(first.summaries)
    uneven = differing(seen["whole"], seen.get("batched", seen["whole"]))
    changed = differing(seen["singles"], seen["saved"], is_ordered=False)
    is_random = first.draws != "never"
    if is_random and first.row_count:
        changed = set()  # a rare draw may be in the part, and in no replay
    request = first.request._replace(is_reseeded=first.draws == "always")
    seen, by_chance = {"singles": seen["singles"]}, set[str]()
    for way in _WAYS_TO_TELL if uneven else _WAYS_TO_TELL[:1]:
        if not (uneven | changed) - by_chance:
            return Verdict(draws=first.draws, is_conclusive=not is_random and not by_chance)
        if not (later := play(request._replace(way=way))):
            return Verdict(draws=first.draws)
        for name, summary in later.summaries.items():
            by_chance |= differing(seen.setdefault(name, summary), summary)
    return Verdict(
        frozenset(differing(seen["whole"], seen.get("batched", seen["whole"])) - by_chance),
        frozenset(differing(seen["first"], seen["again"]) - by_chance),
        frozenset(changed - by_chance),
        first.draws,
    )
