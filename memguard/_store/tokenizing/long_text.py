"""Encodes one long text window by window, with the ids that a single call would give.

A window is cut only where no token can span the cut, whatever follows: between the pre-tokenizer's
words, and in BPE between two characters that are adjacent in no token of the vocabulary. A Unigram
model scores a word as a whole, so a long word is encoded in one call.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

_WINDOW_CHARS = 32_768
_CONTEXT_CHARS = 256  # what a normalizer, a pattern or an added token may look at


class Cut(NamedTuple):
    ids: list[int]  # those that later text cannot change
    start: int  # of the next window, which overlaps this one
    repeated_count: int  # how many of the next window's ids belong to the overlap


def encode_long(
    texts: Iterable[str],
    encode: Callable[[str], list[int]],
    find_cut: Callable[[str, int], Cut | None],
) -> Iterator[list[int]]:
    pending, repeated_count, window_chars = "", 0, _WINDOW_CHARS
    for text in texts:
        pending, start = pending + text, 0
        while len(pending) - start > window_chars:
            if cut := find_cut(pending[start : start + window_chars], repeated_count):
                yield cut.ids
                start, repeated_count = start + cut.start, cut.repeated_count
            window_chars = _WINDOW_CHARS if cut and cut.start else 2 * window_chars
        pending = pending[start:]
    yield encode(pending)[repeated_count:]


class Cutter:
    """Finds cuts for a tokenizer of the tokenizers library, which reports word boundaries."""

    def __init__(self, backend: Any) -> None:
        self._backend = backend

    def __call__(self, window: str, repeated_count: int) -> Cut | None:
        encoding = self._backend.encode(window, add_special_tokens=False)
        ids, offsets = encoding.ids, encoding.offsets
        cut_points = self._cut_points(encoding, offsets)
        end = next((n for n in cut_points if offsets[n][0] <= len(window) - _CONTEXT_CHARS), 0)
        if end <= repeated_count:
            return None
        # The windows overlap, since a tokenizer may add a marker or a space at the start of a text.
        starts = (offsets[n][0] for n in cut_points)
        start = next((at for at in starts if at <= offsets[end][0] - _CONTEXT_CHARS), 0)
        again = self._backend.encode(window[start:], add_special_tokens=False).ids
        count = len(again) - len(ids) + end
        is_same = count > 0 and again[count - 1 :] == ids[end - 1 :]
        return Cut(ids[repeated_count:end], start, count) if is_same else None

    def _cut_points(self, encoding: Any, offsets: list[tuple[int, int]]) -> Iterator[int]:
        """The indexes of the tokens before which a cut is safe, last first."""
        words, tokens = encoding.word_ids, None
        is_bpe = type(self._backend.model).__name__ == "BPE"
        for n in range(len(words) - 1, 0, -1):
            if offsets[n - 1][1] > offsets[n][0]:  # both tokens come from one character
                continue
            if words[n - 1] != words[n]:
                yield n
            elif is_bpe and self._pairs:
                tokens = tokens or encoding.tokens
                if tokens[n - 1][-1:] + tokens[n][:1] not in self._pairs:
                    yield n

    @functools.cached_property
    def _pairs(self) -> set[str]:
        """Empty if tokens are spelled differently at the start or the end of a word."""
        model = self._backend.model
        if model.continuing_subword_prefix or model.end_of_word_suffix:
            return set()
        tokens = self._backend.get_vocab(with_added_tokens=False)
        return {a + b for token in tokens for a, b in itertools.pairwise(token)}


def cut_at_space(
    encode: Callable[[str], list[int]], window: str, repeated_count: int
) -> Cut | None:
    """Find a cut for a slow tokenizer, by encoding both sides of a space and comparing the ids."""
    end = window.rfind(" ", 0, len(window) - _CONTEXT_CHARS)
    end = len(window[: max(end, 0)].rstrip())
    start = max(window.rfind(" ", 0, max(end - _CONTEXT_CHARS, 0)), 0)
    ids, before = encode(window), encode(window[:end])
    if not start or len(before) <= repeated_count or ids[: len(before)] != before:
        return None
    context = encode(window[start:end])
    is_same = encode(window[start:]) == context + ids[len(before) :]
    return Cut(before[repeated_count:], start, len(context)) if is_same else None
