"""Runs tasks in the caller's own process."""

from __future__ import annotations

from collections.abc import Callable

from memguard._corpus.records import Records
from memguard._host.budget import Budget
from memguard._host.tree import tree_usage_bytes
from memguard._store.mapper import Mapper
from memguard._store.task import Job, Outcome, Task


class InProcess:
    def __init__(self, job: Job, records: Records, budget: Budget | None) -> None:
        self._mapper, self._records, self._budget = Mapper(job), records, budget

    def capacity(self) -> int:
        return 1

    def submit(self, task: Task) -> None:
        self._task = task

    def wait(self, on_progress: Callable[[int], None]) -> list[tuple[Task, Outcome]]:
        return [
            (self._task, self._mapper.run(self._task, self._records, self._budget, on_progress))
        ]

    def used_bytes(self) -> int:
        return tree_usage_bytes()

    def close(self) -> None:
        pass
