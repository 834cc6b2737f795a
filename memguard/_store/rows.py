"""Turns one part of the text into one Arrow file of token rows, and packs such files."""

from __future__ import annotations

import itertools
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

from memguard._errors import InputError, import_extra
from memguard._sizes import KIB
from memguard._store.encoder import Encoder
from memguard._store.text import Segment

_LONG_LINE_CHARS = 64 * KIB
_FLUSH_TOKENS = 1 << 20  # keeps each batch's 32-bit offsets far from their end
_MOST_ROW_TOKENS = (1 << 31) - 1 - _FLUSH_TOKENS


@dataclass
class Counts:
    rows: int = 0
    tokens: int = 0
    tokens_dropped: int = 0


class RowWriter:
    """An Arrow stream of one column, input_ids."""

    def __init__(self, file: IO[bytes]) -> None:
        self._arrow = arrow = import_extra("pyarrow", "tokenize_file")
        self._schema = arrow.schema([("input_ids", arrow.list_(arrow.int32()))])
        self._stream = arrow.ipc.new_stream(file, self._schema)
        self.ids, self._offsets = array("i"), array("i", [0])
        self.counts = Counts()

    def end_row(self) -> None:
        """Make a row of what was added to `ids` since the last."""
        if len(self.ids) > _MOST_ROW_TOKENS:
            raise InputError("a row would hold over 2**31 tokens: lower block_size")
        self._offsets.append(len(self.ids))
        if len(self.ids) >= _FLUSH_TOKENS:
            self._flush()

    def close(self) -> Counts:
        self._flush()
        self._stream.close()
        return self.counts

    def _flush(self) -> None:
        arrow, row_count = self._arrow, len(self._offsets) - 1
        if row_count:
            offsets, ids = (
                arrow.Array.from_buffers(arrow.int32(), len(each), [None, arrow.py_buffer(each)])
                for each in (self._offsets, self.ids)
            )
            rows = arrow.ListArray.from_arrays(offsets, ids)
            self._stream.write_batch(arrow.record_batch([rows], schema=self._schema))
        self.counts.rows += row_count
        self.counts.tokens += len(self.ids)
        self.ids, self._offsets = array("i"), array("i", [0])


class Tokenizing:
    """With `block_size` None nothing is cut, and a long line may take several rows."""

    def __init__(self, encoder: Encoder, block_size: int | None, batch_chars: int) -> None:
        self._encoder, self._batch_chars = encoder, batch_chars
        special_count = len(encoder.prefix) + len(encoder.suffix)
        self._kept = None if block_size is None else block_size - special_count

    def write(self, segments: Iterable[Segment], file: IO[bytes]) -> Counts:
        writer = RowWriter(file)
        batch: list[str] = []
        batch_chars = 0
        for line in _lines(iter(segments)):
            is_long = not isinstance(line, str)
            if batch and (is_long or batch_chars >= self._batch_chars):
                self._write_batch(batch, writer)
                batch, batch_chars = [], 0
            if isinstance(line, str):
                batch.append(line)
                batch_chars += 8 + (len(line) if line.isascii() else len(line.encode()))
            else:
                self._write_long(line, writer)
        if batch:
            self._write_batch(batch, writer)
        return writer.close()

    def _write_batch(self, lines: list[str], writer: RowWriter) -> None:
        prefix, suffix = self._encoder.prefix, self._encoder.suffix
        for ids in self._encoder.encode(lines):
            writer.ids.fromlist(prefix + self._truncated(ids, writer) + suffix)
            writer.end_row()

    def _write_long(self, texts: Iterator[str], writer: RowWriter) -> None:
        is_blank = True

        def noting_blank() -> Iterator[str]:
            nonlocal is_blank
            for text in texts:
                is_blank = is_blank and not text.strip()
                yield text

        row: list[int] = []
        prefix, dropped_before = self._encoder.prefix, writer.counts.tokens_dropped
        for ids in self._encoder.encode_long(noting_blank()):
            row = self._truncated(row + ids, writer)
            if self._kept is None and not is_blank:
                writer.ids.fromlist(prefix + row)
                writer.end_row()
                prefix, row = [], []
        if is_blank:
            writer.counts.tokens_dropped = dropped_before
        else:
            writer.ids.fromlist(prefix + row + self._encoder.suffix)
            writer.end_row()

    def _truncated(self, ids: list[int], writer: RowWriter) -> list[int]:
        if self._kept is None or len(ids) <= self._kept:
            return ids
        writer.counts.tokens_dropped += len(ids) - self._kept
        return ids[-self._kept :] if self._encoder.keeps_end else ids[: self._kept]


def _lines(segments: Iterator[Segment]) -> Iterator[str | Iterator[str]]:
    """Lines that are not blank. A long one comes as its parts, to be read before the next line."""
    rest: list[str] = []

    def long_line(start: str) -> Iterator[str]:
        yield start
        for segment in segments:
            text, newline, after = segment.text.partition("\n")
            yield text
            if newline:
                rest.append(after)
                return

    for segment in segments:
        rest.append(segment.text)
        while rest:
            *lines, open_line = rest.pop().split("\n")
            for line in lines:
                if line and not line.isspace():
                    yield line if len(line) < _LONG_LINE_CHARS else iter([line])
            if open_line:
                yield long_line(open_line)


def read_ids(path: str) -> Iterator[memoryview]:
    """All the ids in a file, batch by batch."""
    arrow: Any = import_extra("pyarrow", "tokenize_file")
    with arrow.memory_map(path) as file:
        for batch in arrow.ipc.open_stream(file):
            if len(values := batch.column(0).values):
                yield memoryview(values.buffers()[1]).cast("B")[: 4 * len(values)]


def pack(paths: Iterable[str], block_size: int, file: IO[bytes]) -> Counts:
    """Join the ids of these files, and cut them into full blocks. The remainder is dropped."""
    writer, block_bytes, pending = RowWriter(file), 4 * block_size, b""
    for ids in itertools.chain.from_iterable(map(read_ids, paths)):
        pending += ids
        whole_bytes = len(pending) // block_bytes * block_bytes
        for start in range(0, whole_bytes, block_bytes):
            writer.ids.frombytes(pending[start : start + block_bytes])
            writer.end_row()
        pending = pending[whole_bytes:]
    writer.counts.tokens_dropped = len(pending) // 4
    return writer.close()
