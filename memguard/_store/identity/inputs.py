"""Hashes an input by content, so that a file which is downloaded again is the same input."""

from __future__ import annotations

from typing import Any

from memguard._corpus.records import Records
from memguard._corpus.source import OnProgress, regular_size
from memguard._sizes import MIB
from memguard._store.identity.digest import Identity, identity_of, new_hash
from memguard._store.identity.format_2 import changed_interpretations


def input_identity(records: Records, on_progress: OnProgress) -> Identity:
    """A file's name counts only if the function can see it."""
    digest = new_hash()
    files_digest(records, digest, on_progress)
    for source in records.sources:
        digest.update(repr((source.format, source.exposed_names())).encode())
    held = [source.user_object for source in records.sources if source.user_object is not None]
    return identity_of((digest.hexdigest(), held))


def files_digest(records: Records, digest: Any, on_progress: OnProgress) -> str:
    """Hash the files' bytes and how they are parsed. `digest` is a new hash object."""
    sources = [source for source in records.sources if source.user_object is None]
    total_bytes = sum(regular_size(path) for source in sources for path in source.paths)
    # Count first: that refuses an ambiguous input before an old, possibly wrong build of it is
    # opened.
    records.count(lambda done, total: on_progress(total_bytes * done / total, total_bytes))
    done_bytes = 0
    for source in sources:
        with source.reading():
            for path in source.paths:
                digest.update(b"%d\n" % regular_size(path))
                with open(path, "rb") as file:
                    while data := file.read(MIB):
                        digest.update(data)
                        on_progress(done_bytes := done_bytes + len(data), total_bytes)
    for reading in changed_interpretations(sources):
        digest.update(reading.encode())
    return str(digest.hexdigest())
