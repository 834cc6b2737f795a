"""`memguard.scan`: one pass over whole files, in bounded memory."""

from __future__ import annotations

import builtins
import dataclasses
import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from memguard._corpus import encoding as encodings
from memguard._corpus.findings import Finding, findings_of
from memguard._corpus.source import Format, OnProgress, PathLike, Source, list_files, open_source
from memguard._corpus.summary import summarize
from memguard._errors import InputError

_WIDE_LEADS = {2: re.compile(rb"[\xc4-\xef]"), 4: re.compile(rb"[\xf0-\xf4]")}


@dataclass(frozen=True)
class Scan:
    """What a scan found. Lines end at LF, CRLF or CR, and are numbered from 1.

    `bytes` is the size of the content, after decompression. `longest_line_bytes` leaves out the
    line's ending. `char_bytes` is what each character would take in one Python string, because of
    one on line `widest_line_number`. For several files, sizes are sums and `files` has a scan each.
    """

    __module__ = "memguard"

    path: str
    bytes: int
    lines: int
    longest_line_bytes: int
    longest_line_number: int
    encoding: str
    format: Format
    compression: str | None
    stored_bytes: int
    char_bytes: int
    widest_line_number: int | None
    longest_path: str
    widest_path: str
    findings: tuple[Finding, ...] = ()
    files: tuple[Scan, ...] = ()

    def place(self, line_number: int | None, path: str) -> str:
        return f"line {line_number:,}" + (f" of {path}" if self.files else "")

    def to_dict(self) -> dict[str, Any]:
        """Plain data, as `memguard scan --json` prints it."""
        return dataclasses.asdict(self)


def scan(
    path: PathLike | Sequence[PathLike],
    *,
    encoding: str | None = None,
    on_progress: OnProgress | None = None,
) -> Scan:
    """Read a file, several files or a folder, and count what matters for memory.

    `on_progress(done, total)` gets bytes on disk. Raises `InputError` for what is not text.
    """
    sources = [open_source(file, encoding) for file in list_files(path)]
    return scan_sources(sources, on_progress)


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
    whole = scans[0] if len(scans) == 1 else _merged(scans)
    return dataclasses.replace(whole, findings=(*findings_of(whole), *whole.findings))


def _merged(scans: list[Scan]) -> Scan:
    longest = max(scans, key=lambda each: each.longest_line_bytes)
    widest = max(scans, key=lambda each: each.char_bytes)
    by_code = {finding.code: finding for each in reversed(scans) for finding in each.findings}
    return dataclasses.replace(
        longest,
        path=os.path.commonpath([os.path.abspath(each.path) for each in scans]),
        bytes=sum(each.bytes for each in scans),
        lines=sum(each.lines for each in scans),
        stored_bytes=sum(each.stored_bytes for each in scans),
        encoding=", ".join(dict.fromkeys(each.encoding for each in scans)),
        char_bytes=widest.char_bytes,
        widest_line_number=widest.widest_line_number,
        widest_path=widest.path,
        findings=tuple(by_code.values()),
        files=tuple(scans),
    )


class _Tally:
    """Takes a file chunk by chunk. Of a line that goes on, it keeps only the length."""

    def __init__(self, source: Source) -> None:
        self._source, self._codec = source, source.codec
        self._bytes, self._ended_count, self._open_units = len(source.mark), 0, 0
        self._longest = (-1, 0)  # units, and the line's number
        self._widest: tuple[int, int | None] = (1, None)
        self._findings: dict[str, str] = {}
        self._last_chunk = b""

    def add(self, chunk: builtins.bytes) -> None:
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

    def _line_at(self, chunk: builtins.bytes, offset: int) -> int:
        return self._ended_count + chunk.count(b"\n", 0, offset) + 1

    def _add_characters(self, chunk: builtins.bytes, highest_lead: int) -> None:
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
