"""Finds which lines each part of an unfinished build of format 1 covers.

Its part manifests do not say. Format 1 split the text by bytes, which is repeated exactly here.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import pyarrow as pa

from memguard._corpus.source import Source
from memguard._corpus.splitting import whole_lines
from memguard._corpus.summary import line_end_count
from memguard._corpus.text_scan import scan_text
from memguard._sizes import KIB, MIB
from memguard._store.folder import Folder
from memguard._store.part import Part
from memguard._store.schema import RowSchema

_SMALLEST_PART_BYTES, _LARGEST_PART_BYTES, _TARGET_PARTS = MIB, 16 * MIB, 200
_BLOCK_BYTES = 256 * KIB


def parts_of_format_1(folder: Folder, sources: Sequence[Source]) -> Iterator[Part]:
    part_manifests = {
        name: each for name, each in folder.part_manifests() if each.get("version") == 1
    }
    row_schema, start = RowSchema(pa.struct([("input_ids", pa.list_(pa.int32()))])), 0
    for number, stop in enumerate(_part_ends(sources) if part_manifests else ()):
        if manifest := part_manifests.get(name := f"part-{number:05d}"):
            counts = (
                manifest["bytes"],
                manifest["counts"]["rows"],
                manifest["counts"]["tokens_dropped"],
            )
            yield Part(start, stop, name, *counts, (), row_schema)
        start = stop


def _part_ends(sources: Sequence[Source]) -> Iterator[int]:
    """The number of lines up to the end of each part."""
    target_bytes = sum(scan_text(source).bytes for source in sources) // _TARGET_PARTS
    part_bytes = min(max(target_bytes, _SMALLEST_PART_BYTES), _LARGEST_PART_BYTES)
    line_count = filled_bytes = 0
    for source in sources:
        for size_bytes, ended_count, is_ended in _blocks(source):
            line_count, filled_bytes = line_count + ended_count, filled_bytes + size_bytes
            if filled_bytes >= part_bytes and is_ended:
                yield line_count
                filled_bytes = 0
    if filled_bytes:
        yield line_count


def _blocks(source: Source) -> Iterator[tuple[int, int, bool]]:
    is_ended = True
    for block in whole_lines(source.chunks(), _BLOCK_BYTES):
        is_ended = block.endswith((b"\n", b"\r"))
        yield len(block) * source.unit_bytes, line_end_count(block), is_ended
    if not is_ended:
        yield 0, 1, True
