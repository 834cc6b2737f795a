"""One pass over whole text files, in bounded memory."""

from __future__ import annotations

import collections
import json
import os
import re

from memguard._corpus.findings import Finding
from memguard._corpus.options import Format
from memguard._corpus.parallel_summary import summarize_ranges
from memguard._corpus.scan import Scan
from memguard._corpus.source import CHUNK_BYTES, UNUSUAL_STARTS, OnProgress, Source, ignore_progress
from memguard._corpus.summary import CHAR_BYTES, Summary, line_end_count, summarize
from memguard._errors import InputError

UNKNOWN_ENCODING = "unknown"
_CHECKED_CHUNKS = 4  # at the end of a JSONL file, whose last record may be cut short
_SMALL_FILE_BYTES = CHUNK_BYTES // 4
_READING = os.O_RDONLY | getattr(os, "O_BINARY", 0)


def scan_text(source: Source, on_progress: OnProgress = ignore_progress) -> Scan:
    tally, offset = _Tally(source), 0
    for summary in summarize_ranges(source, source.stored_bytes - _CHECKED_CHUNKS * CHUNK_BYTES):
        tally.add_range(summary, offset)
        offset += summary.size_bytes
        on_progress(offset, source.stored_bytes)
    for chunk in source.chunks(on_progress, offset):
        tally.add_chunk(chunk)
    return tally.result()


def scan_if_small(path: str, format: Format) -> Scan | None:
    """What `scan_text` would find, at a tenth of its cost for each file, if it is plain UTF-8."""
    try:
        descriptor = os.open(path, _READING)
        try:
            text = os.read(descriptor, _SMALL_FILE_BYTES)
            if os.read(descriptor, 1):
                return None
        finally:
            os.close(descriptor)
    except OSError:
        return None
    size, count, _, last_bytes, longest, index, highest, is_utf8, has_nul = summarize(text)
    if not size or not is_utf8 or has_nul or text.startswith(UNUSUAL_STARTS):
        return None
    if format == "jsonl" and not _has_whole_objects(text, last_bytes):
        return None
    if last_bytes > longest:
        longest, index = last_bytes, count
    char_bytes, widest = CHAR_BYTES[highest], None
    if char_bytes > 1:
        widest = line_end_count(text[: text.translate(CHAR_BYTES).index(char_bytes)]) + 1
    count += last_bytes > 0
    return Scan(
        path, size, count, longest, index + 1, "utf-8", format, None, size, char_bytes, widest,
        path, path,
    )  # fmt: skip


def is_json(line: bytes) -> bool:
    try:
        json.loads(line.decode(errors="replace"))
    except (ValueError, RecursionError):
        return False
    return True


def _has_whole_objects(text: bytes, last_bytes: int) -> bool:
    first = text.partition(b"\n")[0]
    if not first.startswith(b"{") or not is_json(first):
        return False
    return last_bytes in (0, len(text)) or is_json(text[-last_bytes:])


