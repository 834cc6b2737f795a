"""The input as decoded text, in parts that are the same on every run."""

from __future__ import annotations

import codecs
import hashlib
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memguard._corpus.records import whole_lines
from memguard._corpus.source import CHUNK_BYTES, Source
from memguard._errors import InputError
from memguard._sizes import MIB

_SMALLEST_PART_BYTES, _LARGEST_PART_BYTES, _AIMED_PARTS = MIB, 16 * MIB, 200


class Segment(NamedTuple):
    """Whole lines, each ended by LF; or, without any LF, the start or middle of a long line."""

    text: str
    size_bytes: int


def content_digest(sources: Sequence[Source]) -> str:
    digest = hashlib.sha256()
    for source in sources:
        digest.update(b"%d\n" % source.stored_bytes)
        with open(source.path, "rb") as file:
            while chunk := file.read(MIB):
                digest.update(chunk)
    return digest.hexdigest()


def read_parts(
    sources: Sequence[Source], total_bytes: int, errors: str
) -> Iterator[Iterator[Segment]]:
    """Each part ends where a line does. Asking for the next part skips the rest of this one."""
    part_bytes = min(max(total_bytes // _AIMED_PARTS, _SMALLEST_PART_BYTES), _LARGEST_PART_BYTES)

    def numbered() -> Iterator[tuple[int, Segment]]:
        number = filled_bytes = 0
        for source in sources:
            for segment in _segments(source, errors):
                yield number, segment
                filled_bytes += segment.size_bytes
                if filled_bytes >= part_bytes and segment.text.endswith("\n"):
                    number, filled_bytes = number + 1, 0

    for _, group in itertools.groupby(numbered(), key=lambda pair: pair[0]):
        yield (segment for _, segment in group)


def _segments(source: Source, errors: str) -> Iterator[Segment]:
    codec = source.codec if source.codec and source.unit_bytes == 1 else "utf-8"
    decoder, line_count, text = codecs.getincrementaldecoder(codec)(errors), 0, "\n"
    try:
        for block in whole_lines(source.chunks(), CHUNK_BYTES):
            text = decoder.decode(block).replace("\r\n", "\n").replace("\r", "\n")
            yield Segment(text, len(block) * source.unit_bytes)
            line_count += text.count("\n")
        if not text.endswith("\n"):
            yield Segment(decoder.decode(b"", final=True) + "\n", 0)
    except UnicodeDecodeError as error:
        number = line_count + len((error.object[: error.start] + b".").splitlines())
        raise InputError(
            f"{source.path}: line {number:,} is not valid {codec}. Name the right encoding, "
            "or pass errors='replace' (--errors replace)"
        ) from None
