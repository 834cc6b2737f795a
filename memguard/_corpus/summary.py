"""What one chunk of bytes holds, from the C core where there is one."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import NamedTuple


class Summary(NamedTuple):
    newline_count: int
    has_return: bool
    has_nul: bool
    highest_lead: int  # of the UTF-8 characters: 0 for ASCII, and -1 if it is not UTF-8
    longest_bytes: int  # of the lines between two newlines, if above the figure that was given
    longest_at: int  # where that line starts, or -1


def summarize_in_python(chunk: bytes, longest: int, /) -> tuple[int, bool, bool, int, int, int]:
    longest_at, newline = -1, chunk.find(b"\n")
    while newline >= 0:  # only a longer line matters, so look that far ahead, and back from there
        line = newline + 1
        newline = chunk.rfind(b"\n", line, line + longest + 1)
        if newline < 0 and (newline := chunk.find(b"\n", line)) >= 0:
            longest, longest_at = newline - line, line
    highest_lead = 0
    if not chunk.isascii():
        try:
            chunk.decode()
            highest_lead = next(lead for lead in range(0xF4, 0xC1, -1) if lead in chunk)
        except UnicodeDecodeError:
            highest_lead = -1
    return chunk.count(b"\n"), b"\r" in chunk, 0 in chunk, highest_lead, longest, longest_at


_summarize = summarize_in_python
if os.environ.get("MEMGUARD_NO_CORE", "") in ("", "0"):
    with suppress(ImportError):
        from memguard._core import summarize_chunk

        _summarize = summarize_chunk


def summarize(chunk: bytes, longest_bytes: int) -> Summary:
    return Summary(*_summarize(chunk, longest_bytes))


def line_end_count(chunk: bytes) -> int:
    summary = summarize(chunk, len(chunk))
    lone_returns = chunk.count(b"\r") - chunk.count(b"\r\n") if summary.has_return else 0
    return summary.newline_count + lone_returns
