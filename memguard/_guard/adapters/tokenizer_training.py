"""Trains a tokenizer in a child when the training might not fit, and copies the result back."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from memguard._guard.adapters.tokenizer_encoding import text_bytes
from memguard._guard.offload import offload, packed_call
from memguard._guard.room import room_bytes

# Peak bytes for each byte of text: BPE without a pre-tokenizer took 83-160, and Unigram 250.
_MOST_COST = 1000
_WHAT = "this tokenizer's training"


def train(original: Callable[..., Any], tokenizer: Any, files: Any, trainer: Any = None) -> None:
    room = room_bytes()
    if room is not None and _may_exceed(files, room):
        call = packed_call(_train_in_child, tokenizer, trainer, files, None, what=_WHAT)
        if call:
            return _adopt(tokenizer, offload(call))
    original(tokenizer, files, trainer)


def train_from_iterator(
    original: Callable[..., Any],
    tokenizer: Any,
    iterator: Iterable[Any],
    trainer: Any = None,
    length: int | None = None,
) -> None:
    room = room_bytes()
    if room is not None:
        head, rest, head_bytes = [], iter(iterator), 0
        for item in rest:
            head.append(_copyable(item))
            head_bytes += text_bytes(head[-1]) + 1
            if head_bytes * _MOST_COST > room:
                break
        iterator = itertools.chain(head, map(_copyable, rest))
        if head_bytes * _MOST_COST > room and (
            call := packed_call(_train_in_child, tokenizer, trainer, None, length, what=_WHAT)
        ):
            return _adopt(tokenizer, offload(call, iterator))
    original(tokenizer, iterator, trainer, length)


def _may_exceed(files: Any, room: int) -> bool:
    try:
        is_plain = all(map(os.path.isfile, files))
        return is_plain and sum(map(os.path.getsize, files)) * _MOST_COST > room
    except TypeError:
        return False  # the library says what is wrong


def _copyable(item: Any) -> Any:
    """A batch may be any iterable of texts, and the caller may reuse it for the next batch."""
    return item if isinstance(item, str) or not isinstance(item, Iterable) else list(item)


def _train_in_child(
    items: Iterator[Any], tokenizer: Any, trainer: Any, files: Any, length: int | None
) -> Any:
    if files is None:
        tokenizer.train_from_iterator(items, trainer, length)
    else:
        tokenizer.train(files, trainer)
    return tokenizer.__getstate__()


def _adopt(tokenizer: Any, state: bytes) -> None:
    splits_special = getattr(tokenizer, "encode_special_tokens", False)  # not part of the state
    tokenizer.__setstate__(state)
    if splits_special:
        tokenizer.encode_special_tokens = True
