"""What a scan found, and how the scans of several files add up."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from memguard._corpus.findings import Finding, findings_of
from memguard._corpus.options import Format


@dataclass(frozen=True)
class Scan:
    """What a scan found. Lines end at LF, CRLF or CR, and are numbered from 1.

    `bytes` is the size of the content, after decompression. `longest_line_bytes` leaves out the
    line's ending. `char_bytes` is what each character would take in one Python string, because of
    one on line `widest_line_number`. For several files, sizes are sums and `files` has a scan each.

    In other formats than text, a "line" is a record: `record_name` says of which kind, and
    `longest_name` names the largest. Images and sound count at their decoded size.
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
    record_name: str = "line"
    longest_name: str | None = None

    def location(self, line_number: int | None, path: str) -> str:
        is_longest = (line_number, path) == (self.longest_line_number, self.longest_path)
        name = (is_longest and self.longest_name) or f"line {line_number:,}"
        return name + (f" of {path}" if self.files else "")

    def to_dict(self) -> dict[str, Any]:
        """Plain data, as `memguard scan --json` prints it."""
        return dataclasses.asdict(self)


def combined(scans: Sequence[Scan]) -> Scan:
    """Combine the scans of single files, and add the findings about the whole."""
    whole = scans[0] if len(scans) == 1 else _merged(scans)
    return dataclasses.replace(whole, findings=(*findings_of(whole), *whole.findings))


def _merged(scans: Sequence[Scan]) -> Scan:
    longest = max(scans, key=lambda each: each.longest_line_bytes)
    widest = max(scans, key=lambda each: each.char_bytes)
    folders = {each.path.rpartition(os.sep)[0] for each in scans}
    by_code = {finding.code: finding for each in reversed(scans) for finding in each.findings}
    return dataclasses.replace(
        longest,
        path=os.path.commonpath([*map(os.path.abspath, folders)]),
        bytes=sum(each.bytes for each in scans),
        lines=sum(each.lines for each in scans),
        stored_bytes=sum(each.stored_bytes for each in scans),
        encoding=", ".join(dict.fromkeys(each.encoding for each in scans if each.encoding)),
        char_bytes=widest.char_bytes,
        widest_line_number=widest.widest_line_number,
        widest_path=widest.path,
        findings=tuple(by_code.values()),
        files=tuple(scans),
    )
