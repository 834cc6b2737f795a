"""A part: the rows produced from a range of the input's records, in one Arrow file."""

from __future__ import annotations

import errno
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from memguard._sizes import MIB
from memguard._store.identity.files import OpenedFiles
from memguard._store.results import Rows, check_dense
from memguard._store.schema import RowSchema, cast
from memguard._store.skipped import Skipped

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# An open dataset holds a few KiB for each record batch, so small results are written together.
_BATCH_BYTES = 4 * MIB
_MAX_BUFFERED_RESULTS, _MAX_WIDENING = 1000, 8
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


@dataclass(frozen=True)
class Part:
    start: int
    stop: int
    name: str = ""  # of its file; temporary until the part is committed
    size_bytes: int = 0  # 0 if it has no rows, and so no file
    row_count: int = 0
    dropped_count: int = 0
    skipped: tuple[Skipped, ...] = ()
    row_schema: RowSchema = field(default_factory=RowSchema)
    opened: OpenedFiles = field(default_factory=dict)  # cleared once its manifest is written

    @property
    def file_name(self) -> str:
        return self.name if self.name.endswith(".tmp") else f"{self.name}.arrow"


class _Written(NamedTuple):
    """A record batch: its offsets in the file, and the schema that it was written with."""

    start: int
    end: int
    row_schema: RowSchema


class _State(NamedTuple):
    row_schema: RowSchema
    written: tuple[_Written, ...] = ()
    buffered: tuple[Any, ...] = ()
    buffered_bytes: int = 0
    row_count: int = 0
    dropped_count: int = 0


class PartWriter:
    """Writes an Arrow stream whose types may widen, and whose latest rows can be rolled back.

    To roll back, assign an earlier `state`. That is safe even if `add` was interrupted.
    """

    def __init__(self, folder: Path, row_schema: RowSchema) -> None:
        self._path = folder / f"{os.urandom(8).hex()}.tmp"
        self._file = self._path.open("w+b", buffering=0)
        self.state = _State(row_schema)
        self.failure: OSError | None = None  # so that it is not blamed on a record

    @property
    def size_bytes(self) -> int:
        return self._end + self.state.buffered_bytes

    @property
    def _end(self) -> int:
        return self.state.written[-1].end if self.state.written else 0

    def add(self, rows: Rows) -> None:
        values, row_schema = rows.values, self.state.row_schema
        if len(values):  # an empty result says nothing about types
            row_schema = row_schema.joined(RowSchema.of(values, rows.features))
            if row_schema.row_type != self.state.row_schema.row_type:
                check_dense(values, row_schema.row_type, rows.features)
        elif not row_schema.row_type.num_fields:
            row_type = pa.struct([(f.name, pa.null()) for f in values.type])
            row_schema = RowSchema(row_type, {}, dict(rows.features))
        self._buffer(values, row_schema, rows.dropped_count)

    def _buffer(self, values: Any, row_schema: RowSchema, dropped_count: int) -> None:
        state = self.state
        self.state = state._replace(
            row_schema=row_schema,
            buffered=(*state.buffered, values) if len(values) else state.buffered,
            buffered_bytes=state.buffered_bytes + values.nbytes,
            row_count=state.row_count + len(values),
            dropped_count=state.dropped_count + dropped_count,
        )
        state = self.state
        if state.buffered_bytes >= _BATCH_BYTES or len(state.buffered) >= _MAX_BUFFERED_RESULTS:
            self._flush()

    def add_stored(self, values: Any) -> None:
        """Add rows from a part's file. The writer's schema must already cover them."""
        self._buffer(values, self.state.row_schema, 0)

    def finish(self, start: int, stop: int, *, is_empty_kept: bool = False) -> Part:
        """Complete the file and sync it to disk, still under its temporary name."""
        self._flush()
        state, row_schema = self.state, self.state.row_schema
        part = Part(start, stop, "", 0, state.row_count, state.dropped_count, (), row_schema)
        if not all(each.row_schema.is_stored_as(row_schema) for each in state.written):
            with PartWriter(self._path.parent, row_schema) as again:
                for each in state.written:
                    self._file.seek(each.start)
                    message = pa.py_buffer(self._file.read(each.end - each.start))
                    again.add_stored(
                        _rows(pa.ipc.read_record_batch(message, each.row_schema.schema))
                    )
                return replace(again.finish(start, stop), dropped_count=state.dropped_count)
        if not state.row_count and not is_empty_kept:
            return part
        end = self._write(self._end, b"" if state.written else row_schema.schema.serialize())
        end = self._write(end, _END_OF_STREAM)
        self._file.truncate(end)
        os.fsync(self._file.fileno())
        self._file.close()
        return replace(part, name=self._path.name, size_bytes=end)

    def __enter__(self) -> PartWriter:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._file.closed:
            self._file.close()
            self._path.unlink(missing_ok=True)

    def _flush(self) -> None:
        state, end = self.state, self._end
        if not state.buffered:
            return
        end, written = end or self._write(0, state.row_schema.schema.serialize()), state.written
        for rows in _coalesced(_cast_in_slices(state.buffered, state.row_schema.stored_type)):
            start, end = end, self._write(end, _batch(rows).serialize())
            written += (_Written(start, end, state.row_schema),)
        self.state = state._replace(written=written, buffered=(), buffered_bytes=0)

    def _write(self, offset: int, data: Any) -> int:
        try:
            self._file.seek(offset)
            view = memoryview(data)
            while view:
                view = view[self._file.write(view) :]
            _start_writeback(self._file.fileno(), offset, len(data))
        except OSError as error:
            self.failure = error
            raise
        return offset + len(data)


