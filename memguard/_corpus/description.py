"""Describes an input: which files hold records, what a record is, and which reader reads it.

Scans, samples and builds all start from `describe`, and decide none of this themselves.
"""

from __future__ import annotations

import collections
import functools
import itertools
import os
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from memguard._corpus import names
from memguard._corpus.formats import open_file
from memguard._corpus.listing import Listing
from memguard._corpus.names import is_aux_name, stem_and_extension
from memguard._corpus.options import InputOptions
from memguard._corpus.partitions import partitions_of
from memguard._corpus.readers import media
from memguard._corpus.readers.base import RecordSource
from memguard._corpus.source import NoRecords, PathLike, regular_size
from memguard._errors import InputError

if TYPE_CHECKING:
    from memguard._corpus.readers.files import FilesReader

_OPENED_OF_A_KIND = 3
_PARTITIONED_FORMATS = ("csv", "jsonl", "json", "parquet", "arrow")
_MANY_OPAQUE = 8  # fewer binary files may be just a logo or a model beside the data
_CODE_BELOW_SHARE = 0.02  # a little code beside the data may be the build itself
_MAX_FOLDER_NAMES, _MAX_EXAMPLES = 1000, 5
_is_data_file_name = re.compile(
    r"([^\s:]+|([/~.]|[A-Z]:\\)[^\n:]*)\.(txt|[ct]sv|jsonl?|parquet|arrow|npy|h5|tar)(\.\w{2,3})?"
).fullmatch


