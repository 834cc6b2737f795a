"""The base of the tar and zip readers. Members are never extracted to their own paths."""

from __future__ import annotations

import functools
import io
import itertools
import json
import logging
import os
import posixpath
import re
import shutil
import zlib
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any, Literal, NamedTuple

from memguard._corpus.names import is_aux_name
from memguard._corpus.readers import media
from memguard._corpus.readers.base import SLAB_BYTES, Chunk, Reader, SamplePath
from memguard._corpus.readers.members import Members
from memguard._corpus.readers.metadata import AuxFile
from memguard._corpus.readers.spool import Spool
from memguard._corpus.source import OnProgress, ignore_progress
from memguard._sizes import GIB, format_bytes

MAX_EXPANSION, ALWAYS_ALLOWED_BYTES = 200, GIB
_LEADS_OUTSIDE = re.compile(r"(?s)[/\\]|[A-Za-z]:|(.*[/\\])?\.\.([/\\]|$)")
_PACKED_NAMES = 1024
_MAX_MEMBER_BYTES = 1 << 42  # a damaged header may claim more than 64 bits can add up
_PROBED_BYTES = 4 * SLAB_BYTES  # of a member; the header of a longer video may lie beyond

_log = logging.getLogger("memguard")

Kind = Literal["file", "folder", "other"]


class Entry(NamedTuple):
    name: str
    size_bytes: int
    kind: Kind
    header: Any  # what `write_members` needs of it
    open: Callable[[], Any]  # its content, to be read once and before the next entry


class Stored(NamedTuple):
    """A member to write: `size_bytes` from the present position of `file`."""

    header: Any
    size_bytes: int
    file: IO[bytes] | None  # None for a folder


