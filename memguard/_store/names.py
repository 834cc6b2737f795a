"""Lists the names of columns or fields in a message."""

from __future__ import annotations

from collections.abc import Sequence

_MAX_LISTED = 12


def quoted_names(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:_MAX_LISTED])) + ", ..." * (len(names) > _MAX_LISTED)
