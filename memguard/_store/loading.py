"""Loads a tokenizer or a function that is given by name."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import nullcontext
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from types import ModuleType
from typing import Any

import cloudpickle

from memguard._errors import BudgetExceeded, InputError, import_extra
from memguard._guard.guard import Guard
from memguard._profile.origins import is_users
from memguard._store.file_protection import protecting_files
from memguard._store.script import OWN_WORK, Script

DOES_NOT_FIT = f"does not fit even as it is loaded. {OWN_WORK}, or raise the budget."


def load_function(
    reference: str, budget: str | None, dry_run: Callable[[str, Script, str | None], bool]
) -> Any:
    """Load "file.py:name" or "module:name" under a guard, since the file may load a model.

    `dry_run` refuses a script that does work when it is loaded. It returns False if it cannot
    tell.
    """
    module_name, _, name = reference.rpartition(":")
    if not module_name or not name.isidentifier():
        raise InputError(f"{reference!r} does not name a function: write it as prep.py:function")
    budget = None if (budget or "").lstrip().startswith("+") else budget
    spec = _file_spec(module_name) if module_name.endswith(".py") else _module_spec(module_name)
    script = spec and Script(str(spec.origin), name)
    is_harmless = not script or not script.may_act or dry_run(reference, script, budget)
    arguments, sys.argv = sys.argv, [module_name]  # ours would confuse a script that parses them
    try:
        with Guard(budget), nullcontext() if is_harmless else protecting_files(module_name):
            module = _loaded(spec, script) if spec and script else import_module(module_name)
    except BudgetExceeded as error:
        error.args = (f"{module_name} {DOES_NOT_FIT}\n{error}",)
        raise
    except SystemExit:
        raise InputError(f"{module_name} exits as it is loaded. {OWN_WORK}") from None
    finally:
        sys.argv = arguments
    if not callable(getattr(module, name, None)):
        raise InputError(
            f"{module_name} has no function named {name!r}: check the name after the colon"
        )
    if module_name.endswith(".py"):
        cloudpickle.register_pickle_by_value(module)  # workers may not have the file
    return getattr(module, name)


def _module_spec(name: str) -> ModuleSpec | None:
    """Returns None for a library's module, which is imported as usual."""
    sys.path.insert(0, os.getcwd())
    spec = None if name in sys.modules else find_spec(name)
    path = (spec and spec.origin) or ""
    return spec if path.endswith(".py") and is_users(path) else None


def _file_spec(path: str) -> ModuleSpec | None:
    if not os.path.isfile(path):
        raise InputError(f"{path}: no such file. Check the path and the working folder")
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    stem = os.path.basename(path)[:-3]
    # A script may be called tokenize.py, and must not stand in for the module of that name.
    return spec_from_file_location(f"{stem}_script" if stem in sys.modules else stem, path)


def _loaded(spec: ModuleSpec, script: Script) -> ModuleType:
    module = sys.modules[spec.name] = module_from_spec(spec)
    for code in script.setup():
        exec(code, vars(module))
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
    """Load with transformers if it is installed. A tokenizer.json is loaded with tokenizers."""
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
