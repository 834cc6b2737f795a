"""Finds out what a function's rows depend on, by replaying a few records of a part.

Only records that are done are replayed. A function may note each record in a file or a database
and skip those that it has seen, and a check that came first would lose their rows.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from typing import NamedTuple

from memguard._sizes import MIB
from memguard._store.part import Part
from memguard._store.replay import Replay, Request, Way, differing

# The lengths of a build's first parts. Each is checked only if those before it had no rows.
CHECKED_RECORDS = (12, 120, 1000)
_REPEATED_RECORDS = 4
_MOST_ROW_BYTES = 4 * MIB
_CLOCK_TICK_S = 1.0  # so that a clock of whole seconds shows as chance
# Batches lie between singles, so that a clock which ticks meanwhile shows as chance.
_WAYS_TO_TELL: tuple[Way, ...] = ("singles", "batches", "singles", "batches", "singles")
_Play = Callable[[Request], Replay | None]


class Verdict(NamedTuple):
    """The first three name columns. One that differs between like calls is in none of them."""

    by_batch: frozenset[str] = frozenset()  # they depend on the other records of the batch
    by_state: frozenset[str] = frozenset()  # on earlier calls
    changed: frozenset[str] = frozenset()  # they are not as in the part
    draws: str = "never"
    is_conclusive: bool = False  # whether the part's rows could all be compared
    # How many records `check_end` may replay. None, if the rows differ already or by a draw.
    end_count: int = 0


def check(part: Part, play: _Play, total: int) -> Verdict:
    """`play` runs a new copy of the function each time, and gives None if it cannot.

    `total` counts the input's records.
    """
    count = CHECKED_RECORDS[-1 if part.start else 0]
    indexes = _done(part, range(part.start, part.stop), count)
    # Some are passed twice, to stand for records further on that share a key with them.
    is_all = len(indexes) + len(part.skipped) == total
    return _judged(
        Request("both", part, indexes, () if is_all else indexes[:_REPEATED_RECORDS]), play
    )


def check_end(part: Part, play: _Play, count: int) -> Verdict:
    """The last records show what the first cannot, such as a vocabulary that has grown."""
    indexes = _done(part, range(part.stop - 1, part.start - 1, -1), count)[::-1]
    found = play(request := Request("singles", part, indexes, (), is_at_end=True))
    is_changed = found and _changed(found)
    return _judged(request._replace(way="both"), play) if is_changed else Verdict()


def _done(part: Part, indexes: range, count: int) -> list[int]:
    """So many, or fewer if the part's rows are large."""
    count = min(count, max(_MOST_ROW_BYTES * len(indexes) // part.size_bytes, 2))
    skipped = {each.item_index for each in part.skipped}
    return [*itertools.islice((n for n in indexes if n not in skipped), count)]


def _changed(found: Replay) -> set[str]:
    return differing(found.summaries["singles"], found.summaries["saved"], is_ordered=False)


def _judged(request: Request, play: _Play) -> Verdict:
    first = play(request)
    if first is None:
        return Verdict()
    seen = dict(first.summaries)
    uneven = differing(seen["whole"], seen.get("batched", seen["whole"]))
    changed, is_random = _changed(first), first.draws != "never"
    if is_random and first.row_count:
        changed = set()  # a rare draw may be in the part, and in no replay
    request = first.request._replace(is_reseeded=first.draws == "always")
    seen, by_chance = {"singles": seen["singles"]}, set[str]()
    if is_suspect := bool(changed) and request.is_at_end:
        time.sleep(_CLOCK_TICK_S)
    for way in _WAYS_TO_TELL if uneven or is_suspect else _WAYS_TO_TELL[:1]:
        if not (uneven | changed) - by_chance:
            return Verdict(
                draws=first.draws,
                is_conclusive=not is_random and not by_chance,
                end_count=0 if is_random else len(request.indexes),
            )
        if not (later := play(request._replace(way=way))):
            return Verdict(draws=first.draws)
        for name, summary in later.summaries.items():
            by_chance |= differing(seen.setdefault(name, summary), summary)
    by_state = differing(seen["first"], seen["again"])
    if first.has_changed:
        by_state, changed = changed, set()
    return Verdict(
        frozenset(differing(seen["whole"], seen.get("batched", seen["whole"])) - by_chance),
        frozenset(by_state - by_chance),
        frozenset(changed - by_chance),
        first.draws,
    )
