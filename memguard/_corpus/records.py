"""An input as a numbered sequence of records. Any process can read any range of them."""

from __future__ import annotations

import bisect
import dataclasses
import functools
import itertools
import logging
import operator
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from memguard._corpus.description import Input, describe, is_media_name, names_files
from memguard._corpus.options import InputOptions
from memguard._corpus.readers.base import Chunk, RecordSource
from memguard._corpus.readers.csv_rows import ColumnTypes, CsvRows
from memguard._corpus.readers.dataset import DatasetReader
from memguard._corpus.readers.items import Items
from memguard._corpus.readers.npy import NpyReader
from memguard._corpus.source import OnProgress
from memguard._errors import InputError, import_extra

_log = logging.getLogger("memguard")


class Span(NamedTuple):
    """Some records of a chunk."""

    chunk: Chunk
    start: int
    stop: int


class Records:
    """Call `count` before reading. File sizes and times are recorded at construction."""

    def __init__(self, sources: Sequence[RecordSource]) -> None:
        self.sources = sources
        self._stamps = [*map(_stamp, sources)]
        self._starts = [0]

    @property
    def total(self) -> int:
        return self._starts[-1]

    @property
    def is_in_files(self) -> bool:
        """Whether it pickles without its records. A memory-mapped dataset pickles as its paths."""
        return all(
            s.user_object is None or getattr(s.user_object, "cache_files", None)
            for s in self.sources
        )

    def count(self, on_progress: OnProgress) -> None:
        """Count and validate the records. Later calls do nothing."""
        for number in range(len(self._starts) - 1, len(self.sources)):
            on_progress(number, len(self.sources))
            source = self.sources[number]
            with source.reading():
                self._starts.append(self.total + source.count_records())

    def locate(self, index: int) -> tuple[RecordSource, int]:
        """The source that has this record, and the index of its first."""
        number = bisect.bisect(self._starts, index) - 1
        return self.sources[number], self._starts[number]

    def location_of(self, index: int) -> str:
        source, first = self.locate(index)
        with source.reading():
            return source.location_of(index - first)

    def changed_path(self, start: int = 0, stop: int | None = None) -> str | None:
        """A file whose size or time has changed, among those with these records (default: all)."""
        first = 0 if stop is None else bisect.bisect(self._starts, start) - 1
        end = len(self.sources) if stop is None else bisect.bisect_left(self._starts, stop)
        for source, stamp in zip(self.sources[first:end], self._stamps[first:end], strict=True):
            if _stamp(source) != stamp:
                return source.path if len(source.paths) == 1 else f"a file near {source.path}"
        return None


