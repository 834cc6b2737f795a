"""The records of text and JSONL files: lines, which end at LF, CRLF or CR."""

from __future__ import annotations

import bisect
import codecs
import dataclasses
import functools
import itertools
import json
import re
import warnings
from array import array
from collections.abc import Iterator
from typing import Any

from memguard._corpus.options import InputOptions
from memguard._corpus.readers.base import Chunk, RecordSource, UnreadableRecord
from memguard._corpus.readers.spool import Spool
from memguard._corpus.source import CHUNK_BYTES, Source
from memguard._corpus.splitting import whole_lines
from memguard._corpus.summary import line_end_count
from memguard._corpus.text_scan import scan_sources
from memguard._errors import InputError, MemguardWarning

_ENCODING_FIX = "Name its encoding, or pass errors='replace' (--errors replace)"
_decode_json = json.JSONDecoder().raw_decode
_LINE_END = re.compile(rb"\r\n|\n|\r")


class TextRecords(RecordSource):
    """What lines and the rows of a CSV file share: a codec, and places to start reading from."""

    def __init__(self, source: Source, options: InputOptions) -> None:
        self.source, self._options = source, options
        self.path, self.paths, self.format = source.path, [source.path], source.format
        self._starts, self._offsets = array("q", [0]), array("q", [0])

    def start_for(self, index: int) -> int:
        return self._starts[bisect.bisect(self._starts, index) - 1]

    def _settle_codec(self) -> int:
        """Returns the number of lines."""
        # As text, a last record that is cut short is not refused here, and fails alone later.
        as_text = dataclasses.replace(self.source, format="text")
        scan = scan_sources([as_text if self._options.skips_bad_records else self.source])
        for finding in scan.findings:
            if finding.code == "encoding_guessed":
                warnings.warn(finding.message, MemguardWarning, stacklevel=2)
            is_strict = self._options.errors == "strict" and not self._options.skips_bad_records
            if finding.code == "invalid_bytes" and is_strict:
                raise InputError(f"{finding.message} {_ENCODING_FIX}")
        self.source = dataclasses.replace(self.source, codec=self.source.codec or scan.encoding)
        self._codec = str(self.source.codec) if self.source.unit_bytes == 1 else "utf-8"
        return scan.lines

    def _note_start(self, index: int, offset: int) -> None:
        if self.source.can_seek:
            self._starts.append(index)
            self._offsets.append(offset)

    def _chunks_from(self, start: int) -> Iterator[bytes]:
        return self.source.chunks(offset=self._offsets[bisect.bisect_left(self._starts, start)])

    def _decoded(self, data: bytes) -> str:
        try:
            return data.decode(self._codec, self._options.errors)
        except UnicodeDecodeError:
            raise _undecodable(self._codec) from None


class Lines(TextRecords):
    """Each is a `str` without its ending."""

    record_name = "line"

    def count_records(self) -> int:
        line_count, ended_count, offset = self._settle_codec(), 0, 0
        for block in whole_lines(self.source.chunks(), CHUNK_BYTES) if self.source.can_seek else ():
            ended_count, offset = ended_count + line_end_count(block), offset + len(block)
            if block.endswith((b"\n", b"\r")):
                self._note_start(ended_count, offset)
        return line_count

    def records(self, start: int) -> Iterator[Chunk]:
        blocks = whole_lines(self._chunks_from(start), CHUNK_BYTES)
        for block in blocks:
            if not block.endswith((b"\n", b"\r")) and (more := next(blocks, b"")):
                spool, block = _spooled_line(itertools.chain([block, more], blocks))
                yield Chunk([spool.size_bytes], functools.partial(self._load_long, spool))
            if lines := block.splitlines():
                yield Chunk([*map(len, lines)], functools.partial(self._load, lines))

    def _load(self, lines: list[bytes], start: int, stop: int) -> list[Any]:
        return self._decoded(b"\n".join(lines[start:stop])).split("\n")

    def _load_long(self, spool: Spool, _start: int, _stop: int) -> list[Any]:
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


class StreamedLines(Lines):
    """A line that is too long for one chunk comes as `LinePieces`."""

    def _load_long(self, spool: Spool, _start: int, _stop: int) -> list[Any]:
        return [LinePieces(spool, self._codec, self._options.errors)]


class JsonLines(Lines):
    """A blank line keeps its number, and gives no record."""

    def _load(self, lines: list[bytes], start: int, stop: int) -> list[Any]:
        texts = super()._load(lines, start, stop)
        try:
            return [_json_value(text) for text in texts if text and not text.isspace()]
        except (ValueError, RecursionError) as error:
            why = getattr(error, "msg", error)
            raise UnreadableRecord(f"it is not valid JSON ({why}). Mend or delete it") from None


def _json_value(text: str) -> Any:
    """As `json.loads`, whose look for white space at both ends takes longer than a small record."""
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
