"""Loads a tokenizer or a function that is given by name."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from types import ModuleType
from typing import Any

import cloudpickle

from memguard._errors import BudgetExceeded, InputError, import_extra
from memguard._guard.guard import Guard
from memguard._store.identity.code import is_library_file
from memguard._store.script import OWN_WORK, run_setup


def load_function(reference: str, budget: str | None) -> Any:
    """From "file.py:name" or "module:name". It is guarded, as the file may load a model."""
    place, _, name = reference.rpartition(":")
    if not place or not name.isidentifier():
        raise InputError(f"{reference!r} names no function: write it as prep.py:function")
    arguments, sys.argv = sys.argv, [place]  # ours would confuse a script that parses them
    try:
        with Guard(None if (budget or "").lstrip().startswith("+") else budget):
            module = _script(place, name) if place.endswith(".py") else _module(place, name)
    except BudgetExceeded as error:
        text = f"{place} does not fit even as it is loaded. {OWN_WORK}, or raise the budget."
        error.args = (f"{text}\n{error}",)
        raise
    except SystemExit:
        raise InputError(f"{place} exits as it is loaded. {OWN_WORK}") from None
    finally:
        sys.argv = arguments
    if not callable(getattr(module, name, None)):
        raise InputError(f"{place} has no function named {name!r}: check the name after the colon")
    return getattr(module, name)


def _module(name: str, function: str) -> ModuleType:
    sys.path.insert(0, os.getcwd())
    spec = None if name in sys.modules else find_spec(name)
    path = (spec and spec.origin) or ""
    is_users = spec and path.endswith(".py") and not is_library_file(path)
    return _loaded(spec, function) if spec and is_users else import_module(name)


def _script(path: str, function: str) -> ModuleType:
    if not os.path.isfile(path):
        raise InputError(f"{path}: no such file. Check the path and the working folder")
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    stem = os.path.basename(path)[:-3]
    # A script may be called tokenize.py, and must not stand in for the module of that name.
    spec = spec_from_file_location(f"{stem}_script" if stem in sys.modules else stem, path)
    assert spec
    module = _loaded(spec, function)
    cloudpickle.register_pickle_by_value(module)  # workers may not have the file
    return module


def _loaded(spec: ModuleSpec, function: str) -> ModuleType:
    module = sys.modules[spec.name] = module_from_spec(spec)
    run_setup(module, function)
    return module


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
