"""One pass over whole text files, in bounded memory."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

from memguard._corpus import encoding as encodings
from memguard._corpus.findings import Finding
from memguard._corpus.scan import Scan, combined
from memguard._corpus.source import OnProgress, Source
from memguard._corpus.summary import summarize
from memguard._errors import InputError

_WIDE_LEADS = {2: re.compile(rb"[\xc4-\xef]"), 4: re.compile(rb"[\xf0-\xf4]")}


def scan_sources(sources: Sequence[Source], on_progress: OnProgress | None = None) -> Scan:
    total_bytes, done_bytes, scans = sum(each.stored_bytes for each in sources), 0, []

    def report(file_done_bytes: float, _total: float) -> None:
        if on_progress:
            on_progress(done_bytes + file_done_bytes, total_bytes)

    for source in sources:
        tally = _Tally(source)
        for chunk in source.chunks(on_progress and report):
            tally.add(chunk)
        scans.append(tally.result())
        done_bytes += source.stored_bytes
    return combined(scans)


class _Tally:
    """Takes a file chunk by chunk. Of a line that goes on, it keeps only the length."""

    def __init__(self, source: Source) -> None:
        self._source, self._codec = source, source.codec
        self._bytes, self._ended_count, self._open_units = len(source.mark), 0, 0
        self._longest = (-1, 0)  # units, and the line's number
        self._widest: tuple[int, int | None] = (1, None)
        self._findings: dict[str, str] = {}
        self._last_chunk = b""

    def add(self, chunk: bytes) -> None:
        self._bytes += len(self._source.stored_form(chunk))
        summary = summarize(chunk, self._longest[0])
        if summary.has_nul and chunk.count(0) > len(chunk) / 2 > 512:
            self._note("nul_bytes", "holds long runs of NUL bytes: it may be unfinished")
        if summary.has_return:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            summary = summarize(chunk, self._longest[0])
        if summary.highest_lead:
            self._add_characters(chunk, summary.highest_lead)
        self._last_chunk = chunk
        if self._source.unit_bytes > 1:  # one byte for each unit, so that lengths come out right
            text = chunk.decode()
            if self._source.unit_bytes == 2:
                text = re.sub("[\U00010000-\U0010ffff]", "??", text)
            chunk = text.encode("ascii", "replace")
            summary = summarize(chunk, self._longest[0])
        if not summary.newline_count:
            self._open_units += len(chunk)
            return
        self._end_line(self._open_units + chunk.find(b"\n"), self._ended_count + 1)
        if summary.longest_at >= 0:
            self._end_line(summary.longest_bytes, self._line_at(chunk, summary.longest_at))
        self._ended_count += summary.newline_count
        self._open_units = len(chunk) - chunk.rfind(b"\n") - 1

    def result(self) -> Scan:
        source, line_count = self._source, self._ended_count + bool(self._open_units)
        if self._open_units:
            self._end_line(self._open_units, line_count)
            self._check_last_record(line_count)
        codec = self._codec or "utf-8"
        if source.mark:
            codec = "utf-8-sig" if codec == "utf-8" else re.sub("-[lb]e$", "", codec)
        return Scan(
            path=source.path,
            bytes=self._bytes,
            lines=line_count,
            longest_line_bytes=self._longest[0] * source.unit_bytes,
            longest_line_number=self._longest[1],
            encoding=codec,
            format=source.format,
            compression=source.compression,
            stored_bytes=source.stored_bytes,
            char_bytes=self._widest[0],
            widest_line_number=self._widest[1],
            longest_path=source.path,
            widest_path=source.path,
            findings=tuple(Finding(*item) for item in self._findings.items()),
        )

    def _end_line(self, units: int, number: int) -> None:
        if units > self._longest[0]:
            self._longest = (units, number)

    def _line_at(self, chunk: bytes, offset: int) -> int:
        return self._ended_count + chunk.count(b"\n", 0, offset) + 1

    def _add_characters(self, chunk: bytes, highest_lead: int) -> None:
        if self._codec is None:
            is_utf8 = highest_lead > 0 or encodings.is_damaged_utf8(chunk)
            self._codec = "utf-8" if is_utf8 else encodings.guess_legacy(chunk)
            if not is_utf8:
                self._note(
                    "encoding_guessed",
                    f"is not UTF-8. It looks like {self._codec}: name its encoding if not",
                )
        if not self._codec.startswith("utf"):
            if self._widest[0] > 1:
                return
            chunk = chunk.decode(self._codec, "ignore").encode()
        elif highest_lead < 0:
            try:
                chunk.decode()
            except UnicodeDecodeError as error:
                number = self._line_at(chunk, error.start)
                self._note(
                    "invalid_bytes", f"has bytes that are not UTF-8, first on line {number:,}"
                )
            chunk = chunk.decode(errors="ignore").encode()
        if highest_lead < 0 or not self._codec.startswith("utf"):
            highest_lead = summarize(chunk, len(chunk)).highest_lead
        width = 4 if highest_lead >= 0xF0 else 2 if highest_lead >= 0xC4 else 1
        if width > self._widest[0] and (match := _WIDE_LEADS[width].search(chunk)):
            self._widest = (width, self._line_at(chunk, match.start()))

    def _check_last_record(self, number: int) -> None:
        last_line = self._last_chunk.rpartition(b"\n")[2]
        if (
            self._source.format == "jsonl"
            and len(last_line) >= self._open_units
            and last_line.strip()
        ):
            try:
                json.loads(last_line.decode(errors="replace"))
            except ValueError:
                raise InputError(
                    f"{self._source.path}: it is truncated in the middle of the record on line "
                    f"{number:,}. Copy it again, or delete that line"
                ) from None

    def _note(self, code: str, text: str) -> None:
        self._findings.setdefault(code, f"{self._source.path} {text}.")
