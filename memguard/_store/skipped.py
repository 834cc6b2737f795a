"""`memguard.Skipped`, in a module of its own so that importing it does not load pyarrow."""

from __future__ import annotations

from typing import NamedTuple


class Skipped(NamedTuple):
    """A record that was left out. `item_index` counts the input's records from 0."""

    item_index: int
    place: str
    reason: str


Skipped.__module__ = "memguard"
