"""Saves, restores and reseeds random number generators. Copies of one give the same numbers."""

from __future__ import annotations

import os
import random
import sys
from collections.abc import Iterable
from typing import Any

_CLASSES = (
    ("random", "Random"),
    ("numpy.random", "RandomState"),
    ("numpy.random", "BitGenerator"),  # what a `Generator` holds
    ("torch", "Generator"),
)
_GLOBAL = (("random", "_inst"), ("numpy.random.mtrand", "_rand"), ("torch", "default_generator"))


def is_generator(value: object) -> bool:
    kind = type(value)
    return issubclass(kind, tuple(_loaded(_CLASSES))) and kind is not random.SystemRandom


def global_generators() -> list[Any]:
    return _loaded(_GLOBAL)


def reseed(generators: Iterable[Any]) -> None:
    for each in generators:
        if hasattr(each, "seed"):
            each.seed()
        else:
            each.state = type(each)(int.from_bytes(os.urandom(16), "big")).state


def state_of(generator: Any) -> Any:
    """Equal states pickle alike."""
    if hasattr(generator, "manual_seed"):
        return bytes(generator.get_state().tolist())
    if hasattr(generator, "get_state"):
        return generator.get_state(legacy=False)
    return generator.getstate() if hasattr(generator, "getstate") else generator.state


def set_state(generator: Any, state: Any) -> None:
    if hasattr(generator, "manual_seed"):
        torch = sys.modules["torch"]
        state = torch.tensor(list(state), dtype=torch.uint8, device="cpu")
    if setter := getattr(generator, "setstate", None) or getattr(generator, "set_state", None):
        setter(state)
    else:
        generator.state = state


def saved(generators: Iterable[Any]) -> dict[Any, Any]:
    return {each: state_of(each) for each in generators}


def rewind(states: dict[Any, Any]) -> None:
    for generator, state in states.items():
        set_state(generator, state)


def _loaded(names: Iterable[tuple[str, str]]) -> list[Any]:
    found = (getattr(sys.modules.get(module), "__dict__", {}).get(name) for module, name in names)
    return [each for each in found if each is not None]
