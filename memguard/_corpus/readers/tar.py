"""Tar archives, compressed or not."""

from __future__ import annotations

import copy
import functools
import os
import sys
import tarfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

from memguard._corpus import compression
from memguard._corpus.readers import tar_headers
from memguard._corpus.readers.archive import ArchiveReader, Entry, Kind, Stored
from memguard._corpus.readers.tar_headers import BLOCK_BYTES, padded
from memguard._corpus.source import OnProgress
from memguard._sizes import MIB

_END_MARK = bytes(BLOCK_BYTES)
_KINDS: dict[bytes, Kind] = {
    **dict.fromkeys(tarfile.REGULAR_TYPES, "file"),
    tarfile.DIRTYPE: "folder",
}


class TarReader(ArchiveReader):
    format, title = "tar", "tar archive"

    def __init__(self, path: str, packing: str | None) -> None:
        super().__init__(path)
        self.compression = packing

    def entries(self, on_progress: OnProgress) -> Iterator[Entry]:
        with open(self.path, "rb") as file:
            content = compression.reading(file, self.compression)
            offset = reported_offset = 0
            while (block := content.read(BLOCK_BYTES)) != _END_MARK:
                try:
                    entry, member, stored_bytes = _member_at(block, content)
                except tarfile.TarError as error:
                    raise ValueError(f"{error} at byte {offset:,}") from None
                yield entry
                self._skip(content, stored_bytes - member.offset)
                if (offset := offset + stored_bytes) > reported_offset + MIB:
                    on_progress(file.tell(), self.stored_bytes)
                    reported_offset = offset
            while rest := content.read(MIB):
                if rest.strip(b"\0"):
                    raise ValueError("more follows its end mark")

    def _skip(self, content: IO[bytes], size_bytes: int) -> None:
        """If the archive ends first, the next header is found missing."""
        if size_bytes < 0:
            raise ValueError("a member overlaps its own header")
        if not self.compression:
            content.seek(size_bytes, os.SEEK_CUR)
            return
        while size_bytes and (data := content.read(min(size_bytes, MIB))):
            size_bytes -= len(data)

    def write_members(self, members: Iterable[Stored], path: str) -> None:
        with (
            compression.writing(path, self.compression) as file,
            tarfile.open(fileobj=file, mode="w|") as archive,
        ):
            for member in members:
                is_parsed = isinstance(member.header, tarfile.TarInfo)
                header = (copy.copy if is_parsed else tar_headers.parsed)(member.header)
                header.size = member.size_bytes
                header.type = tarfile.REGTYPE if member.file else tarfile.DIRTYPE
                header.pax_headers = {
                    key: value
                    for key, value in header.pax_headers.items()
                    if key != "size" and not key.startswith("GNU.sparse")
                }
                archive.addfile(header, member.file)


class _Member:
    """Reads on in the archive from `offset` to `end`, both counted from the member's first header.

    The bytes in `unread` come first.
    """

    def __init__(self, content: IO[bytes], offset: int, end: int, unread: bytes = b"") -> None:
        self._content, self.offset, self._end, self._unread = content, offset, end, unread

    def read(self, size_bytes: int = sys.maxsize) -> bytes:
        if self._unread:
            data, self._unread = self._unread[:size_bytes], self._unread[size_bytes:]
            return data
        size_bytes = min(size_bytes, self._end - self.offset)
        if len(data := self._content.read(size_bytes)) < size_bytes:
            raise EOFError("it ends in the middle of a member")
        self.offset += size_bytes
        return data

    def opened(self) -> Any:
        return self


def _member_at(block: bytes, content: IO[bytes]) -> tuple[Entry, _Member, int]:
    """Its entry, what reads it, and the bytes that it takes in the archive."""
    if len(block) < BLOCK_BYTES:
        raise EOFError("it ends without its end mark")
    stored, usual = tar_headers.read_usual(block, content)
    if usual:
        member = _Member(content, len(stored), len(stored) + usual.size_bytes)
        kind = _KINDS.get(usual.type, "other")
        entry = Entry(usual.name, usual.size_bytes, kind, stored, member.opened)
        return entry, member, len(stored) + padded(usual.size_bytes)
    member = _Member(content, len(stored), sys.maxsize, stored)
    archive, header = tar_headers.open_at_member(member)
    kind, opener = _KINDS.get(header.type, "other"), functools.partial(archive.extractfile, header)
    size_bytes = header.size if kind == "file" else 0
    if size_bytes < 0:
        raise ValueError(f"a header claims {size_bytes:,} bytes")
    return Entry(header.name, size_bytes, kind, header, opener), member, archive.offset
