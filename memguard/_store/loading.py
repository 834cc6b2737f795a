"""Loads a tokenizer by name or path."""

from __future__ import annotations

import os
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from memguard._errors import InputError, import_extra


def import_tokenizers() -> Any:
    library = import_extra("tokenizers", "tokenizing")
    if not hasattr(library.Tokenizer, "encode_batch"):
        raise ImportError(
            f"memguard does not know the interface of tokenizers {library.__version__}: "
            "pip install 'tokenizers<1'"
        )
    return library


def load_tokenizer(name: str) -> Any:
    """transformers' tokenizer where that is installed; for a tokenizer.json, tokenizers'."""
    uses_transformers = not os.path.isfile(name) and find_spec("transformers")
    library = import_module("transformers") if uses_transformers else import_tokenizers()
    try:
        if uses_transformers:
            return library.AutoTokenizer.from_pretrained(name)
        path = os.path.join(name, "tokenizer.json") if os.path.isdir(name) else name
        if os.path.isfile(path):
            return library.Tokenizer.from_file(path)
        return library.Tokenizer.from_pretrained(name)
    except MemoryError:
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"the tokenizer {name!r} cannot be loaded: {reason}\nGive a name on the Hugging Face "
            "Hub, a folder or a tokenizer.json"
        ) from None
