"""What a piece of text holds: its lines, and whether it is UTF-8."""

from __future__ import annotations

from typing import NamedTuple

from memguard._corpus.native import core

# The bytes per character that a `str` needs to hold a character, by its first UTF-8 byte.
CHAR_BYTES = bytes(4 if byte >= 0xF0 else 2 if byte >= 0xC4 else 1 for byte in range(256))


class Summary(NamedTuple):
    """A line ends at LF, CRLF or CR, and its length leaves the ending out."""

    size_bytes: int
    ended_count: int  # of lines
    first_bytes: int  # before the first ending, or all of the text
    last_bytes: int  # after the last ending, or all of the text
    longest_bytes: int  # of the lines that end
    longest_index: int  # the first of that length
    highest_byte: int  # 0 if the text is ASCII
    is_utf8: bool
    has_nul: bool


def summarize(text: bytes) -> Summary:
    return Summary._make(core.summarize_bytes(text)) if core else summarize_in_python(text)


def line_end_count(text: bytes) -> int:
    return summarize(text).ended_count if core else _with_line_feeds(text).count(b"\n")


def summarize_in_python(text: bytes) -> Summary:
    lines = _with_line_feeds(text)
    longest_bytes = longest_at = start = 0
    while True:
        # Only a longer line matters, so skip to the last ending within that length, if any.
        end = lines.rfind(b"\n", start, start + longest_bytes + 1)
        if end < 0:
            if (end := lines.find(b"\n", start)) < 0:
                break
            longest_bytes, longest_at = end - start, start
        start = end + 1
    is_ascii, longest_index = text.isascii(), lines.count(b"\n", 0, longest_at)
    return Summary(
        size_bytes=len(text),
        ended_count=longest_index + lines.count(b"\n", longest_at),
        first_bytes=lines.find(b"\n") if start else len(lines),
        last_bytes=len(lines) - start,
        longest_bytes=longest_bytes,
        longest_index=longest_index,
        highest_byte=0 if is_ascii else next(n for n in range(0xFF, 0, -1) if n in text),
        is_utf8=is_ascii or len(text.decode(errors="ignore").encode()) == len(text),
        has_nul=0 in text,
    )


def _with_line_feeds(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text