class Input:
    """Some files and folders. A record is a whole file if `is_by_files`, else a line or a row.

    If the input is ambiguous, this holds the likelier interpretation, and `ambiguity` is a message
    that names the option to pass. A build raises it. A sample need not, since it copies all
    auxiliary files (those without records) whole. An "opaque" file, such as an image, has no lines
    or rows.
    """

    def __init__(self, paths: Sequence[str], options: InputOptions, without: str = "") -> None:
        self.options, self.listing = options, Listing(paths, without)
        self.given = [*map(os.path.abspath, paths)]
        # The folder that corresponds to a sample's root.
        self.top = os.path.commonpath([*map(os.path.dirname, self.given)])
        self._ambiguity: str | None = None
        self._counts = collections.Counter[str]()  # of files, by extension
        self._kinds: dict[str, Literal["lines", "rows", "opaque"]] = {}  # by extension
        self._aux_named: list[str] = []
        self._sort_by_extension()
        is_told = options.records or options.format or options.table_options
        self.is_by_files = options.records == "files" if is_told else self._is_mostly_opaque()
        if self.is_by_files and not self._counts:
            raise self.refusal_as_empty()
        self._aux_files = [] if self.is_by_files else self._find_aux_files()

    @functools.cached_property
    def files_reader(self) -> FilesReader:
        """Reads the input by whole files."""
        from memguard._corpus.readers.files import FilesReader  # lazily, as in formats.py

        is_folder = len(self.given) == 1 and not self.listing.named
        is_uniform = len(self._counts) == 1 and not self._aux_named
        top = self.given[0] if is_folder else self.top
        return FilesReader(top, self.listing, self.options.records == "files", is_uniform)

    @functools.cached_property
    def readers(self) -> list[RecordSource]:
        if self.is_by_files:
            return [self.files_reader]
        if not (readers := self.open(self.data_files)):
            raise self.refusal_as_empty()
        if self.options.table_options and not any(each.format == "csv" for each in readers):
            name = next(iter(self.options.table_options))
            raise readers[0].refusal(f"{name}= is for tables of text, such as CSV", "Leave it out")
        rows = [each for each in readers if each.format in _PARTITIONED_FORMATS]
        partitions = partitions_of([each.path for each in rows], self.listing.paths)
        for reader, partition in zip(rows, partitions, strict=True):
            reader.partition = partition
        return readers

    @property
    def data_files(self) -> list[str]:
        """The files that hold lines or rows. Some may be empty."""
        aux_files = set(self._aux_files)
        return [path for path in self.listing if path not in aux_files]

    @property
    def aux_files(self) -> Iterable[str]:
        """The files that belong to the input but hold no records, such as a README."""
        return self.files_reader.paths_of(records=False) if self.is_by_files else self._aux_files

    @property
    def ambiguity(self) -> str | None:
        """Text among documents is data. A table, or text among media, is ambiguous."""
        if not self.is_by_files or self.options.records or len(self._counts) == 1:
            return self._ambiguity
        is_media = any(media.kind_by_name(f".{extension}") for extension in self._counts)
        odd = (
            self._extensions_of("rows")
            | {"json"}
            | (self._extensions_of("lines") if is_media else set())
        )
        paths = self.files_reader.paths_of(records=True)
        found = (
            path for path in paths if _extension(path) in odd and path not in self.listing.named
        )
        return next(map(_ambiguity_of, found), None)

    def open(self, paths: Iterable[str]) -> list[RecordSource]:
        """An empty file in a folder has no records, but an empty shard is damaged."""
        readers = [
            open_file(path, self.options)
            for path in paths
            if path in self.listing.named
            or regular_size(path)
            or _extension(path) in names.BINARY_FORMATS
        ]
        arrays: list[Any] = [each for each in readers if each.format == "npy"]
        kinds = {names.without_split(os.path.basename(each.path)) for each in arrays}
        # Arrays of one length are the columns of a table, unless named as shards or splits are.
        are_columns = len(kinds) == len(readers) and len({each.row_count for each in arrays}) == 1
        is_joined = are_columns and not self.options.is_for_samples  # samples align any formats
        return [arrays[0].joined(arrays[1:])] if is_joined else readers

    def left_out(self) -> str | None:
        """A sentence that lists the files that are not read."""
        examples, count = dict[str, str](), 0
        for path in itertools.chain(self.aux_files, self.listing.hidden):
            examples.setdefault(_extension(path), path)
            count += 1
        some = [*examples.values()][:_MAX_EXAMPLES]
        more = f" and {count - len(some):,} more" * (count > len(some))
        return f"No records are read from {', '.join(some)}{more}." if some else None

    def refusal_as_empty(self) -> InputError:
        path = self.listing.paths[0]
        return InputError(f"{path}: this folder holds no data. Give one with data files in it")

    def _sort_by_extension(self) -> None:
        """Classify each extension. For an unknown one, the first few files are opened."""
        named, kinds = self.listing.named, self._kinds
        is_moot = self.options.records == "files" or len(named) == len(self.given) == 1
        opened = collections.Counter[str]()
        for path in self.listing:
            name = path.rpartition(os.sep)[2]
            if is_aux_name(name) and path not in named:
                self._aux_named.append(path)
                continue
            self._counts[extension := stem_and_extension(name)[1]] += 1
            if opened[extension] < _OPENED_OF_A_KIND and not is_moot and regular_size(path):
                opened[extension] += 1
                if kinds.get(extension) != "opaque":
                    kinds[extension] = self._kind_of(path, extension)

    def _kind_of(self, path: str, extension: str) -> Literal["lines", "rows", "opaque"]:
        if is_media_name(path):
            return "opaque"
        format = names.TEXT_FORMATS.get(extension) or names.BINARY_FORMATS.get(extension)
        if not format or extension == "json":  # one document, or records
            given = self.options
            as_lines: Any = "lines" if given.records == "lines" or given.format else None
            try:
                options = InputOptions(
                    encoding=given.encoding, records=as_lines, is_for_samples=given.is_for_samples
                )
                reader = open_file(path, options)
            except NoRecords:
                return "opaque"
            return "lines" if reader.format == "text" else "rows"
        return "lines" if format == "text" else "rows"

    def _extensions_of(self, kind: str) -> set[str]:
        return {extension for extension, each in self._kinds.items() if each == kind}

    @functools.cached_property
    def _sizes(self) -> collections.Counter[str]:
        """Total bytes by extension. Needed only when the input mixes kinds of files."""
        sizes, aux_named = collections.Counter[str](), set(self._aux_named)
        for path in self.listing:
            sizes[_extension(path)] += 0 if path in aux_named else regular_size(path)
        return sizes

    def _is_mostly_opaque(self) -> bool:
        opaque = self._extensions_of("opaque")
        count, total_count = sum(map(self._counts.__getitem__, opaque)), self._counts.total()
        return count > 0 and (
            count >= min(total_count, max(_MANY_OPAQUE, total_count / 5))
            or 2 * sum(map(self._sizes.__getitem__, opaque)) > self._sizes.total()
        )

    def _find_aux_files(self) -> list[str]:
        """For an input of lines or rows. Sets `_ambiguity` if one of them might hold records."""
        counts, asked, tables = self._counts, self.options.records, self._extensions_of("rows")
        code = {
            each
            for each in counts.keys() & names.CODE_EXTENSIONS
            if asked != "lines" and self._sizes[each] < _CODE_BELOW_SHARE * self._sizes.total()
        }
        unread = self._extensions_of("opaque") | code
        if tables and asked == "rows":
            unread = counts.keys() - tables
        others = self.listing.named.union(self._aux_named)
        paths = self.listing if unread else ()
        found = [path for path in paths if _extension(path) in unread and path not in others]
        ambiguous = [path for path in found if not tables or _extension(path) not in code]
        for path in self._aux_named:
            name = os.path.basename(path).lower()
            is_like_data = not counts or _extension(path) in counts.keys() - unread
            if not is_like_data or name.startswith(("_", "dataset_")):
                found.append(path)
            elif counts and not asked and not name.startswith(("readme", "licen")):
                found.append(path)  # such as metadata.jsonl among other JSONL files
                ambiguous.append(path)
        if ambiguous and not asked:
            self._ambiguity = _ambiguity_of(ambiguous[0])
        return found