class Cursor:
    """Reads ranges of records. It continues from its position when that is faster than seeking."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._source: RecordSource | None = None
        self._chunks: Iterator[Chunk] = iter(())
        self._end = 0  # the index after the last record read
        self._buffered: list[tuple[int, Chunk]] = []  # with the index of each one's first record

    def spans(self, start: int, stop: int) -> Iterator[Span]:
        """Chunks are kept until a later `start` has passed them, since a batch may be repeated."""
        self._buffered = [each for each in self._buffered if each[0] + len(each[1].sizes) > start]
        if start < (self._buffered[0][0] if self._buffered else self._end):
            self._source, self._buffered = None, []
        for number in itertools.count():
            if start >= stop:
                return
            if number == len(self._buffered):
                self._buffered.append(self._chunk_with(start))
            first, chunk = self._buffered[number]
            end = min(first + len(chunk.sizes), stop)
            yield Span(chunk, start - first, end - first)
            start = end

    def _chunk_with(self, index: int) -> tuple[int, Chunk]:
        source, first = self._records.locate(index)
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
                    if source.partition:
                        load = functools.partial(_with_columns, chunk.load, source.partition)
                        chunk = chunk._replace(load=load)
                    return self._end - len(chunk.sizes), chunk
        raise InputError(f"{source.path or 'the input'} changed during the build: run it again")


def load(spans: Sequence[Span]) -> list[Any]:
    return [*itertools.chain.from_iterable(each.load(start, stop) for each, start, stop in spans)]


def _with_columns(
    load: Callable[[int, int], list[Any]], columns: Mapping[str, object], start: int, stop: int
) -> list[Any]:
    rows = load(start, stop)
    for row in rows:
        for key in columns if isinstance(row, dict) else ():
            row.setdefault(key, columns[key])
    return rows


def _stamp(source: RecordSource) -> int | None:
    if source.user_object is not None:
        return None
    try:
        return hash(tuple((each.st_size, each.st_mtime_ns) for each in map(os.stat, source.paths)))
    except OSError:
        return None


def open_records(data: Any, options: InputOptions, out: str, *, is_shared: bool = False) -> Records:
    """Whatever lies in the folder `out` is no part of the input.

    An input that `is_shared` is read by processes with other working folders.
    """
    data = opened_if_saved(data)
    datasets: Any = sys.modules.get("datasets")
    if isinstance(data, getattr(datasets, "Dataset", ())):
        return Records([DatasetReader(data, "the dataset")])
    if names_files(data, options):
        paths = _given_paths(data, out, is_shared=is_shared)
        if len(paths) == 1 and is_media_name(paths[0]) and os.path.isfile(paths[0]):
            options = dataclasses.replace(options, records=options.records or "files")
        return Records(_sources_of(describe(paths, options, without=out)))
    if hasattr(data, "__index__") and not hasattr(data, "__len__") and not isinstance(data, bool):
        data = range(operator.index(data))
    is_sequence = hasattr(data, "__len__") and hasattr(data, "__getitem__")
    if not is_sequence or isinstance(data, (bytes, Mapping)):
        raise TypeError(
            f"the input must be a path, a dataset or a sequence, not {type(data).__name__}, since "
            "a build that resumes reads it again: make it a list, or write it to a file"
        )
    if not len(data):
        raise InputError("the input is empty, so there is nothing to build")
    return Records([Items(data)])


def _given_paths(data: Any, out: str, *, is_shared: bool) -> list[str]:
    given = [data] if isinstance(data, (str, os.PathLike)) else data
    paths = [os.fsdecode(each) for each in given]
    if os.path.isdir(out) and any(os.path.isdir(p) and os.path.samefile(p, out) for p in paths):
        raise InputError(f"{out} is the input too: choose another out")
    return [*map(os.path.abspath, paths)] if is_shared else paths


def opened_if_saved(data: Any) -> Any:
    """The dataset or the splits that `save_to_disk` left in this folder, else `data` itself."""
    only = data[0] if isinstance(data, (list, tuple)) and len(data) == 1 else data
    if not isinstance(only, (str, os.PathLike)) or not any(
        all(os.path.isfile(os.path.join(only, name)) for name in names)
        for names in (("state.json", "dataset_info.json"), ("dataset_dict.json",))
    ):
        return data
    datasets = import_extra("datasets", "a saved dataset")
    try:
        return datasets.load_from_disk(os.path.abspath(only), keep_in_memory=False)
    except (OSError, ValueError, LookupError) as error:
        raise InputError(
            f"{only}: this saved dataset is incomplete or damaged ({error}). Copy it again"
        ) from None


def _sources_of(described: Input) -> list[RecordSource]:
    """The input's sources, which must be of one kind, since one function gets all their records."""
    if described.ambiguity:
        raise InputError(described.ambiguity)
    sources = described.files_reader.runs() if described.is_by_files else described.readers
    texts = [each for each in sources if each.format == "text"]
    if texts and (other := next((each for each in sources if each.format != "text"), None)):
        raise InputError(
            f"{texts[0].path} holds lines of text and {other.path} holds rows. Give a list of the "
            "files that you mean, or pass records= (--records) 'rows', 'lines' or 'files'"
        )
    arrays = {each.row_form: each.path for each in sources if isinstance(each, NpyReader)}
    if len(arrays) > 1 and not described.options.records:
        raise InputError(
            "the rows of {} and {} differ in shape. Pass records='files' (--records files) if each "
            "array is a record, or 'rows' if their rows are".format(*arrays.values())
        )
    types, tables = ColumnTypes(), [each for each in sources if isinstance(each, CsvRows)]
    for table in tables:
        table.types, table.peer = types, next((each for each in tables if each is not table), table)
    if left_out := described.left_out():
        _log.warning("memguard: %s", left_out)
    return sources
