"""Tar archives, compressed or not."""

from __future__ import annotations

import copy
import functools
import tarfile
from collections.abc import Iterable, Iterator
from typing import Any

from memguard._corpus import compression
from memguard._corpus.readers.archive import ArchiveReader, Entry, Kind, Stored
from memguard._corpus.source import OnProgress
from memguard._sizes import MIB

_EXTENSION_TYPES = b"xXgLK"  # long names and PAX's fields, which stand before a member's header


class TarReader(ArchiveReader):
    format, title = "tar", "tar archive"

    def __init__(self, path: str, compression_name: str | None) -> None:
        super().__init__(path)
        self.compression = compression_name

    def entries(self, on_progress: OnProgress) -> Iterator[Entry]:
        with open(self.path, "rb") as file:
            content = compression.reading(file, self.compression)
            mode: Any = "r|" if self.compression else "r:"
            archive: Any = tarfile.open(None, mode, content, tarinfo=_Header)  # noqa: SIM115
            while header := archive.next():
                archive.members.clear()  # or it would keep every header
                if header.size < 0 or archive.offset < header.offset_data:
                    raise ValueError(f"the header of {header.name} is damaged")
                kind: Kind = "file" if header.isreg() else "folder" if header.isdir() else "other"
                opener = functools.partial(archive.extractfile, header)
                yield Entry(header.name, header.size * header.isreg(), kind, header, opener)
                on_progress(file.tell(), self.stored_bytes)
            while rest := archive.fileobj.read(MIB):
                if rest.strip(b"\0"):
                    raise ValueError("more follows its end mark")

    def write_members(self, members: Iterable[Stored], path: str) -> None:
        with (
            compression.writing(path, self.compression) as file,
            tarfile.open(fileobj=file, mode="w|") as archive,
        ):
            for member in members:
                header = copy.copy(member.header)
                header.size = member.size_bytes
                header.type = tarfile.REGTYPE if member.file else tarfile.DIRTYPE
                header.pax_headers = {
                    key: value
                    for key, value in header.pax_headers.items()
                    if key != "size" and not key.startswith("GNU.sparse")
                }
                archive.addfile(header, member.file)


class _Header(tarfile.TarInfo):
    __slots__ = ()

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        """tarfile takes a header that is damaged or missing for the end of the archive."""
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise ValueError(f"{error} at byte {archive.offset:,}") from None

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        """tarfile would read an extension of any claimed size into memory."""
        if self.size < 0 or (self.type in _EXTENSION_TYPES and self.size > MIB):
            raise ValueError(f"a header claims {self.size:,} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]
