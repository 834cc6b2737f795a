"""Compressed files, told by their first bytes and not by their names."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import re
from types import SimpleNamespace
from typing import IO, Any

from memguard._errors import import_extra

_MAGIC = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
}
_INPUT_BYTES = 64 * 1024
_ENDED = SimpleNamespace(eof=True, unused_data=b"")
_ZSTD_INPUT_BYTES = 256  # its reader has no output limit, and 4 bytes can stand for 128 KiB


def compression_of(head: bytes) -> str | None:
    return next((name for name, magic in _MAGIC.items() if re.match(magic, head)), None)


def reading(file: IO[bytes], compression: str | None) -> Any:
    """A buffered reader of the content."""
    if compression == "zstd":
        return io.BufferedReader(_ZstdReader(file))
    if compression in ("bz2", "xz"):
        return io.BufferedReader(_StreamsReader(file, compression))
    return gzip.open(file) if compression else file


def writing(path: str, compression: str | None) -> Any:
    """At the quickest level, since samples are soon thrown away."""
    if compression == "zstd":
        return import_extra("zstandard", "a zstd file").open(path, "wb")
    if compression == "xz":
        return lzma.open(path, "wb", preset=0)
    if compression:
        return {"gzip": gzip, "bz2": bz2}[compression].open(path, "wb", compresslevel=1)
    return open(path, "wb")


class _StreamsReader(io.RawIOBase):
    """The standard library's readers stop without a word at padding or a damaged later stream."""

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


class _ZstdReader(io.RawIOBase):
    """zstandard's own stream reader takes a file that was cut short for a whole one."""

    def __init__(self, file: IO[bytes]) -> None:
        zstandard = import_extra("zstandard", "a zstd file")
        self._file, self._ready = file, memoryview(b"")
        self._decompressor = zstandard.ZstdDecompressor(max_window_size=1 << 31)
        self._frame = self._decompressor.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._ready:
            is_between_frames = self._frame.eof
            data = is_between_frames and self._frame.unused_data
            if not (data := data or self._file.read(_ZSTD_INPUT_BYTES)):
                if is_between_frames:
                    return 0
                raise EOFError("it ends in the middle of a frame")
            if is_between_frames:
                self._frame = self._decompressor.decompressobj()
            self._ready = memoryview(self._frame.decompress(data))
        count = min(len(buffer), len(self._ready))
        buffer[:count], self._ready = self._ready[:count], self._ready[count:]
        return count
