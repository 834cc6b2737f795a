"""The random generators that a function draws from. Copies of one all draw the same numbers."""

from __future__ import annotations

import os
import pickle
import random
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

_CLASSES = (
    ("random", "Random"),
    ("numpy.random", "RandomState"),
    ("numpy.random", "BitGenerator"),  # what a `Generator` holds
    ("torch", "Generator"),
)
_GLOBAL = (("random", "_inst"), ("numpy.random.mtrand", "_rand"), ("torch", "default_generator"))


def is_generator(value: object) -> bool:
    return isinstance(value, tuple(_loaded(_CLASSES))) and type(value) is not random.SystemRandom


def global_generators() -> list[Any]:
    return _loaded(_GLOBAL)


def reseed(generators: Iterable[Any]) -> None:
    for each in generators:
        if hasattr(each, "seed"):
            each.seed()
        else:
            each.state = type(each)(int.from_bytes(os.urandom(16), "big")).state


def states_of(generators: Iterable[Any]) -> bytes:
    states = map(_state, generators)
    return pickle.dumps([each.numpy() if hasattr(each, "numpy") else each for each in states])


@contextmanager
def restored(generators: list[Any]) -> Iterator[None]:
    states = [*map(_state, generators)]
    try:
        yield
    finally:
        for each, state in zip(generators, states, strict=True):
            if setter := getattr(each, "setstate", None) or getattr(each, "set_state", None):
                setter(state)
            else:
                each.state = state


def _state(generator: Any) -> Any:
    getter = getattr(generator, "getstate", None) or getattr(generator, "get_state", None)
    return getter() if getter else generator.state


def _loaded(names: Iterable[tuple[str, str]]) -> list[Any]:
    found = (getattr(sys.modules.get(module), "__dict__", {}).get(name) for module, name in names)
    return [each for each in found if each is not None]
