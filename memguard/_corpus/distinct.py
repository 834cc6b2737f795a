"""Counts distinct words, word pairs and records, whose growth some builds follow."""

from __future__ import annotations

import itertools
import string
import zlib
from collections.abc import Iterable

_MOST_KEPT = 30_000  # the count is then within about 1%
_BATCH_RECORDS = 500
_PUNCTUATION_TO_SPACE = bytes.maketrans(string.punctuation.encode(), b" " * 32)


class _Sketch:
    """Keeps the hashes below a bound, and halves the bound when there are too many."""

    def __init__(self) -> None:
        self._hashes: set[int] = set()
        self._bound = 1 << 32

    def add(self, hashes: Iterable[int]) -> None:
        self._hashes.update(filter(self._bound.__gt__, hashes))
        while len(self._hashes) > _MOST_KEPT:
            self._bound //= 2
            self._hashes = set(filter(self._bound.__gt__, self._hashes))

    def count(self) -> float:
        return len(self._hashes) * (1 << 32) / self._bound


def count_distinct(records: Iterable[bytes]) -> list[float]:
    """Distinct words without punctuation, words as they stand, pairs of those, and records."""
    (bare, words, pairs, wholes), remaining = (_Sketch() for _ in range(4)), iter(records)
    while batch := list(itertools.islice(remaining, _BATCH_RECORDS)):
        text = b" ".join(batch)
        bare.add(map(zlib.crc32, set(text.translate(_PUNCTUATION_TO_SPACE).split())))
        split = text.split()
        hashes = list(map(zlib.crc32, split))
        words.add(hashes)
        pairs.add(map(zlib.crc32, split[1:], hashes))
        wholes.add(map(zlib.crc32, batch))
    return [sketch.count() for sketch in (bare, words, pairs, wholes)]
