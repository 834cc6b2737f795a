"""What the user's source says about a line: what it calls, what it fills, and what is around it."""

from __future__ import annotations

from typing import NamedTuple


class Statement(NamedTuple):
    text: str = ""  # of a compound statement, only the head
    source: str = ""  # the whole file or cell
    calls: frozenset[str] = frozenset()
    assigned: str | None = None
    # As in `rows.append(x)`, `rows[key] = x` or `rows += x`. Or it sets an `x` that its loop adds.
    adds_to: str | None = None
    collects_over: str | None = None  # what its comprehension runs over
    mapped_by: str | None = None  # the `dataset.map(function)` that runs the function around it
    is_in_loop: bool = False
    is_about_a_batch: bool = False  # by its own names, or those of the loop or function around it
    added_to_in_source: frozenset[str] = frozenset()  # all that the source adds or writes to
