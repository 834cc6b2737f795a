"""Tells a file's encoding from its bytes."""

from __future__ import annotations

import codecs
import re
from contextlib import suppress

from memguard._errors import InputError

# UTF-32's marks come first, since one begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
_EVIDENCE_BYTES = 64 * 1024
# By its first byte in UTF-8, the bytes that a character makes a `str` keep for each of its own.
CHAR_BYTES = bytes(4 if byte >= 0xF0 else 2 if byte >= 0xC4 else 1 for byte in range(256))


def checked_name(encoding: str) -> str:
    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        raise InputError(f"{encoding!r} is no text encoding: give one such as 'cp1252'") from None
    name = codecs.lookup(encoding).name.removesuffix("-sig")
    if not name.startswith(("utf-16", "utf-32")) and not _has_ascii_endings(name):
        raise InputError(f"lines in {name} do not end as in ASCII: convert the file to UTF-8")
    return name


def char_bytes_of(utf8: bytes) -> int:
    """What each character takes in a `str` of this text."""
    widths = utf8.translate(CHAR_BYTES)
    return 4 if 4 in widths else 2 if 2 in widths else 1


def mark_and_codec(head: bytes) -> tuple[bytes, str | None]:
    """The byte order mark, and the codec if the first bytes settle it."""
    for mark, codec in _MARKS:
        if head.startswith(mark):
            return mark, codec
    if 0 in head:  # UTF-16 without a mark shows in which half of each pair is zero
        for codec, highs, lows in (("le", head[1::2], head[::2]), ("be", head[::2], head[1::2])):
            text = head[: len(head) // 2 * 2].decode(f"utf-16-{codec}", "replace")
            is_text = not re.search(r"[\x00-\x08\ufffd]", text[:-1])
            if is_text and highs.count(0) > max(4 * lows.count(0), len(highs) // 50):
                return b"", f"utf-16-{codec}"
    return b"", None


def is_damaged_utf8(chunk: bytes) -> bool:
    """Whether bytes that fail as UTF-8 are mostly that, with some stray ones."""
    text = chunk.decode(errors="replace")
    bad_count = text.count("\ufffd")
    return len(text) - len(text.encode("ascii", "ignore")) - bad_count >= bad_count


def guess_legacy(chunk: bytes) -> str:
    """Western text has its few high bytes between ASCII ones. Anything else needs statistics."""
    lines = [line for line in chunk.splitlines(keepends=True) if not line.isascii()]
    evidence = b"".join(lines)[:_EVIDENCE_BYTES]
    runs = re.findall(rb"[\x80-\xff]+", evidence)
    is_western = sum(len(run) for run in runs if len(run) > 2) < 0.2 * sum(map(len, runs))
    if not is_western:
        with suppress(ImportError):
            import charset_normalizer

            whole_lines = evidence.rpartition(b"\n")[0] or evidence
            for match in charset_normalizer.from_bytes(whole_lines):
                if not match.encoding.startswith("utf") and _has_ascii_endings(match.encoding):
                    return codecs.lookup(match.encoding).name
    # cp1252 leaves these five bytes undefined.
    return "latin-1" if re.search(rb"[\x81\x8d\x8f\x90\x9d]", evidence) else "cp1252"


def _has_ascii_endings(codec: str) -> bool:
    """Lines are found in the bytes, before they are decoded. EBCDIC's would be missed."""
    return "\r\n".encode(codec) == b"\r\n"
