"""The records of text and JSONL files: lines, which end at LF, CRLF or CR."""

from __future__ import annotations

import bisect
import codecs
import dataclasses
import functools
import itertools
import json
import re
from array import array
from collections.abc import Hashable, Iterator
from contextlib import suppress
from typing import Any

from memguard._corpus.options import InputOptions
from memguard._corpus.readers.base import Chunk, RecordSource, UnreadableRecord
from memguard._corpus.readers.spool import Spool
from memguard._corpus.source import CHUNK_BYTES, Source
from memguard._corpus.splitting import whole_lines
from memguard._corpus.summary import line_end_count
from memguard._corpus.text_scan import UNKNOWN_ENCODING, scan_text
from memguard._errors import InputError

_ENCODING_FIX = (
    "Name its encoding with encoding= (--encoding), such as 'cp1252'. If those bytes are only "
    "damage, pass errors='replace' (--errors replace)"
)
_SCHEMA_LINES = 50
_decode_json = json.JSONDecoder().raw_decode
_LINE_END = re.compile(rb"\r\n|\n|\r")


def check_text(source: Source, options: InputOptions) -> tuple[int, bool]:
    """Refuse undecodable text. Returns the line count, and whether the encoding is unknown."""
    # As text, a last record that is cut short is not refused here, and fails alone later.
    is_skipping = options.skips_bad_records
    scan = scan_text(dataclasses.replace(source, format="text") if is_skipping else source)
    is_unknown = scan.encoding == UNKNOWN_ENCODING
    if options.errors != "strict" or (is_skipping and not is_unknown):
        return scan.lines, is_unknown
    for finding in scan.findings:
        if finding.code == "invalid_bytes":
            raise InputError(f"{finding.message} {_ENCODING_FIX}")
    if (codec := source.chunk_codec) != "utf-8":
        line_count = 0
        try:
            for text in codecs.iterdecode(source.chunks(), codec):
                line_count += text.count("\n")
        except UnicodeDecodeError as error:
            number = line_count + error.object.count(b"\n", 0, error.start) + 1
            raise InputError(f"line {number:,} of {source.path}: {_undecodable(codec)}") from None
    return scan.lines, is_unknown


def decoded(data: bytes, source: Source, options: InputOptions) -> str:
    try:
        return data.decode(source.chunk_codec, options.errors)
    except UnicodeDecodeError:
        raise _undecodable(source.chunk_codec) from None


class TextRecords(RecordSource):
    """The base of the line and CSV readers: a source, and offsets that reading can start from."""

    def __init__(self, source: Source, options: InputOptions) -> None:
        self.source, self.options, self.stored_bytes = source, options, source.stored_bytes
        self.path, self.paths, self.format = source.path, [source.path], source.format
        self._starts, self._offsets = array("q", [0]), array("q", [0])

    def start_for(self, index: int) -> int:
        return self._starts[bisect.bisect(self._starts, index) - 1]

    def _note_start(self, index: int, offset: int) -> None:
        if self.source.can_seek:
            self._starts.append(index)
            self._offsets.append(offset)

    def _offset_of(self, start: int) -> int:
        return self._offsets[bisect.bisect_left(self._starts, start)]


class Lines(TextRecords):
    """Each record is a `str` without its line ending."""

    record_name = "line"
    streams_long_lines = False  # one that is too long for a chunk then comes as `LinePieces`

    def count_records(self) -> int:
        line_count, self.differs_from_format_2 = check_text(self.source, self.options)
        ended_count = offset = 0
        has_starts = self.source.can_seek and self.stored_bytes > CHUNK_BYTES
        for block in whole_lines(self.source.chunks(), CHUNK_BYTES) if has_starts else ():
            ended_count, offset = ended_count + line_end_count(block), offset + len(block)
            if block.endswith((b"\n", b"\r")):
                self._note_start(ended_count, offset)
        return line_count

    def records(self, start: int) -> Iterator[Chunk]:
        blocks = whole_lines(self.source.chunks(offset=self._offset_of(start)), CHUNK_BYTES)
        for block in blocks:
            if not block.endswith((b"\n", b"\r")) and (more := next(blocks, b"")):
                spool, block = _spooled_line(itertools.chain([block, more], blocks))
                yield Chunk([spool.size_bytes], functools.partial(self._load_long, spool))
            if lines := block.splitlines():
                yield Chunk([*map(len, lines)], functools.partial(self._load, lines))

    def _load(self, lines: list[bytes], start: int, stop: int) -> list[Any]:
        return decoded(b"\n".join(lines[start:stop]), self.source, self.options).split("\n")

    def _load_long(self, spool: Spool, _start: int, _stop: int) -> list[Any]:
        if self.streams_long_lines:
            return [LinePieces(spool, self.source.chunk_codec, self.options.errors)]
        return self._load([spool.read()], 0, 1)


class LinePieces:
    """A long line, which gives its text piece by piece."""

    def __init__(self, spool: Spool, codec: str, errors: str) -> None:
        self._spool, self._codec, self._errors = spool, codec, errors

    def __iter__(self) -> Iterator[str]:
        try:
            yield from codecs.iterdecode(self._spool.pieces(), self._codec, self._errors)
        except UnicodeDecodeError:
            raise _undecodable(self._codec) from None


class JsonLines(Lines):
    """A blank line keeps its number, and gives no record."""

    @property
    def schema(self) -> Hashable:  # type: ignore[override]
        keys: set[str] = set()
        for line in self.source.head.splitlines()[:_SCHEMA_LINES]:
            with suppress(ValueError, TypeError, RecursionError, AttributeError):
                keys.update(json.loads(line).keys())
        return frozenset(keys)

    def _load(self, lines: list[bytes], start: int, stop: int) -> list[Any]:
        texts = super()._load(lines, start, stop)
        try:
            return [_json_value(text) for text in texts if text and not text.isspace()]
        except (ValueError, RecursionError) as error:
            why = getattr(error, "msg", error)
            raise UnreadableRecord(f"it is not valid JSON ({why}). Fix or delete it") from None


def _json_value(text: str) -> Any:
    """Like `json.loads`, without its whitespace handling, which dominates for a small record."""
    try:
        value, end = _decode_json(text)
        if end == len(text):
            return value
    except ValueError:
        pass
    return json.loads(text)


def _undecodable(codec: str) -> UnreadableRecord:
    return UnreadableRecord(f"it is not valid {codec}. {_ENCODING_FIX}")


def _spooled_line(blocks: Iterator[bytes]) -> tuple[Spool, bytes]:
    """The first line, and what follows it in the block where it ends."""
    spool = Spool()
    for block in blocks:
        ending = _LINE_END.search(block)
        spool.write(block[: ending.start()] if ending else block)
        if ending:
            return spool, block[ending.end() :]
    return spool, b""
