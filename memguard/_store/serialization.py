"""Serializes jobs, records and errors for workers that share no memory with the caller."""

from __future__ import annotations

import io
import pickle
from collections.abc import Iterator
from typing import Any

from memguard._corpus.readers.base import Chunk, RecordSource
from memguard._corpus.readers.lines import LinePieces
from memguard._corpus.records import Cursor, Records
from memguard._corpus.source import ignore_progress
from memguard._process import transfer
from memguard._process.transfer import Pickler
from memguard._sizes import MIB
from memguard._store.task import Outcome

_MAX_SENT_BYTES, _SENT_TOGETHER = 8 * MIB, 64

_Entry = list[Any] | Exception


def pickled(value: object) -> bytes:
    file = io.BytesIO()
    Pickler(file, protocol=5).dump(value)
    return file.getvalue()


class Sender:
    """Reads the records of a task for a worker that cannot read them itself."""

    def __init__(self, records: Records) -> None:
        self._cursor = Cursor(records)

    def records_for(self, start: int, stop: int) -> bytes:
        """Pickle these records for `received`, or fewer if they are large."""
        entries: list[_Entry] = []
        sizes: list[int] = []
        headroom_bytes = _MAX_SENT_BYTES
        for span in self._cursor.spans(start, stop):
            for at in range(span.start, span.stop, _SENT_TOGETHER):
                some = span.chunk.sizes[at : min(at + _SENT_TOGETHER, span.stop)]
                entries += _entries(span.chunk, at, at + len(some))
                sizes += some
                if (headroom_bytes := headroom_bytes - sum(some) - 64 * len(some)) < 0:
                    return pickled(SentRecords(start, entries, sizes))
        return pickled(SentRecords(start, entries, sizes))


def received(sent: bytes) -> Records:
    records = Records([pickle.loads(sent)])
    records.count(ignore_progress)
    return records


class SentRecords(RecordSource):
    """A range of records that keep their indexes in the input. Earlier ones cannot be read."""

    path = ""

    def __init__(self, start: int, entries: list[_Entry], sizes: list[int]) -> None:
        self._start, self.user_object, self._sizes = start, entries, sizes

    def count_records(self) -> int:
        return self._start + len(self.user_object)

    def start_for(self, index: int) -> int:
        return self._start

    def records(self, start: int) -> Iterator[Chunk]:
        yield Chunk(self._sizes, self._load)

    def _load(self, start: int, stop: int) -> list[Any]:
        records = []
        for entry in self.user_object[start:stop]:
            if isinstance(entry, Exception):
                raise entry
            records += entry
        return records


def _entries(chunk: Chunk, start: int, stop: int) -> list[_Entry]:
    """For each index: its record, no record (a blank line of JSONL), or the error it raised."""
    try:
        records = chunk.load(start, stop)
        records = ["".join(r) if isinstance(r, LinePieces) else r for r in records]
    except Exception as error:
        if stop - start == 1:
            return [error]
    else:
        if stop - start in (1, len(records)):
            return [[each] for each in records] or [[]]
    return [entry for at in range(start, stop) for entry in _entries(chunk, at, at + 1)]


def with_error_serialized(outcome: Outcome) -> tuple[Outcome, Any]:
    """Pickle drops an error's traceback, and the caller may lack its class."""
    if not (error := outcome.error):
        return outcome, None
    return outcome._replace(error=None), transfer.packed_error(error)


def with_error_deserialized(outcome: Outcome, packed_error: Any) -> Outcome:
    if packed_error is None:
        return outcome
    return outcome._replace(error=transfer.unpacked_error(packed_error))
