"""Encodes in chunks that fit the headroom, with the results of a single call."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from memguard._guard.headroom import headroom_bytes, require
from memguard._guard.offload import CannotOffload, offload
from memguard._sizes import KIB, MIB

# Peak bytes for each byte of text. With RoBERTa's and BERT's tokenizers, prose takes 100-150, and
# text where every byte is a token takes up to 450. Its alignments alone take 32.
_MOST_COST, _LEAST_COST = 500, 32
_ITEM_BYTES = 1000  # an Encoding of no tokens
_MOST_TOKEN_BYTES, _LEAST_TOKEN_BYTES = 130, 72  # for one position; allocators differ
_BARE_TOKEN_BYTES = 64  # a token's seven fields, with no text
_REUSED_BYTES = 24 * MIB  # results may fill gaps in pages that are already in use
_UNCHECKED_BYTES = 2 * MIB  # a call that costs less is not worth a measurement
_CHUNK_FROM_BYTES = 8 * MIB
_OFFLOAD_FROM_BYTES = 256 * KIB


def encode(original: Callable[..., Any], tokenizer: Any, *arguments: Any, **options: Any) -> Any:
    if len(arguments) == 1 and _is_trivial(arguments, tokenizer) and "pair" not in options:
        return original(tokenizer, *arguments, **options)
    texts = [*arguments[:2], options.get("sequence"), options.get("pair")]
    costs = _CostModel(tokenizer)
    size_bytes = text_bytes(texts)
    most_bytes = costs.most_bytes(1, size_bytes, size_bytes)
    headroom = headroom_bytes(most_bytes) if most_bytes > _UNCHECKED_BYTES else None
    if headroom is None or most_bytes < headroom:
        return original(tokenizer, *arguments, **options)
    return _call_alone(original, tokenizer, costs, size_bytes, arguments, options)


def encode_batch(
    original: Callable[..., Any], tokenizer: Any, *arguments: Any, **options: Any
) -> Any:
    items: Any = arguments[0] if arguments else options.get("input")
    if not _is_sliceable(items) or (len(items) == 1 and _is_trivial(items, tokenizer)):
        return original(tokenizer, *arguments, **options)
    costs, sizes = _CostModel(tokenizer), [text_bytes(item) for item in items]
    most_bytes = costs.most_bytes(len(sizes), sum(sizes), max(sizes))
    headroom = headroom_bytes(most_bytes) if most_bytes > _UNCHECKED_BYTES else None
    if headroom is None or most_bytes < headroom:
        return original(tokenizer, *arguments, **options)
    require(costs.least_padding_bytes(len(sizes)))
    options = {name: value for name, value in options.items() if name != "input"}
    _refuse_by_count(
        lambda part: original(tokenizer, items[part], *arguments[1:], **options), sizes, costs
    )
    encodings: list[Any] = []
    for start, end in _chunks(sizes, costs):
        chunk = (items[start:end], *arguments[1:])
        if end - start == 1:
            encodings += _call_alone(original, tokenizer, costs, sizes[start], chunk, options)
        else:
            encodings += original(tokenizer, *chunk, **options)
        require(0)
    if costs.padding and not costs.padding["length"]:
        _pad_to_longest(encodings, costs.padding)
    return encodings


def text_bytes(item: object) -> int:
    if isinstance(item, str):
        return len(item) if item.isascii() else 3 * len(item)
    return sum(map(text_bytes, item)) + len(item) if _is_sliceable(item) else 0  # type: ignore[call-overload,arg-type]


def _is_trivial(items: Sequence[object], tokenizer: Any) -> bool:
    """One short text. Such calls come by the million, so they skip the cost estimate."""
    return type(items[0]) is str and len(items[0]) < KIB and tokenizer.padding is None


def _is_sliceable(items: Any) -> bool:
    is_array = type(items).__name__ == "ndarray" and items.ndim > 0
    return (isinstance(items, (list, tuple)) or is_array) and len(items) > 0


class _CostModel:
    """What a call costs under a tokenizer's padding and truncation."""

    def __init__(self, tokenizer: Any) -> None:
        self.padding = tokenizer.padding
        truncation = tokenizer.truncation or {"max_length": 0, "stride": 0}
        self._kept = truncation["max_length"]
        # What is cut off is kept in overflowing rows, which overlap by the stride.
        self._step = max(1, (self._kept - truncation["stride"]) // 2)
        self._overlap = max(1, self._kept // (2 * self._step))
        padding = self.padding or {"length": 0, "pad_to_multiple_of": 0}
        self._least_length = max(padding["length"] or 0, padding["pad_to_multiple_of"] or 0)

    def most_bytes(self, count: int, total_bytes: int, longest_bytes: int) -> int:
        cost_bytes = total_bytes * _MOST_COST * self._overlap + count * _ITEM_BYTES
        if not self.padding:
            return int(cost_bytes)
        longest = 0 if self.padding["length"] else min(longest_bytes, self._kept or longest_bytes)
        rows = count + (total_bytes // self._step if 0 < self._kept < longest_bytes else 0)
        return int(cost_bytes + rows * (longest + self._least_length) * _MOST_TOKEN_BYTES)

    def least_padding_bytes(self, count: int) -> int:
        return int(count * self._least_length * _LEAST_TOKEN_BYTES)


def _refuse_by_count(
    encode: Callable[[slice], Any], sizes: Sequence[int], costs: _CostModel
) -> None:
    """Encode chunks only to count their tokens, until the result is seen to fit or not to.

    Filling the budget instead would scatter the tokenizer's word cache among the results, and the
    pages that it is on could not be given back.
    """
    total_bytes, done_bytes, least_bytes = sum(sizes), 0, 0
    for start, end in _chunks(sizes, costs, 4 * _CHUNK_FROM_BYTES):
        if end - start == 1:  # it may not be safe to encode here
            continue
        rows = (row for each in encode(slice(start, end)) for row in (each, *each.overflowing))
        least_bytes += sum(map(len, rows)) * _BARE_TOKEN_BYTES
        done_bytes += sum(sizes[start:end])
        require(max(least_bytes - _REUSED_BYTES, 0))
        if least_bytes * total_bytes <= (headroom_bytes() or 0) * done_bytes:
            return


def _chunks(
    sizes: Sequence[int], costs: _CostModel, most_bytes: int = sys.maxsize
) -> Iterator[tuple[int, int]]:
    start = 0
    while start < len(sizes):
        allowed_bytes = max(min(headroom_bytes() or 0, most_bytes), _CHUNK_FROM_BYTES)
        end, total_bytes, longest_bytes = start + 1, sizes[start], sizes[start]
        while end < len(sizes):
            total_bytes, longest_bytes = total_bytes + sizes[end], max(longest_bytes, sizes[end])
            if costs.most_bytes(end - start + 1, total_bytes, longest_bytes) > allowed_bytes:
                break
            end += 1
        yield start, end
        start = end


def _call_alone(
    original: Callable[..., Any],
    tokenizer: Any,
    costs: _CostModel,
    size_bytes: int,
    arguments: tuple[Any, ...],
    options: dict[str, Any],
) -> Any:
    """One text cannot be split. Refuse it if it cannot fit; move it to a child if it may not."""
    text_cost_bytes = size_bytes // 3 * _LEAST_COST
    require(max(costs.least_padding_bytes(1), text_cost_bytes))
    is_risky = costs.most_bytes(1, size_bytes, size_bytes) > (headroom_bytes() or 0)
    is_large = max(size_bytes, costs.least_padding_bytes(1) // _MOST_COST) >= _OFFLOAD_FROM_BYTES
    if is_risky and is_large:
        state = (tokenizer, getattr(tokenizer, "encode_special_tokens", False), original.__name__)
        with suppress(CannotOffload):
            return offload(_encode_in_child, *state, arguments, options, what="this text")
    return original(tokenizer, *arguments, **options)


def _encode_in_child(
    _items: object, tokenizer: Any, splits_special: bool, method: str, arguments: Any, options: Any
) -> Any:
    if splits_special:
        tokenizer.encode_special_tokens = True
    return getattr(tokenizer, method)(*arguments, **options)


def _pad_to_longest(encodings: list[Any], padding: dict[str, Any]) -> None:
    longest = max(map(len, encodings))
    require(sum(longest - len(encoding) for encoding in encodings) * _LEAST_TOKEN_BYTES)
    options = {name: padding[name] for name in ("direction", "pad_id", "pad_type_id", "pad_token")}
    unchecked_bytes = 0
    for encoding in encodings:
        unchecked_bytes += (longest - len(encoding)) * _MOST_TOKEN_BYTES
        encoding.pad(longest, **options)
        if unchecked_bytes > _UNCHECKED_BYTES:
            unchecked_bytes = 0
            require(0)