class ArchiveReader(Reader):
    record_name = "member"
    can_repeat = False
    _unsafe_name = _unread_name = ""

    def entries(self, on_progress: OnProgress) -> Iterator[Entry]:
        raise NotImplementedError

    def check(self, entry: Entry) -> None:
        """Raise if its content is damaged, where the format has a checksum for each member."""

    def write_members(self, members: Iterable[Stored], path: str) -> None:
        raise NotImplementedError

    def sizes(self, on_progress: OnProgress) -> Iterator[list[int]]:
        member_sizes = array("q")
        self._members = Members(self._measured(member_sizes.append, on_progress), is_ordered=True)
        sizes = self._members.sizes(member_sizes)
        self.always_sampled = self._members.one_of_each_folder()
        return sizes

    def count_records(self) -> int:
        names = (members[0][0].name for _, members in self._examples(lambda entry: None))
        self._packed_names, count = list[bytes](), 0  # there may be millions of names
        while some := list(itertools.islice(names, _PACKED_NAMES)):
            self._packed_names.append(zlib.compress(json.dumps(some).encode(), 1))
            count += len(some)
        if self._unsafe_name:
            cause = f"{self._unsafe_name!r} is a link or a device, or leads outside the archive"
            raise self.refusal(cause, "If you trust it, unpack it and give the folder")
        if name := self._unread_name:
            _log.warning(
                "memguard: No records are read from %s or similar files in %s.", name, self.path
            )
        return count

    def records(self, start: int) -> Iterator[Chunk]:
        """As in WebDataset: `__key__`, and each member's bytes under its extension."""
        for key, members in self._examples(_content):
            size_bytes = sum(entry.size_bytes for entry, _ in members)
            yield Chunk([size_bytes], functools.partial(_load, key, members))

    def location_of(self, index: int) -> str:
        names = json.loads(zlib.decompress(self._packed_names[index // _PACKED_NAMES]))
        return f"the member {names[index % _PACKED_NAMES]} of {self.path}"

    def _examples(
        self, read: Callable[[Entry], Any]
    ) -> Iterator[tuple[str, list[tuple[Entry, Any]]]]:
        """Groups of adjacent members with one stem, such as a.jpg, a.txt and a.mask.png."""
        key, members, names = "", list[tuple[Entry, Any]](), set[str]()
        for entry in self._safe_entries(ignore_progress):
            base, stem = posixpath.basename(entry.name), posixpath.splitext(entry.name)[0]
            if entry.kind == "folder":
                continue
            if base.startswith(".") or is_aux_name(base):
                self._unread_name = entry.name
                continue
            # The stems a and a.mask belong together, under the shorter.
            shorter, longer = sorted((key, stem), key=len)
            if members and (entry.name in names or not f"{longer}.".startswith(f"{shorter}.")):
                yield key, members
                members, names = [], set()
            key = shorter if members else stem
            members.append((entry, read(entry)))
            names.add(entry.name)
        if members:
            yield key, members

    def keep(self, indexes: Sequence[int], scratch_path: str, on_progress: OnProgress) -> None:
        kept, aux_files = set(indexes), self._members.aux_files()
        wanted = self._members.of_records(indexes) | aux_files
        folders = _folders_of(wanted.values())
        self._kept_path, self._aux_files = scratch_path, {}
        # Member number or folder, header, offset, size.
        self._kept: list[tuple[int | str, Any, int, int]] = []
        number = 0
        with open(scratch_path, "wb") as store:
            for entry in self._safe_entries(on_progress):
                if entry.kind == "folder":
                    if (name := posixpath.normpath(entry.name)) in folders:
                        self._kept.append((name, entry.header, 0, 0))
                    continue
                if number in wanted:
                    self._kept.append((number, entry.header, store.tell(), entry.size_bytes))
                if number in aux_files:
                    path = f"{scratch_path}.{number}"
                    with open(path, "wb") as file:
                        shutil.copyfileobj(entry.open(), file)
                    self._aux_files[number] = AuxFile(path, entry.name, self._members)
                    self._aux_files[number].keep(kept, f"{path}.rows")
                elif number in wanted:
                    shutil.copyfileobj(entry.open(), store)
                number += 1

    def write(self, indexes: Sequence[int], sample_path: SamplePath) -> None:
        self.write_members(self._chosen(indexes), sample_path(self.path))

    def name_of(self, index: int) -> str:
        return f"the member {self._members.name_of(index)}"

    def _chosen(self, indexes: Sequence[int]) -> Iterator[Stored]:
        wanted, chosen = self._members.of_records(indexes), set(indexes)
        folders = _folders_of([*wanted.values(), *self._members.aux_files().values()])
        with open(self._kept_path, "rb") as store:
            for key, header, offset, size_bytes in self._kept:
                if isinstance(key, str):
                    if key in folders:
                        yield Stored(header, 0, None)
                elif key in self._aux_files:
                    self._aux_files[key].write(chosen, path := f"{self._kept_path}.side")
                    with open(path, "rb") as file:
                        yield Stored(header, os.path.getsize(path), file)
                elif key in wanted:
                    store.seek(offset)
                    yield Stored(header, size_bytes, store)

    def _safe_entries(self, on_progress: OnProgress) -> Iterator[Entry]:
        total_bytes = 0
        max_bytes = max(MAX_EXPANSION * self.stored_bytes, ALWAYS_ALLOWED_BYTES)
        for entry in self.entries(on_progress):
            if (total_bytes := total_bytes + entry.size_bytes) > max_bytes:
                cause = f"it expands to over {format_bytes(max_bytes)}, the limit for its size"
                raise self.refusal(cause, "If you trust it, unpack it and give the folder")
            if entry.kind == "other" or _LEADS_OUTSIDE.match(entry.name):
                self._unsafe_name = entry.name
                self.findings.setdefault(
                    "unsafe_members",
                    f"{self.path} holds links, devices or names that lead outside it, such as "
                    f"{entry.name!r}. No sample has them.",
                )
            else:
                yield entry

    def _measured(self, on_size: Callable[[int], None], on_progress: OnProgress) -> Iterator[str]:
        for entry in self._safe_entries(on_progress):
            if entry.kind == "folder":
                continue
            size_bytes = entry.size_bytes
            if kind := media.kind_by_name(entry.name):
                head = io.BytesIO(entry.open().read(min(size_bytes, _PROBED_BYTES)))
                size_bytes = max(
                    size_bytes, media.decoded_bytes(kind, head, entry.name, self.findings)
                )
            self.check(entry)
            self.decoded_bytes += size_bytes - entry.size_bytes
            on_size(min(size_bytes, _MAX_MEMBER_BYTES))
            yield entry.name


def _content(entry: Entry) -> bytes | Spool:
    file: IO[bytes] = entry.open()
    if entry.size_bytes <= SLAB_BYTES:
        return file.read()
    return Spool(iter(lambda: file.read(SLAB_BYTES), b""))


def _load(key: str, members: list[tuple[Entry, Any]], _start: int, _stop: int) -> list[Any]:
    record: dict[str, Any] = {"__key__": key.removeprefix("./")}
    for entry, content in members:
        record[entry.name[len(key) + 1 :]] = (
            content.read() if isinstance(content, Spool) else content
        )
    return [record]


def _folders_of(names: Iterable[str]) -> set[str]:
    folders = {"."}
    for name in names:
        folder = posixpath.normpath(name)
        while (folder := posixpath.dirname(folder)) and folder not in folders:
            folders.add(folder)
    return folders
