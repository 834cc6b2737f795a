"""tokenizers: Rust aborts on a failed allocation, so large calls are split, or run in a child."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from memguard._guard.adapters import Adapter, tokenizer_encoding, tokenizer_training
from memguard._sizes import PLACEHOLDER_LENGTH_FROM


class Tokenizers(Adapter):
    def install(self, library: Any) -> None:
        tokenizer = library.Tokenizer
        self.wrap(tokenizer, "encode", tokenizer_encoding.encode)
        self.wrap(tokenizer, "encode_batch", tokenizer_encoding.encode_batch)
        if hasattr(tokenizer, "encode_batch_fast"):
            self.wrap(tokenizer, "encode_batch_fast", tokenizer_encoding.encode_batch)
        self.wrap(tokenizer, "train", tokenizer_training.train)
        self.wrap(tokenizer, "train_from_iterator", tokenizer_training.train_from_iterator)
        self.wrap(tokenizer, "enable_padding", _explain_placeholder)
        self.wrap(tokenizer, "enable_truncation", _explain_placeholder)


def _explain_placeholder(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Only the library's own refusal is reworded: a huge length that it takes is left alone."""
    try:
        return original(*arguments, **options)
    except (OverflowError, TypeError) as error:
        lengths = [*arguments[1:], options.get("length"), options.get("max_length")]
        huge = [n for n in lengths if isinstance(n, (int, float)) and n >= PLACEHOLDER_LENGTH_FROM]
        if not huge:
            raise
        raise type(error)(
            f"max_length is {huge[0]:.0e}. That is transformers' placeholder for a tokenizer whose "
            "model_max_length is not set, and no real length. Pass one, such as max_length=512, "
            "with truncation=True"
        ) from None
