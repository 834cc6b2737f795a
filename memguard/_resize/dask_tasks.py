"""Runs the tasks of one Dask worker under guards, and gives a stopped one a second try alone."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from memguard._errors import BudgetExceeded
from memguard._guard.guard import Guard
from memguard._host.release import release_memory
from memguard._host.worker import worker_budget
from memguard._resize.state import state_fingerprint

_LONGEST_WAIT_S = 60  # a task may itself be waiting for another, so no wait can be endless
_HAS_CHANGED = "The task is not retried, because it changed its input in place. Work on a copy."


class TaskRunner:
    def __init__(self, worker: Any, budget: int | str | None) -> None:
        self._worker, self._budget = worker, budget
        self._changed = threading.Condition()
        self._running_count = self._started_count = self._waiting_count = 0

    def run(self, task: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        before = state_fingerprint([arguments, keywords])
        with self._turn(is_alone=False) as ran_with_others:
            try:
                return self._guarded(task, arguments, keywords)
            except BudgetExceeded as error:
                if not ran_with_others() and not self._can_spill():
                    raise
                if state_fingerprint([arguments, keywords]) != before:
                    error.args = (f"{error}\n{_HAS_CHANGED}",)
                    raise
        with self._turn(is_alone=True):
            self._spill()
            release_memory()
            return self._guarded(task, arguments, keywords)

    def _guarded(self, task: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
        with Guard(worker_budget(self._budget)):
            return task(*arguments, **keywords)

    @contextmanager
    def _turn(self, *, is_alone: bool) -> Iterator[Callable[[], bool]]:
        with self._changed:
            self._waiting_count += is_alone
            self._changed.wait_for(
                lambda: not (self._running_count if is_alone else self._waiting_count),
                _LONGEST_WAIT_S,
            )
            self._running_count += 1
            self._started_count += 1
            number, began_with_others = self._started_count, self._running_count > 1
        try:
            yield lambda: began_with_others or self._started_count > number
        finally:
            with self._changed:
                self._waiting_count -= is_alone
                self._running_count -= 1
                self._changed.notify_all()

    def _can_spill(self) -> bool:
        data = self._worker.data
        return hasattr(data, "evict") and data.fast.total_weight > 1 << 20

    def _spill(self) -> None:
        """On the worker's event loop, which owns the data."""
        data, is_done = self._worker.data, threading.Event()

        def evict_all() -> None:
            try:
                while data.fast and data.evict() >= 0:
                    pass
            finally:
                is_done.set()

        if self._can_spill():
            self._worker.loop.add_callback(evict_all)
            is_done.wait(_LONGEST_WAIT_S)
