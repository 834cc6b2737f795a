"""Trains a tokenizer in a child when the training might not fit.

Training changes the model, the trainer and the tokenizer's special tokens, and those changes are
copied back. A model cannot be changed in place from outside, though. So where something else holds
the same model, the child only proves that the training fits, and it is then done again here.
"""

from __future__ import annotations

import itertools
import os
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import IO, Any

from memguard._guard.adapters.tokenizer_encoding import text_bytes
from memguard._guard.headroom import headroom_bytes
from memguard._guard.offload import CannotOffload, names_a_descriptor, offload
from memguard._host.scratch import scratch_folder
from memguard._sizes import KIB

# Peak bytes for each byte of text: BPE without a pre-tokenizer took 83-160, and Unigram 250.
_MOST_COST = 1000
# Text up to this size takes less memory to train on than the child itself would.
_STAYS_UP_TO_BYTES = 64 * KIB
_WHAT = "this tokenizer's training"
_WORD_BYTES = 8


def train(original: Callable[..., Any], tokenizer: Any, files: Any, trainer: Any = None) -> None:
    headroom = headroom_bytes()
    if headroom is not None and _may_exceed(files, headroom):
        with suppress(CannotOffload):
            if _has_model_alone(tokenizer):
                return _train_apart(tokenizer, trainer, files=files)
            offload(_train, tokenizer, trainer, files, None, what=_WHAT)
    original(tokenizer, files, trainer)


def train_from_iterator(
    original: Callable[..., Any],
    tokenizer: Any,
    iterator: Iterable[Any],
    trainer: Any = None,
    length: int | None = None,
) -> None:
    headroom = headroom_bytes()
    if headroom is not None:
        head, rest, head_bytes = [], iter(iterator), 0
        for item in rest:
            head.append(_copyable(item))
            head_bytes += text_bytes(head[-1]) + 1
            if _is_risky(head_bytes, headroom):
                break
        iterator = itertools.chain(head, map(_copyable, rest))
        if _is_risky(head_bytes, headroom):
            with suppress(CannotOffload):
                if _has_model_alone(tokenizer):
                    return _train_apart(tokenizer, trainer, items=iterator, length=length)
                with scratch_folder() as folder, open(os.path.join(folder, "items"), "w+b") as file:
                    items = _recorded(iterator, file)
                    offload(_train, tokenizer, trainer, None, length, items=items, what=_WHAT)
                    original(tokenizer, _replayed(file), trainer, length)
                    return
    original(tokenizer, iterator, trainer, length)


def _is_risky(size_bytes: int, headroom: int) -> bool:
    return size_bytes > _STAYS_UP_TO_BYTES and size_bytes * _MOST_COST > headroom


def _may_exceed(files: Any, headroom: int) -> bool:
    if not isinstance(files, (list, tuple)) or names_a_descriptor(files):
        return False
    try:
        is_plain = all(map(os.path.isfile, files))
        return is_plain and _is_risky(sum(map(os.path.getsize, files)), headroom)
    except TypeError:
        return False  # the library says what is wrong


def _copyable(item: Any) -> Any:
    """A batch may be any iterable of texts, and the caller may reuse it for the next batch."""
    return item if isinstance(item, str) or not isinstance(item, Iterable) else list(item)


def _recorded(items: Iterable[Any], file: IO[bytes]) -> Iterator[Any]:
    for item in items:
        pickle.dump(item, file)
        yield item


def _replayed(file: IO[bytes]) -> Iterator[Any]:
    file.seek(0)
    with suppress(EOFError):
        while True:
            yield pickle.load(file)


def _has_model_alone(tokenizer: Any) -> bool:
    """True only if it is certain that no other object refers to the tokenizer's model.

    Each `tokenizer.model` is a new object that points to one count of the model's holders. The
    count is recognised by its rising by one with each such object. It is read through /proc, where
    a wrong address is an error and no crash.
    """

    def word_at(address: int) -> int:
        memory.seek(address)
        return int.from_bytes(memory.read(_WORD_BYTES), sys.byteorder)

    with (
        suppress(OSError, OverflowError, ValueError),
        open("/proc/self/mem", "rb", buffering=0) as memory,
    ):
        handles, counts = [], []
        for _ in range(3):
            handles.append(tokenizer.model)
            counts.append(word_at(word_at(id(handles[-1]) + object.__basicsize__)))
        return counts == [2, 3, 4]
    return False


def _train_apart(
    tokenizer: Any,
    trainer: Any,
    *,
    files: Any = None,
    items: Iterable[Any] = (),
    length: int | None = None,
) -> None:
    """The tokenizer's other parts stay in place, since the user may hold them too."""
    model, trainer_state = offload(
        _train_in_child, tokenizer, trainer, files, length, items=items, what=_WHAT
    )
    tokenizer.model = model
    if trainer is not None:
        trainer.__setstate__(trainer_state)
        tokenizer.add_special_tokens(trainer.special_tokens)


def _train_in_child(
    items: Iterator[Any], tokenizer: Any, trainer: Any, files: Any, length: int | None
) -> tuple[Any, bytes | None]:
    _train(items, tokenizer, trainer, files, length)
    return tokenizer.model, trainer and trainer.__getstate__()


def _train(
    items: Iterator[Any], tokenizer: Any, trainer: Any, files: Any, length: int | None
) -> None:
    if files is None:
        tokenizer.train_from_iterator(items, trainer, length)
    else:
        tokenizer.train(files, trainer)
