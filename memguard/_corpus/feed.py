"""An input as one numbered run of records, any stretch of which can be read by any process."""

from __future__ import annotations

import bisect
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from memguard._corpus.readers.base import Chunk, RecordSource
from memguard._corpus.source import OnProgress
from memguard._errors import InputError


class Span(NamedTuple):
    """Some records of a chunk."""

    chunk: Chunk
    start: int
    stop: int


class Feed:
    """Call `count` before reading. The files are taken to be as they were when it was made."""

    def __init__(self, sources: Sequence[RecordSource]) -> None:
        self.sources = sources
        self._stamps = [*map(_stamp, sources)]
        self._starts = [0]

    @property
    def total(self) -> int:
        return self._starts[-1]

    @property
    def is_in_files(self) -> bool:
        """Whether a copy of it holds no records. A mapped dataset is copied as its paths."""
        return all(s.held is None or getattr(s.held, "cache_files", None) for s in self.sources)

    def count(self, on_progress: OnProgress) -> None:
        self._starts = [0]
        for number, source in enumerate(self.sources):
            on_progress(number, len(self.sources))
            with source.reading():
                self._starts.append(self.total + source.count_records())

    def locate(self, index: int) -> tuple[RecordSource, int]:
        """The source that has this record, and the index of its first."""
        number = bisect.bisect(self._starts, index) - 1
        return self.sources[number], self._starts[number]

    def place_of(self, index: int) -> str:
        source, first = self.locate(index)
        with source.reading():
            return source.place_of(index - first)

    def changed_path(self, start: int = 0, stop: int | None = None) -> str | None:
        """A file with some of these records, or by default any, that is no longer as it was."""
        first = 0 if stop is None else bisect.bisect(self._starts, start) - 1
        end = len(self.sources) if stop is None else bisect.bisect_left(self._starts, stop)
        for source, stamp in zip(self.sources[first:end], self._stamps[first:end], strict=True):
            if _stamp(source) != stamp:
                return source.path if len(source.paths) == 1 else f"a file near {source.path}"
        return None


class Cursor:
    """Reads on from where it is wherever that is quicker, as it is in a compressed file."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._source: RecordSource | None = None
        self._chunks: Iterator[Chunk] = iter(())
        self._end = 0  # the index after the last record read
        self._held: list[tuple[int, Chunk]] = []  # with the index of each one's first record

    def spans(self, start: int, stop: int) -> Iterator[Span]:
        """Chunks are kept until a later `start` has passed them, since a batch may be repeated."""
        self._held = [each for each in self._held if each[0] + len(each[1].sizes) > start]
        if start < (self._held[0][0] if self._held else self._end):
            self._source, self._held = None, []
        for number in itertools.count():
            if start >= stop:
                return
            if number == len(self._held):
                self._held.append(self._chunk_with(start))
            first, chunk = self._held[number]
            end = min(first + len(chunk.sizes), stop)
            yield Span(chunk, start - first, end - first)
            start = end

    def _chunk_with(self, index: int) -> tuple[int, Chunk]:
        source, first = self._feed.locate(index)
        start = source.start_for(index - first)
        is_near = source is self._source and first + start <= self._end
        self._source = None  # so that a read that fails is not carried on
        with source.reading():
            if not is_near:
                self._chunks, self._end = source.records(start), first + start
            for chunk in self._chunks:
                self._end += len(chunk.sizes)
                if self._end > index:
                    self._source = source
                    return self._end - len(chunk.sizes), chunk
        raise InputError(f"{source.path or 'the input'} changed during the build: run it again")


def load(spans: Sequence[Span]) -> list[Any]:
    return [*itertools.chain.from_iterable(each.load(start, stop) for each, start, stop in spans)]


def _stamp(source: RecordSource) -> int | None:
    if source.held is not None:
        return None
    try:
        return hash(tuple((each.st_size, each.st_mtime_ns) for each in map(os.stat, source.paths)))
    except OSError:
        return None
