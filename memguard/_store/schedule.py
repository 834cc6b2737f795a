"""Hands out the records that no part covers yet, and keeps the parts that come back.

Only this process names parts and writes receipts. So a worker that is lost, repeated or orphaned
can leave nothing but a temporary file.
"""

from __future__ import annotations

import collections
import heapq
import logging
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Protocol

from memguard._corpus.records import Records
from memguard._sizes import MIB
from memguard._store.blame import blamed, reason_of
from memguard._store.folder import Folder
from memguard._store.part import Part
from memguard._store.shape import Shape, TypeConflict
from memguard._store.skipped import Skipped
from memguard._store.task import Culprit, Outcome, Runner, Task

# A kill must lose under a minute and 64 MiB, the batch that ends a part included. Early parts
# are shorter, so that a build which is killed again and again still gets on.
_SHORTEST_PART_S, _LONGEST_PART_S, _SHARE_OF_RUN = 0.5, 16.0, 0.25
_UNSAVED_BYTES, _LEAST_PART_BYTES = 40 * MIB, 4 * MIB
_FIRST_TASK_RECORDS, _MOST_TASK_GROWTH = 8, 16
_SHORTEST_TASK_S = 0.1
_FIRST_PATIENCE_PARTS = 4

_log = logging.getLogger("memguard")


class Reviewer(Protocol):
    def adjusted(self, task: Task) -> Task:
        """The task as it is to run. It may stop elsewhere, or have the memory to itself."""

    def review(self, outcome: Outcome) -> None:
        """Called before its part is kept. It may end the build with an error."""


class Schedule:
    def __init__(
        self,
        records: Records,
        folder: Folder,
        kept: Iterable[Part],
        is_skipping: bool,
        reviewer: Reviewer,
    ) -> None:
        """Of the `kept` parts, those that skipped a record count only while that is allowed."""
        self._reviewer = reviewer
        self._records, self._folder, self._is_skipping = records, folder, is_skipping
        self.parts: list[Part] = []
        self._shape = Shape()
        self._gaps: list[tuple[int, int]] = []  # a heap of the stretches that no task has
        at = 0
        for part in sorted(kept, key=lambda each: (each.start, len(each.skipped), -each.stop)):
            if part.start >= at and (is_skipping or not part.skipped):
                self._add_gap(at, part.start)
                self.parts.append(part)
                self._shape, at = self._shape.joined(part.shape), part.stop
        self._add_gap(at, records.total)
        self.done_count = sum(part.stop - part.start for part in self.parts)
        self._started_at = time.monotonic()
        self._task_records, self._records_per_s = _FIRST_TASK_RECORDS, 0.0
        self._most_concurrency = math.inf  # lowered when memory runs short
        # One more worker is tried after so many parts in a row without trouble.
        self._calm_parts, self._patience_parts = 0, _FIRST_PATIENCE_PARTS
        # Of workers that had only the record of this index.
        self._deaths = collections.Counter[int]()

    def run(self, runner: Runner, on_progress: Callable[[int], None], *, is_here: bool) -> None:
        """`is_here` if the runner is this process, which has no use for short tasks."""
        running_count = 0
        while self._gaps or running_count:
            concurrency = int(min(runner.capacity(), self._most_concurrency))
            while self._gaps and running_count < concurrency:
                runner.submit(task := self._next_task(concurrency, is_here))
                running_count, concurrency = running_count + 1, task.concurrency
            ended = runner.wait(lambda count: on_progress(self.done_count + count))
            running_count -= len(ended)
            for task, outcome in ended:
                self._settle(task, outcome)

    def _next_task(self, concurrency: int, is_here: bool) -> Task:
        run_s = time.monotonic() - self._started_at
        seconds = min(max(_SHARE_OF_RUN * run_s, _SHORTEST_PART_S), _LONGEST_PART_S)
        start, stop = heapq.heappop(self._gaps)
        end = stop
        if not is_here:
            # Towards the end tasks get shorter, so that the workers finish together.
            left_count = self._records.total - self.done_count
            fair_count = max(left_count / concurrency / 2, self._records_per_s * _SHORTEST_TASK_S)
            timely_count = self._records_per_s * seconds or math.inf
            end = min(start + math.ceil(min(self._task_records, fair_count, timely_count)), stop)
            seconds *= 1.5
        most_bytes = max(_UNSAVED_BYTES // concurrency, _LEAST_PART_BYTES)
        task = self._reviewer.adjusted(
            Task(start, end, seconds, most_bytes, self._shape, concurrency)
        )
        task = task._replace(stop=min(task.stop, stop))
        self._add_gap(task.stop, stop)
        return task

    def _settle(self, task: Task, outcome: Outcome) -> None:
        at = task.start
        self._reviewer.review(outcome)
        if outcome.part and self._keep(outcome.part):
            at = outcome.part.stop
            self._records_per_s = (at - task.start) / max(outcome.seconds, 1e-3)
            is_cut = at < task.stop
            most = max(self._task_records, _MOST_TASK_GROWTH * (at - task.start))
            self._task_records = max(at - task.start, _FIRST_TASK_RECORDS) if is_cut else most
        if outcome.trouble in ("contended", "killed") and task.concurrency > 1:
            self._thin_out(task.concurrency)
        elif outcome.trouble:
            return self._narrow_down(task, outcome)
        elif outcome.error and outcome.culprit:
            raise blamed(outcome.error, outcome.culprit, self._records) from outcome.error
        elif outcome.error:
            raise outcome.error
        elif (calm_parts := self._calm_parts + 1) < self._patience_parts:
            self._calm_parts = calm_parts
        else:
            self._calm_parts, self._most_concurrency = 0, self._most_concurrency + 1
        return self._add_gap(at, task.stop)

    def _keep(self, part: Part) -> bool:
        """False if its records must be done again."""
        try:
            shape = self._shape.joined(part.shape)
        except TypeConflict:  # with a part made meanwhile; a second try will name the record
            return False
        named = (
            each._replace(place=self._records.place_of(each.item_index)) for each in part.skipped
        )
        self.parts.append(self._folder.keep(replace(part, skipped=tuple(named))))
        self._shape, self.done_count = shape, self.done_count + part.stop - part.start
        return True

    def _thin_out(self, concurrency: int) -> None:
        if (fewer := max(concurrency * 2 // 3, 1)) < self._most_concurrency:
            _log.info(
                "memguard: memory ran short with %d workers; going on with %d.", concurrency, fewer
            )
            self._most_concurrency, self._calm_parts = fewer, 0
            self._patience_parts = min(2 * self._patience_parts, 256)

    def _narrow_down(self, task: Task, outcome: Outcome) -> None:
        """A worker died. Its records are tried in halves, and one that kills it twice is named."""
        assert outcome.error
        _log.info("memguard: %s. Its records are tried again.", reason_of(outcome.error))
        self._deaths[task.start] += task.stop - task.start == 1
        if self._deaths[task.start] < 2:
            middle = (task.start + task.stop) // 2
            self._add_gap(task.start, middle)
            return self._add_gap(middle, task.stop)
        if not self._is_skipping:
            culprit = Culprit(task.start, is_short=isinstance(outcome.error, MemoryError))
            raise blamed(outcome.error, culprit, self._records) from outcome.error
        skipped = Skipped(task.start, "", reason_of(outcome.error))
        self._keep(Part(task.start, task.stop, skipped=(skipped,)))
        return None

    def _add_gap(self, start: int, stop: int) -> None:
        if start < stop:
            heapq.heappush(self._gaps, (start, stop))
