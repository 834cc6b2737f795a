"""The identity of an input. It goes by content, so a file that is downloaded again is the same."""

from __future__ import annotations

from typing import Any

from memguard._corpus.records import Records
from memguard._corpus.source import OnProgress, regular_size
from memguard._sizes import MIB
from memguard._store.identity.digest import Identity, identity_of, new_hash


def input_identity(feed: Records, on_progress: OnProgress) -> Identity:
    """A file's name counts only where the function is told it."""
    digest = new_hash()
    files_digest(feed, digest, on_progress)
    for source in feed.sources:
        digest.update(repr((source.format, source.told_names())).encode())
    held = [source.held for source in feed.sources if source.held is not None]
    return identity_of((digest.hexdigest(), held))


def files_digest(feed: Records, digest: Any, on_progress: OnProgress) -> str:
    """`digest` is an empty hash with the interface of hashlib's."""
    sources = [source for source in feed.sources if source.held is None]
    total_bytes = sum(regular_size(path) for source in sources for path in source.paths)
    done_bytes = 0
    for source in sources:
        with source.reading():
            for path in source.paths:
                digest.update(b"%d\n" % regular_size(path))
                with open(path, "rb") as file:
                    while data := file.read(MIB):
                        digest.update(data)
                        on_progress(done_bytes := done_bytes + len(data), total_bytes)
    return str(digest.hexdigest())
