"""Works out what the given paths hold: tables, or whole files, and what stands beside them."""

from __future__ import annotations

import collections
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from memguard._corpus.formats import BY_ENDING, open_file
from memguard._corpus.names import is_side_name, stem_and_ending
from memguard._corpus.progress import with_progress
from memguard._corpus.readers import media
from memguard._corpus.readers.base import Reader
from memguard._corpus.scan import Scan, combined
from memguard._corpus.source import Format, NotText, OnProgress, PathLike, Source, regular_size
from memguard._corpus.tables import RecordTable, Table, group_tables
from memguard._errors import InputError

DEEPEST_FOLDER = 100
_MOST_FOLDER_NAMES = 1000
_MANY_OTHERS = 8  # fewer files of no readable format may be a logo or a model beside the data
_WHOLE_ARRAYS_FROM = 50  # so many arrays are an example each, whose shape must stay
_WHOLE_FILES_FROM = 5000  # of any format but text: a reader for each would take much memory
_SNIFFED_OF_A_TYPE = 3
# A little code beside the data may be the build itself, which must stay whole.
_CODE_ENDINGS, _CODE_BELOW_SHARE = ("py", "sh", "ipynb", "yaml", "yml", "toml", "cfg"), 0.02
_TEXT_ENDINGS = ("txt", "csv", "tsv", "jsonl", "ndjson")


@dataclass
class Layout:
    given: list[str]  # absolute
    top: str  # the folder that a sample's folder stands for
    tables: list[Table]
    side_files: list[str] = field(default_factory=list)


def scan(
    path: PathLike | Sequence[PathLike],
    *,
    encoding: str | None = None,
    on_progress: OnProgress | None = None,
) -> Scan:
    """Read a file, several files or a folder, and count what matters for memory.

    `on_progress(done, total)` gets bytes on disk. Raises `InputError` for a file that is damaged,
    or in a format that cannot be read.
    """
    tables = open_layout(path, encoding).tables
    measure_tables(tables, 0, on_progress)
    found = scan_of(tables)
    assert found
    return found


def measure_tables(
    tables: Sequence[Table], seed: int, on_progress: OnProgress | None, *, scan: bool = True
) -> None:
    for table, report in with_progress(tables, on_progress):
        table.measure(seed, report, scan=scan)


def scan_of(tables: Sequence[Table]) -> Scan | None:
    scans = [table.scan for table in tables if table.scan]
    if len(scans) < len(tables):
        return None
    if len(scans) == 1:
        return scans[0]
    return combined([file for each in scans for file in each.files or [each]])


def open_layout(
    data: PathLike | Sequence[PathLike],
    encoding: str | None = None,
    text_format: Format | None = None,
) -> Layout:
    paths = [os.fspath(each) for each in ([data] if isinstance(data, (str, os.PathLike)) else data)]
    if not paths:
        raise InputError("no file was given")
    given = [os.path.abspath(path) for path in paths]
    top = os.path.commonpath([os.path.dirname(path) for path in given])
    if len(paths) == 1 and not os.path.isdir(paths[0]):
        file = open_file(paths[0], encoding, text_format)
        return Layout(given, top, group_tables([file], needs_every_file=False))
    listing = Listing(paths, encoding)
    if listing.are_whole_files and not text_format:
        from memguard._corpus.readers.files import FilesReader  # on use, as in formats.py

        root = given[0] if len(given) == 1 else top
        reader = FilesReader(root, lambda: _with_companions(paths), listing.total_bytes)
        return Layout(given, top, [RecordTable([reader])])
    files, side_files = listing.open_files(text_format)
    is_saved = any(os.path.basename(path) == "state.json" for path in side_files)
    return Layout(given, top, group_tables(files, needs_every_file=is_saved), side_files)


def names_files(data: Any) -> bool:
    """Strings are paths if the first or last names a file, or if each of a few names something."""
    if isinstance(data, (str, os.PathLike)):
        return True
    ends = [data[0], data[-1]] if isinstance(data, (list, tuple)) and data else [None]
    if all(isinstance(end, os.PathLike) for end in ends):
        return True
    if any(isinstance(end, str) and os.path.isfile(end) for end in ends):
        return True
    is_few = isinstance(ends[0], str) and len(data) <= _MOST_FOLDER_NAMES
    return is_few and all(isinstance(each, str) and os.path.exists(each) for each in data)


