"""An input as one numbered run of records, any stretch of which can be read by any process."""

from __future__ import annotations

import bisect
import itertools
import logging
import operator
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from memguard._corpus.formats import open_file
from memguard._corpus.layout import names_files
from memguard._corpus.listing import Listing, is_media_name
from memguard._corpus.names import is_side_name, stem_and_ending, unnumbered
from memguard._corpus.options import InputOptions
from memguard._corpus.partitions import partitions_of
from memguard._corpus.readers.arrow_rows import ArrowRows
from memguard._corpus.readers.base import Chunk, Reader, RecordSource
from memguard._corpus.readers.csv_rows import ColumnTypes, CsvRows
from memguard._corpus.readers.dataset import DatasetReader
from memguard._corpus.readers.items import Items
from memguard._corpus.readers.lines import JsonLines, Lines
from memguard._corpus.readers.members import Member, Members
from memguard._corpus.readers.npy import NpyReader
from memguard._corpus.readers.paths import Paths
from memguard._corpus.source import OnProgress, Source
from memguard._errors import InputError, MemguardWarning, import_extra

_log = logging.getLogger("memguard")

_FILES_IN_A_RUN = 256
_FEW_NAMES = 1000
_DATA_FILE_NAME = re.compile(r"[^\s:]+\.(txt|[ct]sv|jsonl?|parquet|arrow|npy|tar)(\.\w{2,3})?")
_SPLIT_NAME = re.compile(r"(?<![a-z])(train|test|val|valid|validation|dev|eval)(?![a-z])")


class Span(NamedTuple):
    """Some records of a chunk."""

    chunk: Chunk
    start: int
    stop: int


class Records:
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

    def __init__(self, feed: Records) -> None:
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


def open_records(data: Any, options: InputOptions, out: str, *, is_shared: bool = False) -> Records:
    """Whatever lies in the folder `out` is no part of the input.

    A feed that `is_shared` is read by processes with other working folders.
    """
    data = opened_if_saved(data)
    datasets: Any = sys.modules.get("datasets")
    if isinstance(data, getattr(datasets, "Dataset", ())):
        return Records([DatasetReader(data, "the dataset")])
    if names_files(data):
        paths = given_paths(data, out, is_shared=is_shared)
        return Records(list(_sources_in(paths, options, out)))
    if hasattr(data, "__index__") and not hasattr(data, "__len__") and not isinstance(data, bool):
        data = range(operator.index(data))
    is_sequence = hasattr(data, "__len__") and hasattr(data, "__getitem__")
    if not is_sequence or isinstance(data, (bytes, Mapping)):
        raise TypeError(
            f"the input is a path, a dataset or a sequence, not {type(data).__name__}, since a "
            "build that resumes reads it again: make it a list, or write it to a file"
        )
    if not len(data):
        raise InputError("the input is empty, so there is nothing to build")
    _warn_of_missing_files(data)
    return Records([Items(data)])


def given_paths(data: Any, out: str, *, is_shared: bool) -> list[str]:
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


def _sources_in(paths: list[str], options: InputOptions, out: str) -> Iterator[RecordSource]:
    is_one_file = len(paths) == 1 and not os.path.isdir(paths[0])
    if is_one_file and not is_media_name(paths[0]):
        files = [open_file(paths[0], options.encoding, None)]
    elif (listing := Listing(paths, options.encoding, without=out)).are_whole_files:
        yield from _whole_files(listing)
        return
    else:
        files, side_files = listing.open_files(None)
        _tell_of_left_out(side_files, files)
        tables = [file for file in files if isinstance(file, ArrowRows)]
        partitions = partitions_of([table.path for table in tables], paths)
        for table, partition in zip(tables, partitions, strict=True):
            table.partition = partition
    texts = [file for file in files if file.format == "text"]
    if texts and (other := next((file for file in files if file.format != "text"), None)):
        raise InputError(
            f"{texts[0].path} holds lines of text and {other.path} holds rows, which one function "
            "can hardly take both: give a list of the files that you mean"
        )
    types: ColumnTypes = {}
    for file in _with_columns_joined(files):
        if isinstance(file, Reader):
            yield file
        elif file.format == "csv":
            yield CsvRows(file, options, types)
        else:
            yield (JsonLines if file.format == "jsonl" else Lines)(file, options)


def _tell_of_left_out(side_files: list[str], files: Sequence[Source | Reader]) -> None:
    """A README goes without saying, but metadata.jsonl among other JSONL files may be data."""
    endings = {stem_and_ending(file.path)[1] for file in files}
    for path in side_files:
        if not is_side_name(os.path.basename(path)) or stem_and_ending(path)[1] in endings:
            _log.warning(
                "memguard: files such as %s are taken to hold no records, and are left out.", path
            )
            return


def _warn_of_missing_files(items: Any) -> None:
    """A few names of data files that all lead nowhere are more often a mistake than records."""
    if not isinstance(items, (list, tuple)) or len(items) > _FEW_NAMES:
        return
    if all(isinstance(item, str) and _DATA_FILE_NAME.fullmatch(item) for item in items):
        warnings.warn(
            f"{items[0]}: no such file, so the list's strings are themselves the records. If you "
            "meant files, check the paths and the working folder.",
            MemguardWarning,
            stacklevel=4,
        )


def _with_columns_joined(files: Sequence[Source | Reader]) -> Sequence[Source | Reader]:
    """Arrays of one length are the columns of a table, unless named as shards or splits are."""
    arrays = [file for file in files if isinstance(file, NpyReader)]
    names = {_SPLIT_NAME.sub("", unnumbered(os.path.basename(each.path))) for each in arrays}
    if len(names) < len(files) or len({array.row_count for array in arrays}) > 1:
        return files
    for other in arrays[1:]:
        arrays[0].join(other)
    return arrays[:1]


def _whole_files(listing: Listing) -> Iterator[RecordSource]:
    """A file that was named is a record. One that was found is, unless it describes others."""
    if not any(map(os.path.isdir, listing.paths)):
        yield from _runs(listing.paths, are_records=True)
        return
    members = Members((Member(path, 0) for path, _ in listing.files()), is_ordered=True)
    yield from _runs(members.names(describing=False), are_records=True)
    others = list(_runs(members.names(describing=True), are_records=False))
    if others:
        _log.info("memguard: files such as %s describe others, and are no records.", others[0].path)
    yield from others


def _runs(paths: Iterable[str], *, are_records: bool) -> Iterator[Paths]:
    remaining = iter(paths)
    while some := list(itertools.islice(remaining, _FILES_IN_A_RUN)):
        yield Paths(some, are_records=are_records)