class _Tally:
    """Accumulates a file's statistics in order. Lengths are in code units: 2 bytes in UTF-16."""

    def __init__(self, source: Source) -> None:
        self._source, self._codec = source, source.codec
        self._bytes, self._ended_count = len(source.bom), 0
        self._open_units = 0  # of the line that has not ended yet
        self._longest_units, self._longest_number = -1, 0
        self._char_bytes = 1
        self._widest_number: int | None = None
        self._findings: dict[str, str] = {}
        self._last_chunks = collections.deque[bytes](maxlen=_CHECKED_CHUNKS)

    def add_range(self, summary: Summary, offset: int) -> None:
        """A range with something to report is read again in chunks, to find the line number."""
        has_nothing_new = not summary.highest_byte or (
            self._codec == "utf-8"
            and summary.is_utf8
            and CHAR_BYTES[summary.highest_byte] <= self._char_bytes
        )
        if has_nothing_new and (not summary.has_nul or "nul_bytes" in self._findings):
            self._bytes += summary.size_bytes
            self._add_lines(summary)
            self._last_chunks.clear()
            return
        left_bytes = summary.size_bytes
        for chunk in self._source.chunks(offset=offset):
            self.add_chunk(chunk[:left_bytes])
            if (left_bytes := left_bytes - len(chunk)) <= 0:
                break

    def add_chunk(self, chunk: bytes) -> None:
        self._bytes += len(self._source.stored_form(chunk))
        self._last_chunks.append(chunk)
        summary = summarize(chunk)
        if summary.has_nul and chunk.count(0) > len(chunk) / 2 > 512:
            self._note("nul_bytes", "holds long runs of NUL bytes: it may be unfinished")
        if summary.highest_byte:
            self._add_characters(chunk, summary)
            if self._source.unit_bytes > 1:
                summary = summarize(_one_byte_a_unit(chunk, self._source.unit_bytes))
        self._add_lines(summary)

    def result(self) -> Scan:
        source, line_count = self._source, self._ended_count + bool(self._open_units)
        if self._open_units:
            self._end_line(self._open_units, line_count)
            if source.format == "jsonl":
                self._check_last_record(line_count)
        return Scan(
            path=source.path,
            bytes=self._bytes,
            lines=line_count,
            longest_line_bytes=self._longest_units * source.unit_bytes,
            longest_line_number=self._longest_number,
            encoding=UNKNOWN_ENCODING if self._codec == UNKNOWN_ENCODING else source.encoding,
            format=source.format,
            compression=source.compression,
            stored_bytes=source.stored_bytes,
            char_bytes=self._char_bytes,
            widest_line_number=self._widest_number,
            longest_path=source.path,
            widest_path=source.path,
            findings=tuple(Finding(*item) for item in self._findings.items()),
        )

    def _add_lines(self, summary: Summary) -> None:
        if summary.ended_count:
            number = self._ended_count + 1
            self._end_line(self._open_units + summary.first_bytes, number)
            self._end_line(summary.longest_bytes, number + summary.longest_index)
            self._ended_count += summary.ended_count
            self._open_units = 0
        self._open_units += summary.last_bytes

    def _end_line(self, units: int, number: int) -> None:
        if units > self._longest_units:
            self._longest_units, self._longest_number = units, number

    def _line_number_at(self, chunk: bytes, offset: int) -> int:
        return self._ended_count + line_end_count(chunk[:offset]) + 1

    def _add_characters(self, chunk: bytes, summary: Summary) -> None:
        """Notes the first invalid byte and the first widest character."""
        if self._codec is None:
            is_utf8 = summary.is_utf8 or _is_mostly_utf8(chunk)
            self._codec = "utf-8" if is_utf8 else UNKNOWN_ENCODING
        if not self._codec.startswith(("utf", UNKNOWN_ENCODING)):
            if self._char_bytes > 1:  # legacy encodings hardly have wider characters
                return
            summary = summarize(chunk := _as_utf8(chunk, self._codec))
        elif not summary.is_utf8:
            if "invalid_bytes" not in self._findings:
                valid = re.split("[\udc80-\udcff]", chunk.decode(errors="surrogateescape"))[0]
                number = self._line_number_at(chunk, len(valid.encode()))
                self._note(
                    "invalid_bytes", f"has bytes that are not UTF-8, first on line {number:,}"
                )
            summary = summarize(chunk := _as_utf8(chunk, "utf-8"))
        if (char_bytes := CHAR_BYTES[summary.highest_byte]) > self._char_bytes:
            offset = chunk.translate(CHAR_BYTES).index(char_bytes)
            self._char_bytes, self._widest_number = char_bytes, self._line_number_at(chunk, offset)

    def _check_last_record(self, number: int) -> None:
        """The last line has no ending, so it may be a part of a record."""
        line = b"".join(self._last_chunks).splitlines()[-1] if self._last_chunks else b""
        if not line.strip():
            return
        if len(line) < self._open_units:  # its start is no longer buffered
            is_whole = line.rstrip().endswith((b"}", b"]", b'"'))
        else:
            is_whole = is_json(line)
        if not is_whole:
            raise InputError(
                f"{self._source.path}: it is truncated in the middle of the record on line "
                f"{number:,}. Copy it again, or delete that line"
            )

    def _note(self, code: str, text: str) -> None:
        self._findings.setdefault(code, f"{self._source.path} {text}.")


def _as_utf8(chunk: bytes, codec: str) -> bytes:
    """Invalid bytes become ASCII. Dropping one could join a CR and an LF into one line ending."""
    return chunk.decode(codec, "backslashreplace").encode()


def _is_mostly_utf8(chunk: bytes) -> bool:
    """Whether its valid characters past ASCII are at least as many as its stray bytes."""
    text = chunk.decode(errors="replace")
    return len(text) - len(text.encode("ascii", "ignore")) >= 2 * text.count("\ufffd")


def _one_byte_a_unit(chunk: bytes, unit_bytes: int) -> bytes:
    """ASCII text whose lines have a byte for each unit that they take in UTF-16 or UTF-32."""
    text = chunk.decode()
    if unit_bytes == 2:
        text = re.sub("[\U00010000-\U0010ffff]", "??", text)
    return text.encode("ascii", "replace")
