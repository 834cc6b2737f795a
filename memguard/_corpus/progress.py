"""Adds up the progress of several files or tables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Protocol, TypeVar

from memguard._corpus.source import OnProgress


class _Stored(Protocol):
    @property
    def stored_bytes(self) -> int: ...


_Part = TypeVar("_Part", bound=_Stored)


def with_progress(
    parts: Sequence[_Part], on_progress: OnProgress | None
) -> Iterator[tuple[_Part, OnProgress]]:
    """Yield each part with a callback that reports its progress as bytes of the total."""
    total_bytes, done_bytes = sum(each.stored_bytes for each in parts), 0

    def report(done: float, total: float) -> None:
        if on_progress and total:
            on_progress(
                done_bytes + round(part.stored_bytes * done / total),
                total_bytes or part.stored_bytes,
            )

    for part in parts:
        yield part, report
        report(1, 1)
        done_bytes += part.stored_bytes
