"""A part: the rows that a stretch of the input's records gave, in one Arrow file."""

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
from memguard._store.identity.files import Opened
from memguard._store.results import Rows, check_dense
from memguard._store.shape import Shape, cast
from memguard._store.skipped import Skipped

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# An open dataset holds a few KiB for each record batch, so small results are written together.
_BATCH_BYTES = 4 * MIB
_MOST_WAITING_RESULTS, _MOST_WIDENING = 1000, 8
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


@dataclass(frozen=True)
class Part:
    start: int
    stop: int
    name: str = ""  # of its file; a temporary one until the part is kept
    size_bytes: int = 0  # 0 if it has no rows, and so no file
    row_count: int = 0
    dropped_count: int = 0
    skipped: tuple[Skipped, ...] = ()
    shape: Shape = field(default_factory=Shape)
    opened: Opened = field(default_factory=dict)  # only until its receipt is written

    @property
    def file_name(self) -> str:
        return self.name if self.name.endswith(".tmp") else f"{self.name}.arrow"


class _Written(NamedTuple):
    """A record batch: its place in the file, and the shape that the rows had by then."""

    start: int
    end: int
    shape: Shape


class _State(NamedTuple):
    shape: Shape
    written: tuple[_Written, ...] = ()
    waiting: tuple[Any, ...] = ()
    waiting_bytes: int = 0
    row_count: int = 0
    dropped_count: int = 0


class PartWriter:
    """An Arrow stream whose types may widen, and whose latest rows can be taken back.

    To take rows back, put an earlier `state` back. That is safe wherever `add` was interrupted.
    """

    def __init__(self, folder: Path, shape: Shape) -> None:
        self._path = folder / f"{os.urandom(8).hex()}.tmp"
        self._file = self._path.open("w+b", buffering=0)
        self.state = _State(shape)
        self.failure: OSError | None = None  # so that it is not blamed on a record

    @property
    def size_bytes(self) -> int:
        return self._end + self.state.waiting_bytes

    @property
    def _end(self) -> int:
        return self.state.written[-1].end if self.state.written else 0

    def add(self, rows: Rows) -> None:
        values, shape = rows.values, self.state.shape
        if len(values):  # the types of no rows say nothing
            shape = shape.joined(Shape.of(values, rows.features))
            if shape.row_type != self.state.shape.row_type:
                check_dense(values, shape.row_type, rows.features)
        elif not shape.row_type.num_fields:
            row_type = pa.struct([(f.name, pa.null()) for f in values.type])
            shape = Shape(row_type, {}, dict(rows.features))
        self._wait(values, shape, rows.dropped_count)

    def _wait(self, values: Any, shape: Shape, dropped_count: int) -> None:
        state = self.state
        self.state = state._replace(
            shape=shape,
            waiting=(*state.waiting, values) if len(values) else state.waiting,
            waiting_bytes=state.waiting_bytes + values.nbytes,
            row_count=state.row_count + len(values),
            dropped_count=state.dropped_count + dropped_count,
        )
        state = self.state
        if state.waiting_bytes >= _BATCH_BYTES or len(state.waiting) >= _MOST_WAITING_RESULTS:
            self._flush()

    def add_stored(self, values: Any) -> None:
        """Rows from a part's file, which the writer's shape covers already."""
        self._wait(values, self.state.shape, 0)

    def finish(self, start: int, stop: int, *, is_empty_kept: bool = False) -> Part:
        """The file is then whole and on the disk, under its temporary name."""
        self._flush()
        state, shape = self.state, self.state.shape
        part = Part(start, stop, "", 0, state.row_count, state.dropped_count, (), shape)
        if not all(each.shape.is_stored_as(shape) for each in state.written):
            with PartWriter(self._path.parent, shape) as again:
                for each in state.written:
                    self._file.seek(each.start)
                    message = pa.py_buffer(self._file.read(each.end - each.start))
                    again.add_stored(_rows(pa.ipc.read_record_batch(message, each.shape.schema)))
                return replace(again.finish(start, stop), dropped_count=state.dropped_count)
        if not state.row_count and not is_empty_kept:
            return part
        end = self._write(self._end, b"" if state.written else shape.schema.serialize())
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
        if not state.waiting:
            return
        end, written = end or self._write(0, state.shape.schema.serialize()), state.written
        for rows in _evened(_cast_in_slices(state.waiting, state.shape.stored_type)):
            start, end = end, self._write(end, _batch(rows).serialize())
            written += (_Written(start, end, state.shape),)
        self.state = state._replace(written=written, waiting=(), waiting_bytes=0)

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
    """Each of about a record batch's size at most, also where bytes become 64-bit numbers."""
    for values in arrays:
        most_bytes = _BATCH_BYTES if values.type == kind else _BATCH_BYTES // _MOST_WIDENING
        step = math.ceil(len(values) * most_bytes / max(values.nbytes, 1))
        yield from (cast(values.slice(at, step), kind) for at in range(0, len(values), step))


def _evened(slices: Iterable[Any]) -> Iterator[Any]:
    """Small ones are joined, up to a record batch's size."""
    held, held_bytes = [], 0
    for values in slices:
        held.append(values)
        if (held_bytes := held_bytes + values.nbytes) >= _BATCH_BYTES:
            yield pa.concat_arrays(held) if len(held) > 1 else values
            held, held_bytes = [], 0
    if held:
        yield pa.concat_arrays(held) if len(held) > 1 else held[0]


def _start_writeback(descriptor: int, offset: int, size_bytes: int) -> None:
    """Linux takes this advice as a call to start writing, so the fsync finds little left to do."""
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
