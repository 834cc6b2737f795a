"""The identity of a function, apart from what it changes in itself as it runs."""

from __future__ import annotations

import hashlib
import sys
from contextlib import suppress
from typing import Any, NamedTuple

from memguard._corpus.feed import Feed
from memguard._corpus.source import OnProgress
from memguard._errors import InputError
from memguard._store.identity.digest import Digest

_DEEPEST_CALLS = 5000  # a model's layers nest far beyond what Python's usual limit lets us follow


class Identity(NamedTuple):
    digest: str
    variables: dict[str, str]
    opaque: set[str]


# A run may fill a cache or a counter. For a notebook's next run it is still the same function.
_before_by_after: dict[str, Identity] = {}


def function_identity(function: Any) -> Identity:
    found = _identity(function)
    return _before_by_after.get(found.digest, found)


def note_effects(function: Any, before: Identity) -> None:
    """Call it once the function has run in this process."""
    with suppress(InputError, MemoryError):  # it must not hide how the run itself ended
        _before_by_after[_identity(function).digest] = before


def input_identity(feed: Feed, on_progress: OnProgress) -> Identity:
    """A file's name counts only where the function is told it."""
    digest = hashlib.sha256(feed.content_digest(on_progress).encode())
    for source in feed.sources:
        digest.update(repr((source.format, source.told_names())).encode())
    held = _identity([source.held for source in feed.sources if source.held is not None])
    digest.update(held.digest.encode())
    return Identity(digest.hexdigest(), {}, held.opaque)


def _identity(value: Any) -> Identity:
    digest, usual_limit = Digest(), sys.getrecursionlimit()
    sys.setrecursionlimit(max(usual_limit, _DEEPEST_CALLS))
    try:
        digest.add(value)
    except RecursionError:
        raise InputError(
            "the function or the input holds objects that nest too deeply to be compared between "
            "runs. For a function, pass fingerprint='some name' to stand for it"
        ) from None
    finally:
        sys.setrecursionlimit(usual_limit)
    return Identity(digest.hex(), digest.variables, digest.opaque)
