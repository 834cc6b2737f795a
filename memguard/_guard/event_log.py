"""The profiler's events from the time that one guard was open."""

from __future__ import annotations

import pickle
import time
from collections.abc import Sequence

from memguard._guard.core import core
from memguard._host.tree import TreeUsage
from memguard._profile import events
from memguard._profile.history import History

_REPLAYED_FROM_BYTES = 128 * 1024


class EventLog:
    """Events are parsed only when there are many, or for a report. Most guards need neither.

    One thread at a time adds to it, and any may read it. It is kept as bytes, since each small
    object would pin a megabyte of the block's freed memory in Python's allocator.
    """

    def __init__(self, at_entry: TreeUsage, threshold_bytes: int) -> None:
        self._start = (
            time.monotonic(),
            at_entry.root_bytes,
            at_entry.others_bytes,
            threshold_bytes,
        )
        self._spilled_before_bytes = core.spilled_bytes()  # which the events count too
        self._kept = (b"", bytearray())  # a pickled history, and the events since
        self.last_variables: Sequence[events.Variable] = ()  # at the block's end
        self.snapshot_count = 0

    def add(self, text: bytes) -> None:
        self._kept[1].extend(text)
        self.snapshot_count += text.count(b"\nv\t") + text.startswith(b"v\t")
        if len(self._kept[1]) >= _REPLAYED_FROM_BYTES:
            self.compact()

    def compact(self) -> History:
        history = self.history()
        self._kept = (pickle.dumps(history), bytearray())
        return history

    def histories(self) -> list[History]:
        return [self.compact()]

    def history(self) -> History:
        pickled, text = self._kept
        history: History = pickle.loads(pickled) if pickled else History(*self._start)
        for note in events.parse(bytes(text)):
            history.add(note._replace(used_bytes=note.used_bytes - self._spilled_before_bytes))
        return history
