"""Opens a file: its compression, its format by its first bytes, and the encoding of its text."""

from __future__ import annotations

import codecs
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from memguard._corpus import compression
from memguard._corpus.options import Format, codec_name
from memguard._errors import InputError
from memguard._sizes import KIB

PathLike = str | os.PathLike[str]
OnProgress = Callable[[float, float], object]

CHUNK_BYTES = 256 * KIB  # small enough to stay in the processor's cache

_MAGIC: dict[Format, bytes] = {
    "parquet": rb"PAR1[\x00-\x1f]",
    # Before Arrow 0.15, a stream began with the length of its schema and that table's layout.
    "arrow": rb"ARROW1\x00|\xff\xff\xff\xff|...\0[\x10\x14]\0{5,9}\x0a\0[\x0c\x0e]\0\x06\0",
    "npy": rb"\x93NUMPY",
    "hdf5": rb"(?:.{512}|.{1024}|.{2048})?\x89HDF\r\n\x1a\n",
    "zip": rb"PK\x03\x04|PK\x05\x06",
    "tar": rb".{257}ustar[\x00 ]",
}
_ANY_MAGIC = re.compile(b"|".join(b"(?P<%s>%s)" % (n.encode(), m) for n, m in _MAGIC.items()), re.S)
# UTF-32's come first, since one begins with UTF-16's.
_BOMS = {
    codec: "\ufeff".encode(codec)
    for codec in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")
}
_CONTROL_BYTES = bytes([*range(0x09), *range(0x0E, 0x1A)])
_CHECKED_BYTES = 64 * KIB
_PDF, _GIT_LFS = b"%PDF-", b"version https://git-lfs"
UNUSUAL_STARTS = (_PDF, _GIT_LFS, codecs.BOM_UTF8)  # of files that are valid UTF-8 without NUL


def ignore_progress(_done: float, _total: float) -> None:
    pass


class NoRecords(InputError):
    """The file is valid, but has no lines or rows. It can be a record itself."""


@dataclass(frozen=True)
class Source:
    path: str
    stored_bytes: int
    compression: str | None
    bom: bytes
    codec: str | None  # None if neither the file nor the user names one; UTF-8 is then tried
    format: Format  # "text" unless the magic bytes name another format

    @property
    def head(self) -> bytes:
        """The first chunk. It is not cached, since a folder may have millions of files."""
        with _opened(self.path) as (_, content, _):
            head: bytes = content.read(CHUNK_BYTES)[len(self.bom) :]
        return head.decode(str(self.codec), "ignore").encode() if self.unit_bytes > 1 else head

    @property
    def unit_bytes(self) -> int:
        """The size of the encoding's code unit."""
        return {"utf-16": 2, "utf-32": 4}.get((self.codec or "")[:6], 1)

    @property
    def encoding(self) -> str:
        """What `open` takes for this file."""
        codec = self.codec or "utf-8"
        return codec if not self.bom else "utf-8-sig" if codec == "utf-8" else codec[:6]

    @property
    def chunk_codec(self) -> str:
        """The encoding of what `chunks` yields."""
        return self.codec if self.codec and self.unit_bytes == 1 else "utf-8"

    @property
    def can_seek(self) -> bool:
        """Whether an offset in what `chunks` gives is one in the file."""
        return not self.compression and self.unit_bytes == 1

    def chunks(self, on_progress: OnProgress | None = None, offset: int = 0) -> Iterator[bytes]:
        """The content from `offset` after its BOM, never cut inside a UTF-8 character or a CRLF.

        UTF-16 and UTF-32 come as UTF-8, so that callers can look for ASCII bytes.
        """
        with _opened(self.path) as (file, content, _):
            content.read(len(self.bom))
            if self.can_seek:
                content.seek(offset, os.SEEK_CUR)
                offset = 0
            is_wide = self.unit_bytes > 1
            for chunk in _transcoded(content, str(self.codec)) if is_wide else _whole(content):
                if offset < len(chunk):
                    yield chunk[offset:]
                offset = max(offset - len(chunk), 0)
                if on_progress:
                    on_progress(file.tell(), self.stored_bytes)

    def stored_form(self, data: bytes) -> bytes:
        """Undo what `chunks` does to UTF-16 and UTF-32."""
        return data.decode().encode(str(self.codec)) if self.unit_bytes > 1 else data


