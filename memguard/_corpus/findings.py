"""Risks that show in a scan of the whole input, but not in a sample."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from memguard._sizes import GIB, KIB, MIB, format_bytes

if TYPE_CHECKING:
    from memguard._corpus.scan import Scan

_OUTLIER_TIMES_MEAN, _OUTLIER_FROM_BYTES = 30, 4 * KIB
_WIDENING_MATTERS_FROM_BYTES = MIB


@dataclass(frozen=True)
class Finding:
    """Something worth knowing. `code` is stable, and `message` is for people."""

    __module__ = "memguard"

    code: str
    message: str


def findings_of(scan: Scan) -> Iterator[Finding]:
    size = format_bytes(scan.bytes)
    is_text = bool(scan.encoding)
    if is_text and scan.bytes >= 4 * GIB:
        yield Finding(
            "offsets_32_bit",
            f'At {size}, 32-bit byte offsets overflow past 4 GiB: array("I") raises OverflowError, '
            'and astype(uint32) wraps silently. Use 64-bit offsets, such as array("Q").',
        )
    if is_text and scan.bytes >= 2 * GIB:
        yield Finding(
            "arrow_2_gib",
            f"{size} of text is more than the 2 GiB that one Arrow string array holds. Keep it in "
            "chunks, or use large_string.",
        )
    if scan.char_bytes > 1 and scan.bytes >= _WIDENING_MATTERS_FROM_BYTES:
        yield Finding(
            "wide_character",
            f"A character on {scan.location(scan.widest_line_number, scan.widest_path)} makes "
            f"Python keep {scan.char_bytes} bytes for every character of f.read(). Read line by "
            "line.",
        )
    mean_bytes = scan.bytes / max(scan.lines, 1)
    if scan.longest_line_bytes > max(_OUTLIER_TIMES_MEAN * mean_bytes, _OUTLIER_FROM_BYTES):
        advice = "Padding to the longest gives every row that length: truncate first."
        if scan.record_name in ("file", "member"):
            advice = "It may set the peak by itself: shrink it or skip it."
        yield Finding(
            "outlier_line",
            f"At {format_bytes(scan.longest_line_bytes)}, "
            f"{scan.location(scan.longest_line_number, scan.longest_path)} is "
            f"{scan.longest_line_bytes / mean_bytes:,.0f} times the mean. {advice}",
        )
