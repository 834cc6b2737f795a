"""Folders and lists of images, sound, video and any other files, by whole files."""

from __future__ import annotations

import functools
import itertools
import os
import re
import shutil
import zlib
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from memguard._corpus.listing import Listing
from memguard._corpus.names import CODE_EXTENSIONS, is_aux_name, stem_and_extension
from memguard._corpus.readers import media
from memguard._corpus.readers.base import Chunk, Reader, RecordSource, SamplePath
from memguard._corpus.readers.members import Members
from memguard._corpus.readers.metadata import AuxFile
from memguard._corpus.source import OnProgress, regular_size

_FILES_IN_A_RUN = 256
_is_label_name = re.compile(
    r"(?i)(^|[/_.-])(annotations?|labels?|classes|captions?)[/_.-]|\.names$"
).search


class FilesReader(Reader):
    """A file that the user named is a record. One found in a folder is, unless it is auxiliary.

    With `takes_all`, a caption or a table of labels is a record too. Files that are `is_uniform`
    share one extension, so none describes another.
    """

    format, title, record_name = "files", "folder", "file"
    can_repeat = False
    is_sampled = True  # a scan sets this to False, to skip the slow grouping where it can

    def __init__(self, top: str, listing: Listing, takes_all: bool, is_uniform: bool) -> None:
        self._listing, self._takes_all = listing, takes_all
        self._are_all_records = is_uniform or listing.named.issuperset(listing.paths)
        self._prefix = os.path.join(top, "")
        super().__init__(top)

    def paths_of(self, *, records: bool) -> Iterator[str]:
        if self._are_all_records:
            yield from self._listing if records else ()
            return
        by_name = (bool(is_aux_name(os.path.basename(path))) for path in self._listing)
        describing = by_name if self._takes_all else self._members.describing()
        for number, (path, describes) in enumerate(zip(self._listing, describing, strict=False)):
            if records != (describes and number not in self._unexplained):
                yield path

    def count_records(self) -> int:
        return len(self._listing) - sum(1 for _ in self.paths_of(records=False))

    def runs(self) -> list[RecordSource]:
        """Sources for a build. Auxiliary files come last, since the function may read them."""
        runs: list[RecordSource] = []
        for are_records in (True, False):
            paths = self.paths_of(records=are_records)
            while some := list(itertools.islice(paths, _FILES_IN_A_RUN)):
                runs.append(Paths(some, are_records))
        return runs

    def sizes(self, on_progress: OnProgress) -> Iterator[list[int]]:
        member_sizes, done_bytes = array("q"), 0
        file_count = len(self._listing) + len(self._companions)
        for number, name in enumerate(self._names(), 1):
            size_bytes = stored_bytes = regular_size(path := self._prefix + name)
            if kind := media.kind_by_name(name):
                with open(path, "rb") as file:
                    size_bytes = max(
                        size_bytes, media.decoded_bytes(kind, file, name, self.findings)
                    )
            member_sizes.append(size_bytes)
            self.decoded_bytes += size_bytes - stored_bytes
            done_bytes += stored_bytes
            if number % _FILES_IN_A_RUN == 1 or number == file_count:
                self.stored_bytes = done_bytes * file_count // number  # so far, a guess
                on_progress(number, file_count)
        if not self._is_grouped:
            return iter([member_sizes.tolist()])
        sizes = self._members.sizes(member_sizes)
        self.always_sampled = self._members.one_of_each_folder()
        return sizes

    def keep(self, indexes: Sequence[int], scratch_path: str, on_progress: OnProgress) -> None:
        self._aux_files, kept = {}, set(indexes)
        for number, name in self._members.aux_files().items():
            self._aux_files[name] = aux_file = AuxFile(self._prefix + name, name, self._members)
            aux_file.keep(kept, f"{scratch_path}.{number}")

    def write(self, indexes: Sequence[int], sample_path: SamplePath) -> None:
        for name in self._members.of_records(indexes).values():
            shutil.copyfile(self._prefix + name, sample_path(self._prefix + name))
        chosen = set(indexes)
        for name, aux_file in self._aux_files.items():
            aux_file.write(chosen, sample_path(self._prefix + name))

    def name_of(self, index: int) -> str:
        if self._is_grouped:
            return f"the file {self._members.name_of(index)}"
        return f"the file {next(itertools.islice(self._names(), index, None))}"

    @property
    def _is_grouped(self) -> bool:
        return self.is_sampled or not self._are_all_records or bool(self._companions)

    @functools.cached_property
    def _companions(self) -> list[str]:
        return list(self._listing.companions())

    @functools.cached_property
    def _members(self) -> Members:
        return Members(self._names(), is_ordered=False, has_labels=not self._takes_all)

    @functools.cached_property
    def _unexplained(self) -> dict[int, str]:
        """Files with a rare extension, whose name and content do not mark them as auxiliary."""
        return {
            number: name
            for number, name in ({} if self._takes_all else self._members.aux_files()).items()
            if not is_aux_name(os.path.basename(name))
            and stem_and_extension(name)[1] not in CODE_EXTENSIONS
            and not _is_label_name(name)
            and not AuxFile(self._prefix + name, name, self._members).names_records
        }

    def _names(self) -> Iterator[str]:
        absolute = functools.lru_cache(1)(lambda folder: os.path.join(os.path.abspath(folder), ""))
        for path in itertools.chain(self._listing, self._companions):
            folder, separator, name = path.rpartition(os.sep)
            yield absolute(folder + separator).removeprefix(self._prefix) + name

    def _stored_bytes(self) -> int:
        return 0  # until `sizes` has added them up


class Paths(RecordSource):
    """Consecutive files, each a `Path`. The names are compressed, since there may be millions."""

    format, title = "files", "folder"

    def __init__(self, paths: list[str], are_records: bool) -> None:
        self.path, self._count = paths[0], len(paths) * are_records
        self._packed = zlib.compress(b"\0".join(map(os.fsencode, paths)), 1)

    @property
    def paths(self) -> list[str]:  # type: ignore[override]
        return [*map(os.fsdecode, zlib.decompress(self._packed).split(b"\0"))]

    def count_records(self) -> int:
        return self._count

    def records(self, start: int) -> Iterator[Chunk]:
        paths = self.paths
        yield Chunk([*map(regular_size, paths)], functools.partial(self._load, paths))

    def exposed_names(self) -> list[str]:
        return self.paths

    def location_of(self, index: int) -> str:
        return f"the file {self.paths[index]}"

    def _load(self, paths: list[str], start: int, stop: int) -> list[Any]:
        return [*map(Path, paths[start:stop])]