def open_source(path: str, encoding: str | None = None, expected: Format = "text") -> Source:
    """`expected` is the format to assume if the file has no known magic bytes."""
    stored_bytes = regular_size(path)
    with _opened(path) as (_, content, compression_name):
        head = content.read(_CHECKED_BYTES)
    if head.startswith(_GIT_LFS):
        raise InputError(f"{path}: this is only Git LFS's pointer to the data. Run `git lfs pull`")
    magic: Any = _ANY_MAGIC.match(head)
    if head and (format := magic.lastgroup if magic else expected) != "text":
        return Source(path, stored_bytes, compression_name, b"", None, format)
    if head.startswith(_PDF):
        raise NoRecords(f"{path}: this is a PDF. Extract its text, or give a folder of such files")
    bom, own_codec = _bom_and_codec(head)
    codec = encoding and codec_name(encoding)
    # A BOM outranks `encoding`, which may be meant for the other files of a folder.
    if not codec or bom or (own_codec or "").startswith(codec):
        codec = own_codec
    head = head[len(bom) :]
    if codec and codec.startswith(("utf-16", "utf-32")):
        codec = codec if codec.endswith("e") else f"{codec}-le"
        head = head.decode(codec, "ignore").encode()
    if not head:
        raise InputError(f"{path}: the file is empty. Check the step that wrote it")
    if _is_binary(head):
        raise NoRecords(
            f"{path}: this is binary data, in no format that memguard reads by records. Give a "
            "folder of such files, pass records='files' (--records files), or forecast by a "
            "count: memguard.estimate(build, n)"
        )
    return Source(path, stored_bytes, compression_name, bom, codec, "text")


def regular_size(path: str) -> int:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{path}: no such file. Check the path and the working folder") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: it cannot be read ({error}). Check the path") from None
    if not stat.S_ISREG(status.st_mode):
        raise InputError(
            f"{path}: this is a pipe or a device, and memguard reads its input more than once. "
            "Save it to a file first"
        )
    return status.st_size


def read_whole_characters(content: Any, size_bytes: int) -> bytes:
    """Read `size_bytes`, and up to three more bytes to finish a UTF-8 character or a CRLF."""
    data: bytes = content.read(size_bytes)
    if data.endswith(b"\r") and content.peek(1)[:1] == b"\n":
        data += content.read(1)
    for _ in range(3):
        if data[-1:] >= b"\x80" and b"\x80" <= content.peek(1)[:1] <= b"\xbf":
            data += content.read(1)
    return data


def _bom_and_codec(head: bytes) -> tuple[bytes, str | None]:
    """Without a BOM, UTF-16 and UTF-32 show in the NUL bytes beside their ASCII characters."""
    for codec, bom in _BOMS.items():
        if head.startswith(bom):
            return bom, codec
    order = "be" if head[::2].count(0) > head[1::2].count(0) else "le"
    for codec in ("utf-32-le", "utf-32-be", f"utf-16-{order}") if 0 in head else ():
        text = head.decode(codec, "replace")
        is_text = text.isascii() or (re.search("[ \r\n]", text) and _is_binary(head))
        if is_text and not re.search(r"[\x00-\x08\ufffd]", text[:-1]):
            return b"", codec
    return b"", None


def _is_binary(head: bytes) -> bool:
    """Whether over 2% of it is control characters that text does not use."""
    return len(head) - len(head.translate(None, _CONTROL_BYTES)) > 2 + len(head) / 50


@contextmanager
def _opened(path: str) -> Iterator[tuple[Any, Any, str | None]]:
    """Yield the file, its content and its compression. Read errors become `InputError`."""
    compression_name = None
    try:
        with open(path, "rb") as file:
            compression_name = compression.compression_of(file.peek(16))
            yield file, compression.reading(file, compression_name), compression_name
    except PermissionError:
        raise InputError(f"{path}: you may not read it. Check its permissions") from None
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path}: it is cut short or is not {error.encoding} ({error.reason}). Copy it again, "
            "or name its encoding with encoding= (--encoding)"
        ) from None
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # each decompressor has error classes of its own
        if not compression_name:
            raise
        raise InputError(
            f"{path}: this {compression_name} file is truncated or damaged ({error}). Copy it again"
        ) from None


def _whole(content: Any) -> Iterator[bytes]:
    while chunk := read_whole_characters(content, CHUNK_BYTES):
        yield chunk


def _transcoded(content: Any, codec: str) -> Iterator[bytes]:
    pending = ""
    for text in codecs.iterdecode(iter(lambda: content.read(CHUNK_BYTES), b""), codec):
        text, pending = pending + text.removesuffix("\r"), "\r" * text.endswith("\r")
        yield text.encode()
    yield pending.encode()
