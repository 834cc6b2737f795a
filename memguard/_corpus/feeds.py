"""Chooses how an input is read record by record."""

from __future__ import annotations

import itertools
import logging
import operator
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from memguard._corpus.feed import Feed
from memguard._corpus.formats import open_file
from memguard._corpus.layout import names_files
from memguard._corpus.listing import Listing, is_media_name
from memguard._corpus.names import is_side_name, stem_and_ending, unnumbered
from memguard._corpus.options import InputOptions
from memguard._corpus.partitions import partitions_of
from memguard._corpus.readers.arrow_rows import ArrowRows
from memguard._corpus.readers.base import Reader, RecordSource
from memguard._corpus.readers.csv_rows import ColumnTypes, CsvRows
from memguard._corpus.readers.dataset import DatasetReader
from memguard._corpus.readers.items import Items
from memguard._corpus.readers.lines import JsonLines, Lines
from memguard._corpus.readers.members import Member, Members
from memguard._corpus.readers.npy import NpyReader
from memguard._corpus.readers.paths import Paths
from memguard._corpus.source import Source
from memguard._errors import InputError, MemguardWarning, import_extra

_log = logging.getLogger("memguard")

_FILES_IN_A_RUN = 256
_FEW_NAMES = 1000
_DATA_FILE_NAME = re.compile(r"[^\s:]+\.(txt|[ct]sv|jsonl?|parquet|arrow|npy|tar)(\.\w{2,3})?")
_SPLIT_NAME = re.compile(r"(?<![a-z])(train|test|val|valid|validation|dev|eval)(?![a-z])")


def open_feed(data: Any, options: InputOptions, out: str, *, is_shared: bool = False) -> Feed:
    """Whatever lies in the folder `out` is no part of the input.

    A feed that `is_shared` is read by processes with other working folders.
    """
    data = opened_if_saved(data)
    datasets: Any = sys.modules.get("datasets")
    if isinstance(data, getattr(datasets, "Dataset", ())):
        return Feed([DatasetReader(data, "the dataset")])
    if names_files(data):
        paths = given_paths(data, out, is_shared=is_shared)
        return Feed(list(_sources_in(paths, options, out)))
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
    return Feed([Items(data)])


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
