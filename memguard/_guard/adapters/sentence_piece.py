"""sentencepiece: training runs in a child, which writes or returns the same model."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from typing import Any

from memguard._guard.adapters import Adapter
from memguard._guard.headroom import headroom_bytes
from memguard._guard.offload import CannotOffload, names_a_descriptor, offload

_ITERATOR_NAMES = ("sentence_iterator", "sentence_reader")


class SentencePiece(Adapter):
    def install(self, library: Any) -> None:
        for name in ("Train", "train"):
            self.wrap(library.SentencePieceTrainer, name, _train)


def _train(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    paths = (arguments, options.get("input"), options.get("model_prefix"))
    is_tied_here = len(arguments) > 1 or options.get("logstream") or names_a_descriptor(paths)
    if headroom_bytes() is None or is_tied_here:
        return original(*arguments, **options)
    plain = dict(options)
    writer = plain.pop("model_writer", None)
    iterators = [each for name in _ITERATOR_NAMES if (each := plain.pop(name, None)) is not None]
    flags = (bool(iterators), writer is not None)
    items = iterators[0] if iterators else ()
    try:
        result, model = offload(
            _train_in_child, arguments, plain, *flags, items=items, what="this training"
        )
    except CannotOffload:
        return original(*arguments, **options)
    if writer is not None:
        writer.write(model)
    return result


def _train_in_child(
    items: Iterator[Any], arguments: Any, options: Any, has_items: bool, has_writer: bool
) -> tuple[Any, bytes]:
    import sentencepiece

    model = io.BytesIO()
    if has_items:
        options["sentence_iterator"] = items
    if has_writer:
        options["model_writer"] = model
    return sentencepiece.SentencePieceTrainer.Train(*arguments, **options), model.getvalue()
