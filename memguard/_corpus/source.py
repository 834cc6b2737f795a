"""Opens a text file of any encoding or compression, and refuses what is not one."""

from __future__ import annotations

import codecs
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from memguard._corpus import compression, encoding, json_shape
from memguard._corpus.names import stem_and_ending
from memguard._corpus.options import Format as Format
from memguard._errors import InputError
from memguard._sizes import KIB

PathLike = str | os.PathLike[str]
OnProgress = Callable[[float, float], object]

CHUNK_BYTES = 256 * KIB  # small enough to stay in the processor's cache

_TEXT_FORMATS: dict[str, Format] = {
    **dict.fromkeys(("csv", "tsv", "tab", "psv"), "csv"),
    **dict.fromkeys(("jsonl", "ndjson", "json"), "jsonl"),
}
_MAGIC: dict[Format, bytes] = {
    "parquet": rb"PAR1[\x00-\x1f]",
    "arrow": rb"ARROW1\x00|\xff\xff\xff\xff",
    "npy": rb"\x93NUMPY",
    "hdf5": rb"(?s)(.{512}|.{1024}|.{2048})?\x89HDF\r\n\x1a\n",
    "zip": rb"PK\x03\x04|PK\x05\x06",
    "tar": rb"(?s).{257}ustar[\x00 ]",
}
_MAGIC_BYTES = 4 * KIB
_CONTROL_BYTES = bytes([*range(0x09), *range(0x0E, 0x1A)])


class NotText(InputError):
    """The file is sound, but holds no records. A folder of such files can be read whole."""


@dataclass(frozen=True)
class Source:
    path: str
    stored_bytes: int
    compression: str | None
    mark: bytes  # the byte order mark
    codec: str | None  # None until a scan has told UTF-8 from a legacy encoding
    format: Format

    @property
    def head(self) -> bytes:
        """The first chunk. It is read anew, since a folder's heads may not fit in memory."""
        with _opened(self.path, self.compression) as (_, content):
            head: bytes = content.read(CHUNK_BYTES)[len(self.mark) :]
        return head.decode(str(self.codec), "ignore").encode() if self.unit_bytes > 1 else head

    @property
    def unit_bytes(self) -> int:
        """Of the encoding's smallest character."""
        return {"utf-16": 2, "utf-32": 4}.get((self.codec or "")[:6], 1)

    @property
    def can_seek(self) -> bool:
        """Whether an offset in what `chunks` gives is one in the file."""
        return not self.compression and self.unit_bytes == 1

    def chunks(self, on_progress: OnProgress | None = None, offset: int = 0) -> Iterator[bytes]:
        """The content after its mark, never cut inside a UTF-8 character or a CRLF.

        UTF-16 and UTF-32 come as UTF-8, so that callers can look for ASCII bytes. Only a source
        that `can_seek` takes an `offset`.
        """
        with _opened(self.path, self.compression) as (file, content):
            content.read(len(self.mark))
            if offset:
                content.seek(offset, os.SEEK_CUR)
            is_wide = self.unit_bytes > 1
            for chunk in _transcoded(content, str(self.codec)) if is_wide else _whole(content):
                yield chunk
                if on_progress:
                    on_progress(file.tell(), self.stored_bytes)

    def stored_form(self, data: bytes) -> bytes:
        """Undo what `chunks` does to UTF-16 and UTF-32."""
        return data.decode().encode(str(self.codec)) if self.unit_bytes > 1 else data


def list_files(paths: PathLike | Sequence[PathLike]) -> list[str]:
    """The files named, with each folder replaced by the visible files under it that hold data."""
    files = []
    for given in [paths] if isinstance(paths, (str, os.PathLike)) else paths:
        path = os.fspath(given)
        if not os.path.isdir(path):
            files.append(path)
            continue
        found = [
            str(file)
            for file in sorted(Path(path).rglob("*"))
            if not any(part.startswith(".") for part in file.relative_to(path).parts)
            and file.is_file()
            and file.stat().st_size
        ]
        if not found:
            raise InputError(f"{path}: this folder holds no data. Give one with text files in it")
        files += found
    if not files:
        raise InputError("no file was given")
    return files