def describe(
    data: PathLike | Sequence[PathLike], options: InputOptions, without: str = ""
) -> Input:
    """Whatever lies in the folder `without` is no part of the input."""
    given = [data] if isinstance(data, (str, os.PathLike)) else data
    if not (paths := [*map(os.fsdecode, given)]):
        raise InputError("no file was given")
    return Input(paths, options, without)


def names_files(data: Any, options: InputOptions) -> bool:
    """Whether `data` is paths, and not the records themselves."""
    if isinstance(data, (str, os.PathLike)):
        return True
    is_list = isinstance(data, (list, tuple)) and data and options.records != "items"
    ends: list[Any] = [data[0], data[-1]] if is_list else [None]
    if not all(isinstance(end, (str, os.PathLike)) for end in ends):
        if options.table_options or options.records == "files":
            raise InputError(
                "sep=, skip_rows=, header= and records='files' are for files: leave them out"
            )
        return False
    if options.records or options.table_options or any(map(os.path.isfile, ends)):
        return True
    if all(isinstance(end, os.PathLike) for end in ends):
        return True
    if all(isinstance(each, str) and _is_data_file_name(each) for each in data):
        raise InputError(
            f"{data[0]}: no such file. Check the path and the working folder. If the list's "
            "strings are themselves the records, pass records='items'"
        )
    is_few = len(data) <= _MAX_FOLDER_NAMES
    return is_few and all(isinstance(each, str) and os.path.exists(each) for each in data)


def is_media_name(path: str) -> bool:
    return bool(media.kind_by_name(path)) or path.lower().endswith(".pdf")


def _ambiguity_of(path: str) -> str:
    return (
        f"{path} differs in kind from the files beside it, and may or may not be data. Give a list "
        "of the files that you mean, or pass records= (--records): 'files' makes each file a "
        "record, 'rows' reads every table, and 'lines' every text"
    )


def _extension(path: str) -> str:
    return stem_and_extension(os.path.basename(path))[1]
