"""Loads a tokenizer or a function that is given by name."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from typing import Any

import cloudpickle

from memguard._errors import InputError, import_extra


def load_function(reference: str) -> Any:
    """From "file.py:name" or "module:name"."""
    place, _, name = reference.rpartition(":")
    if not place or not name.isidentifier():
        raise InputError(f"{reference!r} names no function: write it as prep.py:function")
    if place.endswith(".py"):
        if not os.path.isfile(place):
            raise InputError(f"{place}: no such file. Check the path and the working folder")
        sys.path.insert(0, os.path.dirname(os.path.abspath(place)))
        stem = os.path.basename(place)[:-3]
        # A script may be called tokenize.py, and must not stand in for the module of that name.
        spec = spec_from_file_location(f"{stem}_script" if stem in sys.modules else stem, place)
        assert spec and spec.loader
        module = sys.modules[spec.name] = module_from_spec(spec)
        spec.loader.exec_module(module)
        cloudpickle.register_pickle_by_value(module)  # workers may not have the file
    else:
        sys.path.insert(0, os.getcwd())
        module = import_module(place)
    if not callable(getattr(module, name, None)):
        raise InputError(f"{place} has no function named {name!r}: check the name after the colon")
    return getattr(module, name)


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