def sniff(path: str) -> tuple[str | None, Format | None]:
    """The compression, and the format if the first bytes are those of one that is not text."""
    regular_size(path)
    with _opened(path, None) as (file, _):
        packing = compression.compression_of(file.read(16))
    with _opened(path, packing) as (_, content):
        head = content.read(_MAGIC_BYTES)
    if re.match(rb"version \S+git-lfs", head):
        raise InputError(f"{path}: this is only Git LFS's pointer to the data. Run `git lfs pull`")
    return packing, next((name for name, magic in _MAGIC.items() if re.match(magic, head)), None)


def open_source(path: str, codec: str | None = None, format: Format | None = None) -> Source:
    """As `open_text`, and a JSON file must have a record on each line."""
    source = open_text(path, codec, format)
    if source.format == "jsonl":
        refuse_json_document(source)
    return source


def open_text(path: str, codec: str | None = None, format: Format | None = None) -> Source:
    packing, other_format = sniff(path)
    if other_format:
        raise InputError(
            f"{path}: its format is {other_format}, and this needs lines of text. Export the text "
            "to a file, one record a line"
        )
    with _opened(path, packing) as (_, content):
        raw_head = content.read(CHUNK_BYTES)
    if re.match(rb"%PDF-\d", raw_head):
        raise NotText(f"{path}: this is a PDF. Extract its text, or give a folder of such files")
    mark, found_codec = encoding.mark_and_codec(raw_head)
    codec = codec and encoding.checked_name(codec)
    if not codec or (found_codec or "").startswith(codec):
        codec = found_codec or codec
    head = raw_head[len(mark) :]
    if (codec or "").startswith(("utf-16", "utf-32")):
        codec = f"{codec}-le" if codec in ("utf-16", "utf-32") else str(codec)
        head = head.decode(codec, "ignore").encode()
    if not head:
        raise InputError(f"{path}: the file is empty. Check the step that wrote it")
    if _is_binary(head[: 64 * KIB]):
        raise NotText(
            f"{path}: this is binary data, in no format that memguard reads by records. Give a "
            "folder of such files, or forecast by a count: memguard.estimate(build, n)"
        )
    format = format or _TEXT_FORMATS.get(stem_and_ending(path)[1], "text")
    return Source(path, regular_size(path), packing, mark, codec, format)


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


def refuse_json_document(source: Source) -> None:
    if problem := json_shape.why_not_lines(source.head):
        raise NotText(f"{source.path}: {problem}")


def _is_binary(head: bytes) -> bool:
    """Whether over 2% of it is control characters that text does not use."""
    return len(head) - len(head.translate(None, _CONTROL_BYTES)) > 2 + len(head) / 50


@contextmanager
def _opened(path: str, packing: str | None) -> Iterator[tuple[Any, Any]]:
    """The file and its content, with every failure to read it worded for the user."""
    try:
        with open(path, "rb") as file:
            yield file, compression.reading(file, packing)
    except PermissionError:
        raise InputError(f"{path}: you may not read it. Check its permissions") from None
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path}: it is cut short or is not {error.encoding} ({error.reason}). Copy it again, "
            "or name its encoding"
        ) from None
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # each decompressor has error classes of its own
        if not packing:
            raise
        raise InputError(
            f"{path}: this {packing} file is truncated or damaged ({error}). Copy it again"
        ) from None


def read_whole_characters(content: Any, size_bytes: int) -> bytes:
    """So many bytes, and up to three more that finish a UTF-8 character or a CRLF."""
    data: bytes = content.read(size_bytes)
    if data.endswith(b"\r") and content.peek(1)[:1] == b"\n":
        data += content.read(1)
    for _ in range(3):
        if data[-1:] >= b"\x80" and b"\x80" <= content.peek(1)[:1] <= b"\xbf":
            data += content.read(1)
    return data


def _whole(content: Any) -> Iterator[bytes]:
    while chunk := read_whole_characters(content, CHUNK_BYTES):
        yield chunk


def _transcoded(content: Any, codec: str) -> Iterator[bytes]:
    decoder, held = codecs.getincrementaldecoder(codec)(), ""
    while chunk := content.read(CHUNK_BYTES):
        text = held + decoder.decode(chunk)
        held = "\r" if text.endswith("\r") else ""
        if text := text.removesuffix(held):
            yield text.encode()
    if text := held + decoder.decode(b"", final=True):
        yield text.encode()
