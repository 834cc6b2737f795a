"""Stands in for the C core, so that the supervisor alone does the watching."""

from __future__ import annotations

import threading

_bell = threading.Event()


def _nothing(*_arguments: object) -> int:
    return 0


open_slot = arm = disarm = hush = close_slot = _nothing
publish = measure = stop = record_to = shield = _nothing


def slot_state(_slot: int) -> tuple[int, int, int]:
    return 0, 0, 0


def start() -> None:
    global _bell
    _bell = threading.Event()  # after a fork, the old one's lock may be held


def wait(timeout_s: float) -> None:
    if _bell.wait(timeout_s):
        _bell.clear()


def wake() -> None:
    _bell.set()
