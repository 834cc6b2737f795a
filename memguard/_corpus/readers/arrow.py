"""Arrow's file and stream formats, and so Feather 2 and saved datasets, by rows."""

from __future__ import annotations

import bisect
import itertools
import mmap
import struct
from collections.abc import Iterator, Sequence
from typing import Any

from memguard._corpus.readers.arrow_rows import SLICE_ROWS, ArrowRows
from memguard._corpus.readers.base import SLAB_BYTES, SamplePath
from memguard._corpus.source import OnProgress, ignore_progress

_FILE_MAGIC = b"ARROW1\0\0"
_FRAME_MAGIC = {b"\x04\x22\x4d\x18": "lz4", b"\x28\xb5\x2f\xfd": "zstd"}


class ArrowReader(ArrowRows):
    format, title = "arrow", "Arrow file"

    def __init__(self, path: str) -> None:
        super().__init__(path)
        with self.reading():
            content = self._map()
            self._is_stream = content[: len(_FILE_MAGIC)] != _FILE_MAGIC
            self.set_schema(self._opened(self.arrow.BufferReader(content)).schema)
            self.compression = self._codec(content)

    def count_records(self) -> int:
        counts = (batch.num_rows for _, batch, _ in self._stored_batches(ignore_progress))
        self._starts = [0, *itertools.accumulate(counts)]
        return self._starts[-1]

    def start_for(self, index: int) -> int:
        if self._is_stream and self.compression:  # skipping a batch would still decompress it
            return 0
        return self._starts[bisect.bisect(self._starts, index) - 1]

    def batches(self, on_progress: OnProgress, start: int = 0) -> Iterator[tuple[int, Any]]:
        first = start and self._starts.index(start)
        for number, batch, content in self._stored_batches(on_progress, first):
            self._validate(batch)
            fitting = SLAB_BYTES * batch.num_rows // max(batch.get_total_buffer_size(), 1)
            rows = max(min(SLICE_ROWS, fitting), 1)
            for at in range(0, batch.num_rows, rows):
                yield number, batch.slice(at, rows)
                if hasattr(content, "madvise"):
                    content.madvise(mmap.MADV_DONTNEED)

    def _validate(self, batch: Any) -> None:
        """Damaged offsets would crash the process. Decimals and dates out of range are harmless."""
        types = self.arrow.types

        def as_bytes(kind: Any) -> Any:
            has_range = types.is_decimal(kind) or types.is_date(kind) or types.is_time(kind)
            return self.arrow.binary(kind.bit_width // 8) if has_range else kind

        batch.validate()
        for field, column in zip(batch.schema, batch.columns, strict=True):
            try:
                column.validate(full=True)
            except self.arrow.ArrowInvalid:
                column.view(self.with_leaves(field, as_bytes).type).validate(full=True)

    def _stored_batches(
        self, on_progress: OnProgress, first: int = 0
    ) -> Iterator[tuple[int, Any, mmap.mmap]]:
        content = self._map()
        source = self.arrow.BufferReader(content)
        file, end = self._opened(source), source.tell()
        count = 0 if self._is_stream else file.num_record_batches
        rest = itertools.islice(file, first, None) if self._is_stream else None
        for number, batch in enumerate(rest or map(file.get_batch, range(first, count)), first):
            end = source.tell()
            yield number, batch, content
            on_progress(*((end, len(content)) if self._is_stream else (number + 1, count)))
        # pyarrow takes a stream that was cut between two batches for a whole one.
        if self._is_stream and content[end : end + 9] not in (b"\xff" * 4 + bytes(4), bytes(4)):
            raise ValueError("it does not end with the mark of a closed stream")

    def write(self, indexes: Sequence[int], sample_path: SamplePath) -> None:
        ipc = self.arrow.ipc
        options = ipc.IpcWriteOptions(compression=self.compression, use_threads=False)
        start = ipc.new_stream if self._is_stream else ipc.new_file
        with start(sample_path(self.path), self.arrow_schema, options=options) as writer:
            self.write_batches(writer, indexes)

    def _map(self) -> mmap.mmap:
        with open(self.path, "rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def _opened(self, source: Any) -> Any:
        ipc = self.arrow.ipc
        options = ipc.IpcReadOptions(use_threads=False)
        return (ipc.open_stream if self._is_stream else ipc.open_file)(source, options=options)

    def _codec(self, content: mmap.mmap) -> str | None:
        """pyarrow does not report it. A compressed buffer is a length, then a codec's frame."""
        start = 0 if self._is_stream else content.find(b"\xff" * 4, 0, 72)
        if start < 0:
            return None
        for message in self.arrow.ipc.MessageReader.open_stream(
            self.arrow.py_buffer(content)[start:]
        ):
            if message.body is not None and message.body.size >= 12:
                _, magic = struct.unpack("<q4s", message.body[:12].to_pybytes())
                return _FRAME_MAGIC.get(magic)
        return None
