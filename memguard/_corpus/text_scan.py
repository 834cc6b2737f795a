"""One pass over whole text files, in bounded memory."""

from __future__ import annotations

import collections
import re
from collections.abc import Sequence

from memguard._corpus import encoding as encodings
from memguard._corpus.findings import Finding
from memguard._corpus.json_shape import is_json
from memguard._corpus.progress import with_progress
from memguard._corpus.scan import Scan, combined
from memguard._corpus.source import CHUNK_BYTES, OnProgress, Source
from memguard._corpus.stretches import summarize_stretches
from memguard._corpus.summary import Summary, first_invalid_offset, line_end_count, summarize
from memguard._errors import InputError
from memguard._sizes import MIB

_CHECKED_CHUNKS = 4  # at the end of a JSONL file, whose last record may be cut short


def scan_sources(sources: Sequence[Source], on_progress: OnProgress | None = None) -> Scan:
    return combined([_scan(*each) for each in with_progress(sources, on_progress)])


def estimated_bytes(source: Source) -> int:
    """The size of the content, going by how the start of a compressed file unpacks."""
    if not source.compression:
        return source.stored_bytes
    read, content_bytes = [0.0], 0
    for chunk in source.chunks(lambda done, _: read.append(done)):
        if content_bytes > 16 * MIB:
            return int(content_bytes * source.stored_bytes / read[-1])
        content_bytes += len(source.stored_form(chunk))
    return content_bytes


def _scan(source: Source, on_progress: OnProgress) -> Scan:
    tally, offset = _Tally(source), 0
    for stretch in summarize_stretches(source, source.stored_bytes - _CHECKED_CHUNKS * CHUNK_BYTES):
        tally.add_stretch(stretch, offset)
        offset += stretch.size_bytes
        on_progress(offset, source.stored_bytes)
    for chunk in source.chunks(on_progress, offset):
        tally.add_chunk(chunk)
    return tally.result()


class _Tally:
    """Takes a file from start to end. Lengths are in units of its encoding: 2 bytes in UTF-16."""

    def __init__(self, source: Source) -> None:
        self._source, self._codec = source, source.codec
        self._bytes, self._ended_count = len(source.mark), 0
        self._open_units = 0  # of the line that has not ended yet
        self._longest_units, self._longest_number = -1, 0
        self._char_bytes = 1
        self._widest_number: int | None = None
        self._findings: dict[str, str] = {}
        self._last_chunks = collections.deque[bytes](maxlen=_CHECKED_CHUNKS)

    def add_stretch(self, stretch: Summary, offset: int) -> None:
        """One that holds something to report is read again in chunks, to find its line."""
        has_nothing_new = not stretch.highest_byte or (
            self._codec == "utf-8"
            and stretch.is_utf8
            and encodings.CHAR_BYTES[stretch.highest_byte] <= self._char_bytes
        )
        if has_nothing_new and (not stretch.has_nul or "nul_bytes" in self._findings):
            self._bytes += stretch.size_bytes
            self._add_lines(stretch)
            self._last_chunks.clear()
            return
        left_bytes = stretch.size_bytes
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
        codec = self._codec or "utf-8"
        if source.mark:
            codec = "utf-8-sig" if codec == "utf-8" else re.sub("-[lb]e$", "", codec)
        return Scan(
            path=source.path,
            bytes=self._bytes,
            lines=line_count,
            longest_line_bytes=self._longest_units * source.unit_bytes,
            longest_line_number=self._longest_number,
            encoding=codec,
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
        """Settles the encoding, and notes the first invalid byte and the first widest character."""
        if self._codec is None:
            is_utf8 = summary.is_utf8 or encodings.is_damaged_utf8(chunk)
            self._codec = "utf-8" if is_utf8 else encodings.guess_legacy(chunk)
            if not is_utf8:
                self._note(
                    "encoding_guessed",
                    f"is not UTF-8. It looks like {self._codec}: name its encoding if not",
                )
        if not self._codec.startswith("utf"):
            if self._char_bytes > 1:  # legacy encodings hardly have wider characters
                return
            summary = summarize(chunk := chunk.decode(self._codec, "ignore").encode())
        elif not summary.is_utf8:
            if "invalid_bytes" not in self._findings:
                number = self._line_number_at(chunk, first_invalid_offset(chunk) or 0)
                self._note(
                    "invalid_bytes", f"has bytes that are not UTF-8, first on line {number:,}"
                )
            summary = summarize(chunk := chunk.decode(errors="ignore").encode())
        if (char_bytes := encodings.CHAR_BYTES[summary.highest_byte]) > self._char_bytes:
            offset = chunk.translate(encodings.CHAR_BYTES).index(char_bytes)
            self._char_bytes, self._widest_number = char_bytes, self._line_number_at(chunk, offset)

    def _check_last_record(self, number: int) -> None:
        """The last line has no ending, so it may be a part of a record."""
        line = b"".join(self._last_chunks).splitlines()[-1] if self._last_chunks else b""
        if not line.strip():
            return
        if len(line) < self._open_units:  # its start has passed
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


def _one_byte_a_unit(chunk: bytes, unit_bytes: int) -> bytes:
    """ASCII text whose lines have a byte for each unit that they take in UTF-16 or UTF-32."""
    text = chunk.decode()
    if unit_bytes == 2:
        text = re.sub("[\U00010000-\U0010ffff]", "??", text)
    return text.encode("ascii", "replace")
