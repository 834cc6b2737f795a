"""One interface to transformers' and tokenizers' tokenizers. It never changes the user's object."""

from __future__ import annotations

import copy
import functools
import hashlib
import operator
from collections.abc import Iterable, Iterator
from typing import Any

from memguard._store.tokenizing.long_text import Cutter, cut_at_space, encode_long


class Encoder:
    def __init__(self, tokenizer: Any) -> None:
        backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
        self._is_fast = hasattr(backend, "encode_batch")
        if not self._is_fast and not hasattr(tokenizer, "get_special_tokens_mask"):
            raise TypeError(
                "tokenizer must be one of transformers or tokenizers 0.x, or its name, "
                f"not {type(tokenizer).__name__}"
            )
        own_side = (getattr(backend, "truncation", None) or {}).get("direction", "right")
        self.keeps_end = getattr(tokenizer, "truncation_side", own_side) == "left"
        own_choice = getattr(backend, "encode_special_tokens", False)
        self._splits_special = getattr(tokenizer, "split_special_tokens", own_choice)
        self._tokenizer = (
            self._plain(getattr(backend, "_tokenizer", backend)) if self._is_fast else tokenizer
        )
        self._cutter = Cutter(self._tokenizer) if self._is_fast else None
        self.prefix, self.suffix = self._special_ids()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._is_fast and self._splits_special:  # a pickled tokenizer forgets this
            self._tokenizer.encode_special_tokens = True

    def digest(self) -> str:
        tokenizer = self._tokenizer
        if self._is_fast:
            state = tokenizer.to_str()
        else:
            options = {k: v for k, v in tokenizer.init_kwargs.items() if isinstance(v, (bool, int))}
            state = repr((type(tokenizer).__name__, sorted(tokenizer.get_vocab().items()), options))
        settings = (self.keeps_end, self._splits_special, self.prefix, self.suffix)
        return hashlib.sha256(f"{state}{settings}".encode()).hexdigest()

    def encode(self, texts: list[str], *, add_special: bool = False) -> Iterable[list[int]]:
        """The ids of each text, untruncated."""
        if not self._is_fast:
            encoded = self._tokenizer(texts, add_special_tokens=add_special, verbose=False)
            return list(encoded["input_ids"])
        call = getattr(self._tokenizer, "encode_batch_fast", self._tokenizer.encode_batch)
        return map(operator.attrgetter("ids"), call(texts, add_special_tokens=add_special))

    def encode_long(self, texts: Iterable[str]) -> Iterator[list[int]]:
        """The ids of one long text, given and returned in parts."""

        def encode(text: str) -> list[int]:
            return next(iter(self.encode([text])))

        return encode_long(texts, encode, self._cutter or functools.partial(cut_at_space, encode))

    def _plain(self, backend: Any) -> Any:
        splits_special = getattr(backend, "encode_special_tokens", False)
        if backend.truncation or backend.padding or splits_special != self._splits_special:
            backend = copy.deepcopy(backend)
            backend.no_truncation()
            backend.no_padding()
            if self._splits_special:
                backend.encode_special_tokens = True
        return backend

    def _special_ids(self) -> tuple[list[int], list[int]]:
        probe = ["a probe 1"]
        (bare,), (full,) = self.encode(probe), self.encode(probe, add_special=True)
        starts = range(len(full) - len(bare) + 1)
        start = next(at for at in starts if full[at : at + len(bare)] == bare)
        return full[:start], full[start + len(bare) :]
