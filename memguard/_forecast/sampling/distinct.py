"""Counts distinct words, word pairs and records, whose growth some builds follow."""

from __future__ import annotations

import itertools
import string
import zlib
from collections.abc import Iterable, Sequence

from memguard._corpus.native import core

_MAX_KEPT = 30_000  # the count is then within about 1%
_BATCH_RECORDS = 500
_HASH_COUNT = 1 << 32
_PUNCTUATION_TO_SPACE = bytes.maketrans(string.punctuation.encode(), b" " * 32)


class _Sketch:
    """Keeps the hashes below a bound, and halves the bound when there are too many."""

    def __init__(self) -> None:
        self._hashes: set[int] = set()
        self.bound = _HASH_COUNT

    def add(self, hashes_below_bound: Iterable[int]) -> None:
        self._hashes.update(hashes_below_bound)
        while len(self._hashes) > _MAX_KEPT:
            self.bound //= 2
            self._hashes = set(_below(self.bound, self._hashes))

    def count(self) -> float:
        return len(self._hashes) * _HASH_COUNT / self.bound


def count_distinct(records: Iterable[bytes]) -> list[float]:
    """Count distinct words without punctuation, raw words, pairs of raw words, and records."""
    of_words, of_records, remaining = [_Sketch() for _ in range(3)], _Sketch(), iter(records)
    while batch := list(itertools.islice(remaining, _BATCH_RECORDS)):
        text, bounds = b" ".join(batch), [sketch.bound for sketch in of_words]
        in_c = core and [memoryview(each).cast("I") for each in core.hash_words(text, *bounds)]
        for sketch, some in zip(of_words, in_c or hash_words_in_python(text, bounds), strict=True):
            sketch.add(some)
        of_records.add(_below(of_records.bound, map(zlib.crc32, batch)))
    return [sketch.count() for sketch in (*of_words, of_records)]


def hash_words_in_python(text: bytes, bounds: Sequence[int]) -> list[Iterable[int]]:
    """The hashes below each bound: of words without punctuation, raw words, and their pairs."""
    bare, words = set(text.translate(_PUNCTUATION_TO_SPACE).split()), text.split()
    hashes = list(map(zlib.crc32, words))
    of_pairs = map(zlib.crc32, words[1:], hashes)
    return [*map(_below, bounds, (map(zlib.crc32, bare), hashes, of_pairs))]


def _below(bound: int, hashes: Iterable[int]) -> Iterable[int]:
    return filter(bound.__gt__, hashes)
