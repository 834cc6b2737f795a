"""Reads the headers of a tar archive.

tarfile takes longer over a header than all else that a scan does with a small member. So the usual
headers are read here, and only rare or damaged ones are left to it.
"""

from __future__ import annotations

import io
import os
import tarfile
import zlib
from typing import IO, Any, NamedTuple

from memguard._sizes import MIB

BLOCK_BYTES = tarfile.BLOCKSIZE
_NAME, _SIZE, _CHECKSUM = slice(0, 100), slice(124, 136), slice(148, 156)
_TYPE, _PREFIX = slice(156, 157), slice(345, 500)
_USUAL_TYPES = (tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE)
_EXTENSION_TYPES = b"xXgLK"  # long names and PAX's fields, which stand before a member's header
_LONGEST_EXTENSION_BYTES = MIB
_ADLER_MODULUS = 65521


class UsualHeader(NamedTuple):
    name: str
    type: bytes
    size_bytes: int


def read_usual(first_block: bytes, content: IO[bytes]) -> tuple[bytes, UsualHeader | None]:
    """All the bytes that were read for this member, and what they say unless tarfile must tell."""
    stored = block = first_block
    try:
        size_bytes, long_name = _checked_size(block), None
        if block[_TYPE] in (b"x", b"L") and size_bytes <= _LONGEST_EXTENSION_BYTES:
            stored += content.read(padded(size_bytes) + BLOCK_BYTES)
            extension = stored[BLOCK_BYTES : BLOCK_BYTES + size_bytes]
            long_name = _pax_path(extension) if block[_TYPE] == b"x" else _text(extension)
            size_bytes = _checked_size(block := stored[BLOCK_BYTES + padded(size_bytes) :])
    except ValueError:
        return stored, None
    if (kind := block[_TYPE]) not in _USUAL_TYPES:
        return stored, None
    name = long_name or _text(block[_NAME])
    if not long_name and block[_PREFIX.start]:
        name = f"{_text(block[_PREFIX])}/{name}"
    if kind == tarfile.REGTYPE:
        return stored, UsualHeader(name, kind, size_bytes)
    return stored, UsualHeader(name.rstrip("/") if kind == tarfile.DIRTYPE else name, kind, 0)


def open_at_member(content: Any) -> tuple[tarfile.TarFile, tarfile.TarInfo]:
    """tarfile's view of the member that `content` starts with. It reads no further ahead."""
    archive = tarfile.open(fileobj=content, mode="r|", bufsize=BLOCK_BYTES, tarinfo=_StrictHeader)  # noqa: SIM115
    if (header := archive.next()) is None:
        raise ValueError("a header is missing")
    return archive, header


def parsed(stored: bytes) -> tarfile.TarInfo:
    return open_at_member(io.BytesIO(stored))[1]


def padded(size_bytes: int) -> int:
    return size_bytes + -size_bytes % BLOCK_BYTES


class _StrictHeader(tarfile.TarInfo):
    """tarfile would read an extension of any claimed size into memory."""

    __slots__ = ()

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        is_extension = self.type in _EXTENSION_TYPES
        if self.size < 0 or (is_extension and self.size > _LONGEST_EXTENSION_BYTES):
            raise ValueError(f"a header claims {self.size:,} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]


def _checked_size(block: bytes) -> int:
    """The checksum adds up the block's bytes, with eight spaces in place of its own."""
    total = (zlib.adler32(block) & 0xFFFF) - 1  # as sum(block), in a tenth of the time
    total += 8 * ord(" ") - sum(block[_CHECKSUM])
    size_bytes = int(block[_SIZE].rstrip(b" \0"), 8)
    is_wrong = (total - int(block[_CHECKSUM].rstrip(b" \0"), 8)) % _ADLER_MODULUS
    if is_wrong or len(block) != BLOCK_BYTES or size_bytes < 0:
        raise ValueError("not a usual header")
    return size_bytes


def _pax_path(extension: bytes) -> str | None:
    """Each field is a line, "LENGTH KEY=VALUE". Some change where the member's content lies."""
    *lines, rest = extension.split(b"\n")
    path = None
    for line in lines:
        length, _, field = line.partition(b" ")
        if rest or int(length) != len(line) + 1 or field.startswith((b"size", b"GNU", b"hdr")):
            raise ValueError("not a usual field")
        if field.startswith(b"path="):
            path = field.removeprefix(b"path=").decode().rstrip("/")
    return path


def _text(field: bytes) -> str:
    return os.fsdecode(field.partition(b"\0")[0])