class Listing:
    """Counts the files by their endings, and looks into a few of each.

    Files that are found in the folder `without` are left out.
    """

    def __init__(self, paths: Sequence[str], encoding: str | None, without: str = "") -> None:
        self.paths, self._encoding = paths, encoding
        self._left_out = (os.path.realpath(without),) if without else ()
        self._counts = counts = collections.Counter[str]()
        self._sizes = sizes = collections.Counter[str]()
        self._others, self.total_bytes = set[str](), 0
        for path, _ in self.files():
            name, size_bytes = os.path.basename(path), regular_size(path)
            self.total_bytes += size_bytes
            if size_bytes and not is_side_name(name):
                ending = stem_and_ending(name)[1]
                counts[ending] += 1
                sizes[ending] += size_bytes
                if counts[ending] <= _SNIFFED_OF_A_TYPE and _is_other(path, ending, encoding):
                    self._others.add(ending)

    @property
    def are_whole_files(self) -> bool:
        counts, others = self._counts, self._others
        other_count = sum(counts[ending] for ending in others)
        formats = collections.Counter[str]()
        for ending, count in counts.items():
            formats[BY_ENDING.get(ending, "json" if ending == "json" else "text")] += count
        return (
            2 * sum(self._sizes[ending] for ending in others) > self._sizes.total()
            or other_count >= max(_MANY_OTHERS, counts.total() / 5)
            or formats["npy"] + formats["hdf5"] >= _WHOLE_ARRAYS_FROM
            or formats.total() - formats["text"] >= _WHOLE_FILES_FROM
        )

    def files(self) -> Iterator[tuple[str, bool]]:
        return _listed(self.paths, self._left_out)

    def open_files(self, text_format: Format | None) -> tuple[list[Source | Reader], list[str]]:
        """The files that hold records, and the side files."""
        files, side_files = [], []
        for path, is_named in self.files():
            if is_named or self._holds_records(path):
                files.append(open_file(path, self._encoding, text_format))
            elif os.path.basename(path) != "_metadata":  # it has the real row groups' offsets
                side_files.append(path)
        if not files:
            raise InputError(
                f"{self.paths[0]}: this folder holds no data. Give one with data files in it"
            )
        return files, side_files

    def _holds_records(self, path: str) -> bool:
        name = os.path.basename(path)
        ending = stem_and_ending(name)[1]
        if not os.path.getsize(path):
            return ending in BY_ENDING  # to be refused
        if is_side_name(name):  # but a README among other Markdown files is one of them
            is_prose = name.lower().startswith(("readme", "licen"))
            is_alone = not self._counts and not name.startswith("_")
            return is_alone or (is_prose and self._counts[ending] > 0)
        is_code = (
            ending in _CODE_ENDINGS
            and self._sizes[ending] < _CODE_BELOW_SHARE * self._sizes.total()
        )
        return ending not in self._others and not is_code


def is_media_name(path: str) -> bool:
    return bool(media.kind_by_name(path)) or path.lower().endswith(".pdf")


def _is_other(path: str, ending: str, encoding: str | None) -> bool:
    """Whether it is in no format that has records. One whose ending promises some is damaged."""
    if is_media_name(path):
        return True
    if ending in BY_ENDING or ending in _TEXT_ENDINGS:
        return False
    try:
        open_file(path, encoding, None)
    except NotText:
        return True
    return False


def _listed(paths: Sequence[str], left_out: tuple[str, ...] = ()) -> Iterator[tuple[str, bool]]:
    """Every file, and whether it was named rather than found in a folder."""
    for path in paths:
        if os.path.isdir(path):
            yield from ((file, False) for file in _walk(path, left_out))
        else:
            yield path, True


def _walk(folder: str, above: tuple[str, ...]) -> Iterator[str]:
    """Visible files, by name. Links are followed, except back to a folder above."""
    if len(above) > DEEPEST_FOLDER:
        raise InputError(f"{folder}: folders are over {DEEPEST_FOLDER} deep here. Flatten them")
    if (real := os.path.realpath(folder)) in above:
        return
    try:
        names = sorted(os.listdir(folder))
    except PermissionError:
        raise InputError(f"{folder}: you may not read it. Check its permissions") from None
    shards = _saved_shards(folder)
    yield from (os.path.join(folder, shard) for shard in shards)
    shard_folders = {os.path.dirname(shard) for shard in shards}
    for name in names:
        path = os.path.join(folder, name)
        if name.startswith(".") or name == "__MACOSX" or name in shard_folders:
            continue
        if os.path.isdir(path):
            yield from _walk(path, (*above, real))
        elif os.path.isfile(path) and not (shards and name.endswith(".arrow")):
            yield path


def _saved_shards(folder: str) -> list[str]:
    """Of a dataset that was saved here. Other Arrow files beside them are what `map` has cached."""
    names: list[str] = []
    with suppress(OSError, ValueError, LookupError, TypeError):
        state = json.loads(Path(folder, "state.json").read_bytes())
        names = [str(each["filename"]) for each in state["_data_files"]]
    for name in names:
        regular_size(os.path.join(folder, name))
    return names


def _with_companions(paths: Sequence[str]) -> Iterator[str]:
    """The listed files, and any beside a named one that shares its stem or describes it."""
    named: dict[str, set[str]] = {}
    for path, is_named in _listed(paths):
        if not is_named:
            yield path
            continue
        folder, name = os.path.split(os.path.abspath(path))
        if name not in named.setdefault(folder, set()):
            named[folder].add(name)
            yield path
    for folder, names in named.items():
        stems = {stem_and_ending(name)[0] for name in names}
        for name in sorted(set(os.listdir(folder)) - names):
            is_wanted = stem_and_ending(name)[0] in stems or is_side_name(name)
            if is_wanted and os.path.isfile(path := os.path.join(folder, name)):
                yield path
