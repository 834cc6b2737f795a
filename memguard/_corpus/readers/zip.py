"""Zip archives. The directory is parsed here, since ZipFile keeps all of it in memory."""

from __future__ import annotations

import functools
import stat
import struct
import zipfile
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import IO, Any

from memguard._corpus.readers.archive import ArchiveReader, Entry, Kind, Stored
from memguard._corpus.source import OnProgress
from memguard._sizes import KIB, MIB

_END = struct.Struct("<4s6xHLLH")  # entries, the directory's size and offset, a comment's length
_END_64, _LOCATOR_BYTES = struct.Struct("<4s28xQQQ"), 20
_ENTRY = struct.Struct("<4sxB2xHHHHLLLHHH4xLL")
_LOCAL = struct.Struct("<4s22xHH")
_IN_EXTRA = 0xFFFFFFFF  # the real value is in the Zip64 extra field
# zipfile does not limit these codecs' output, and 40 bytes of bzip2 can expand to 45 MB.
_MAX_INPUT_BYTES = {zipfile.ZIP_BZIP2: 32, zipfile.ZIP_LZMA: 2 * KIB}
_IS_ENCRYPTED, _IS_UTF8 = 0x1, 0x800


class ZipReader(ArchiveReader):
    format, title = "zip", "zip archive"

    def entries(self, on_progress: OnProgress) -> Iterator[Entry]:
        with open(self.path, "rb") as directory, open(self.path, "rb") as file:
            count, start, end, shift = self._find_directory(directory)
            directory.seek(start)
            seen_count = 0
            while directory.tell() < end:
                header = self._next_header(directory)
                header.header_offset += shift
                kind: Kind = "file"
                if header.filename.endswith("/"):
                    kind = "folder"
                elif stat.S_ISLNK(header.external_attr >> 16):
                    kind = "other"
                opener = functools.partial(_open_member, file, header)
                yield Entry(header.filename, header.file_size, kind, header, opener)
                seen_count += 1
                on_progress(directory.tell() - start, end - start)
            if (seen_count - count) % (1 << 16) and count != 0xFFFF:  # old writers wrap the count
                raise ValueError(f"it lists {seen_count:,} of {count:,} members")

    def check(self, entry: Entry) -> None:
        file = entry.open()
        while file.read(MIB):  # the checksum is tested at the end
            pass

    def write_members(self, members: Iterable[Stored], path: str) -> None:
        with zipfile.ZipFile(path, "w") as archive:
            for real, size_bytes, file in members:
                header = zipfile.ZipInfo(real.filename, real.date_time)
                header.compress_type, header.file_size = real.compress_type, size_bytes
                header.create_system, header.external_attr = real.create_system, real.external_attr
                with archive.open(header, "w") as out:
                    for start in range(0, size_bytes, MIB):
                        out.write(file.read(min(MIB, size_bytes - start)) if file else b"")

    def _find_directory(self, file: IO[bytes]) -> tuple[int, int, int, int]:
        """The directory's entry count, start and end, and the size of any prefix to the archive."""
        tail_start = file.seek(max(self.stored_bytes - 65 * KIB, 0))
        tail = file.read()
        at = tail.rfind(b"PK\5\6")
        if at < 0 or at + _END.size > len(tail):
            raise ValueError("its directory is missing")
        _, count, size_bytes, offset, _ = _END.unpack_from(tail, at)
        if at >= _LOCATOR_BYTES and tail.startswith(b"PK\6\7", at - _LOCATOR_BYTES):
            if (at := tail.rfind(b"PK\6\6", 0, at)) < 0:
                raise ValueError("its Zip64 directory is missing")
            _, count, size_bytes, offset = _END_64.unpack_from(tail, at)
        end = tail_start + at
        shift = end - size_bytes - offset
        # A file that was cut short may end with an archive that was one of its members.
        file.seek(0)
        if shift < 0 or (shift and file.read(4) == b"PK\3\4"):
            raise ValueError("its directory is not where it should be")
        return count, end - size_bytes, end, shift

    def _next_header(self, file: IO[bytes]) -> zipfile.ZipInfo:
        magic, system, flags, method, time, date, crc, *figures = _ENTRY.unpack(
            file.read(_ENTRY.size)
        )
        packed_bytes, size_bytes, *lengths, attributes, offset = figures
        if magic != b"PK\1\2":
            raise ValueError("an entry of its directory is damaged")
        name, extra, _ = map(file.read, lengths)
        day = ((date >> 9) + 1980, date >> 5 & 15, date & 31)
        clock = (time >> 11, time >> 5 & 63, (time & 31) * 2)
        header = zipfile.ZipInfo(name.decode("utf-8" if flags & _IS_UTF8 else "cp437"), day + clock)
        if flags & _IS_ENCRYPTED:
            raise self.refusal(f"{header.filename} is encrypted", "Unpack it, and give the folder")
        header.create_system, header.external_attr = system, attributes
        header.flag_bits, header.compress_type, header.CRC = flags, method, crc
        large = _zip64_figures(extra)
        header.file_size, header.compress_size, header.header_offset = (
            next(large, each) if each == _IN_EXTRA else each
            for each in (size_bytes, packed_bytes, offset)
        )
        return header


def _zip64_figures(extra: bytes) -> Iterator[int]:
    while len(extra) >= 4:
        kind, length = struct.unpack_from("<HH", extra)
        if kind == 1:
            yield from struct.unpack_from(f"<{length // 8}Q", extra, 4)
        extra = extra[4 + length :]


def _open_member(file: IO[bytes], header: zipfile.ZipInfo) -> Any:
    file.seek(header.header_offset)
    magic, name_bytes, extra_bytes = _LOCAL.unpack(file.read(_LOCAL.size))
    if magic != b"PK\3\4":
        raise ValueError(f"the header of {header.filename} is damaged")
    file.seek(name_bytes + extra_bytes, 1)
    if max_bytes := _MAX_INPUT_BYTES.get(header.compress_type):
        limited: Any = SimpleNamespace(
            read=lambda size_bytes: file.read(min(size_bytes, max_bytes)), seekable=lambda: False
        )
        return zipfile.ZipExtFile(limited, "r", header)
    return zipfile.ZipExtFile(file, "r", header)
