"""Compressed files, which are recognized by their magic bytes rather than their names."""

from __future__ import annotations

import bz2
import gzip
import importlib
import io
import lzma
import re
import sys
from types import SimpleNamespace
from typing import IO, Any

from memguard._errors import import_extra

_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))|(?P<xz>\xfd7zXZ\x00)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
)
_INPUT_BYTES = 64 * 1024
_ENDED = SimpleNamespace(eof=True, unused_data=b"")


def compression_of(head: bytes) -> str | None:
    magic = _MAGIC.match(head)
    return magic.lastgroup if magic else None


def reading(file: IO[bytes], compression: str | None) -> Any:
    """A buffered reader of the content."""
    if compression == "zstd":
        zstd = _zstd()  # public dumps often use the largest window
        return zstd.open(file, options={zstd.DecompressionParameter.window_log_max: 31})
    if compression in ("bz2", "xz"):
        return io.BufferedReader(_StreamsReader(file, compression))
    return gzip.open(file) if compression else file


def writing(path: str, compression: str | None) -> Any:
    """Open for writing at the fastest compression level, since samples are temporary."""
    if compression == "zstd":
        return _zstd().open(path, "wb")
    if compression == "xz":
        return lzma.open(path, "wb", preset=0)
    if compression:
        return {"gzip": gzip, "bz2": bz2}[compression].open(path, "wb", compresslevel=1)
    return open(path, "wb")


class _StreamsReader(io.RawIOBase):
    """Reads concatenated streams. bz2.open and lzma.open stop silently at padding or damage."""

    def __init__(self, file: IO[bytes], compression: str) -> None:
        self._file = file
        self._start = bz2.BZ2Decompressor if compression == "bz2" else _xz_decompressor
        self._stream: Any = self._start()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = b""
        while not content:
            data = b""
            if self._stream.eof:
                data = self._stream.unused_data
                while not (data := data.lstrip(b"\0")):
                    if not (data := self._file.read(_INPUT_BYTES)):
                        self._stream = _ENDED
                        return 0
                self._stream = self._start()
            elif self._stream.needs_input and not (data := self._file.read(_INPUT_BYTES)):
                raise EOFError("it ends in the middle of a stream")
            content = self._stream.decompress(data, len(buffer))
        buffer[: len(content)] = content
        return len(content)


def _xz_decompressor() -> lzma.LZMADecompressor:
    return lzma.LZMADecompressor(lzma.FORMAT_XZ)


def _zstd() -> Any:
    if sys.version_info >= (3, 14):
        return import_extra("compression.zstd", "a zstd file")
    try:
        return importlib.import_module("backports.zstd")
    except ImportError:
        raise ImportError("a zstd file needs backports.zstd: pip install backports.zstd") from None