def _cast_in_slices(arrays: Iterable[Any], kind: Any) -> Iterator[Any]:
    """Cast in slices of at most about one record batch, even if a type widens eightfold."""
    for values in arrays:
        max_bytes = _BATCH_BYTES if values.type == kind else _BATCH_BYTES // _MAX_WIDENING
        step = math.ceil(len(values) * max_bytes / max(values.nbytes, 1))
        yield from (cast(values.slice(at, step), kind) for at in range(0, len(values), step))


def _coalesced(slices: Iterable[Any]) -> Iterator[Any]:
    """Concatenate small slices, up to the size of a record batch."""
    pending, pending_bytes = [], 0
    for values in slices:
        pending.append(values)
        if (pending_bytes := pending_bytes + values.nbytes) >= _BATCH_BYTES:
            yield pa.concat_arrays(pending) if len(pending) > 1 else values
            pending, pending_bytes = [], 0
    if pending:
        yield pa.concat_arrays(pending) if len(pending) > 1 else pending[0]


def _start_writeback(descriptor: int, offset: int, size_bytes: int) -> None:
    """On Linux this advice starts writeback, which shortens the final fsync."""
    if size_bytes >= MIB and hasattr(os, "posix_fadvise"):
        with suppress(OSError):
            os.posix_fadvise(descriptor, offset, size_bytes, os.POSIX_FADV_DONTNEED)


def read_rows(path: Path) -> Iterator[Any]:
    """Each record batch of a part's file, as a struct array."""
    with pa.OSFile(str(path)) as file:
        yield from map(_rows, pa.ipc.open_stream(file))


def _batch(rows: Any) -> Any:
    if not rows.type.num_fields:
        return pa.RecordBatch.from_struct_array(rows)
    # Given a slice from the start, pyarrow 18's `from_struct_array` keeps the whole columns.
    return pa.RecordBatch.from_arrays(rows.flatten(), schema=pa.schema(list(rows.type)))


def _rows(batch: Any) -> Any:
    if not batch.num_columns:
        return pa.array([{}] * batch.num_rows, pa.struct([]))
    return pa.StructArray.from_arrays(batch.columns, fields=list(batch.schema))
