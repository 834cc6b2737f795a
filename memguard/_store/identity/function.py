"""The identity of a function, apart from what it changes in itself as it runs."""

from __future__ import annotations

from typing import Any

from memguard._errors import InputError
from memguard._store.identity.digest import Identity, identity_of

# A run may fill a cache or a counter. For a notebook's next run it is still the same function.
_before_by_after: dict[str, Identity] = {}


def function_identity(function: Any) -> Identity:
    found = identity_of(function)
    return _before_by_after.get(found.digest, found)


def note_effects(function: Any, before: Identity) -> list[str]:
    """Call it once the function has run in this process. Returns the variables that it changed."""
    try:
        after = identity_of(function)
    except (InputError, MemoryError):  # it must not hide how the run itself ended
        return []
    _before_by_after[after.digest] = before
    return [
        name for name, digest in before.variables.items() if after.variables.get(name) != digest
    ]
