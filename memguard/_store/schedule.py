"""Assigns the ranges of records that no part covers yet, and commits the resulting parts.

Only this process names parts and writes their manifests, so a worker that is lost, duplicated or
orphaned can leave nothing but a temporary file.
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
from memguard._store.failures import reason_of, record_error
from memguard._store.folder import Folder
from memguard._store.part import Part
from memguard._store.schema import RowSchema, TypeConflict
from memguard._store.skipped import Skipped
from memguard._store.task import FailedRecords, Outcome, Runner, Task

# A kill must lose under a minute and 64 MiB of work, including the part's last batch. Early parts
# are shorter, so that a build that is killed repeatedly still makes progress.
_SHORTEST_PART_S, _LONGEST_PART_S, _SHARE_OF_RUN = 0.5, 16.0, 0.25
_UNSAVED_BYTES, _MIN_PART_BYTES = 40 * MIB, 4 * MIB
_FIRST_TASK_RECORDS, _MAX_TASK_GROWTH = 8, 16
_SHORTEST_TASK_S = 0.1
_FIRST_BACKOFF_PARTS = 4

_log = logging.getLogger("memguard")


class Reviewer(Protocol):
    def adjusted(self, task: Task) -> Task:
        """Return the task to run, possibly with another `stop` or a lower concurrency."""

    def review(self, outcome: Outcome) -> None:
        """Called before the part is committed. May raise to end the build."""


class Schedule:
    def __init__(
        self,
        records: Records,
        folder: Folder,
        kept: Iterable[Part],
        is_skipping: bool,
        reviewer: Reviewer,
    ) -> None:
        """A part in `kept` that skipped a record is reused only if skipping is still on."""
        self._reviewer = reviewer
        self._records, self._folder, self._is_skipping = records, folder, is_skipping
        self.parts: list[Part] = []
        self._row_schema = RowSchema()
        self._missing: list[tuple[int, int]] = []  # a heap of the ranges that no task has
        at = 0
        for part in sorted(kept, key=lambda each: (each.start, len(each.skipped), -each.stop)):
            if part.start >= at and (is_skipping or not part.skipped):
                self._add_missing(at, part.start)
                self.parts.append(part)
                self._row_schema, at = self._row_schema.joined(part.row_schema), part.stop
        self._add_missing(at, records.total)
        self.done_count = sum(part.stop - part.start for part in self.parts)
        self._started_at = time.monotonic()
        self._task_records, self._records_per_s = _FIRST_TASK_RECORDS, 0.0
        self._max_concurrency = math.inf  # lowered when memory runs short
        # One more worker is tried after `_backoff_parts` parts in a row without a failure.
        self._clean_parts, self._backoff_parts = 0, _FIRST_BACKOFF_PARTS
        # Worker deaths by record index, counting only tasks of a single record.
        self._deaths = collections.Counter[int]()

    def run(
        self, runner: Runner, on_progress: Callable[[int], None], *, is_in_process: bool
    ) -> None:
        """With `is_in_process`, tasks need not be short, since there is no load to balance."""
        running_count = 0
        while self._missing or running_count:
            concurrency = int(min(runner.capacity(), self._max_concurrency))
            while self._missing and running_count < concurrency:
                runner.submit(task := self._next_task(concurrency, is_in_process))
                running_count, concurrency = running_count + 1, task.concurrency
            ended = runner.wait(lambda count: on_progress(self.done_count + count))
            running_count -= len(ended)
            for task, outcome in ended:
                self._handle_outcome(task, outcome)

    def _next_task(self, concurrency: int, is_in_process: bool) -> Task:
        run_s = time.monotonic() - self._started_at
        seconds = min(max(_SHARE_OF_RUN * run_s, _SHORTEST_PART_S), _LONGEST_PART_S)
        start, stop = heapq.heappop(self._missing)
        end = stop
        if not is_in_process:
            # Towards the end tasks get shorter, so that the workers finish together.
            left_count = self._records.total - self.done_count
            fair_count = max(left_count / concurrency / 2, self._records_per_s * _SHORTEST_TASK_S)
            timely_count = self._records_per_s * seconds or math.inf
            end = min(start + math.ceil(min(self._task_records, fair_count, timely_count)), stop)
            seconds *= 1.5
        max_bytes = max(_UNSAVED_BYTES // concurrency, _MIN_PART_BYTES)
        task = self._reviewer.adjusted(
            Task(start, end, seconds, max_bytes, self._row_schema, concurrency)
        )
        task = task._replace(stop=min(task.stop, stop))
        self._add_missing(task.stop, stop)
        return task

    def _handle_outcome(self, task: Task, outcome: Outcome) -> None:
        at = task.start
        self._reviewer.review(outcome)
        if outcome.part and self._commit(outcome.part):
            at = outcome.part.stop
            self._records_per_s = (at - task.start) / max(outcome.seconds, 1e-3)
            is_cut = at < task.stop
            most = max(self._task_records, _MAX_TASK_GROWTH * (at - task.start))
            self._task_records = max(at - task.start, _FIRST_TASK_RECORDS) if is_cut else most
        if outcome.worker_failure in ("contended", "killed") and task.concurrency > 1:
            self._reduce_concurrency(task.concurrency)
        elif outcome.worker_failure:
            return self._bisect_after_crash(task, outcome)
        elif outcome.error and outcome.failed:
            raise record_error(outcome.error, outcome.failed, self._records) from outcome.error
        elif outcome.error:
            raise outcome.error
        elif (clean_parts := self._clean_parts + 1) < self._backoff_parts:
            self._clean_parts = clean_parts
        else:
            self._clean_parts, self._max_concurrency = 0, self._max_concurrency + 1
        return self._add_missing(at, task.stop)

    def _commit(self, part: Part) -> bool:
        """Returns False if the part's records must be run again."""
        try:
            row_schema = self._row_schema.joined(part.row_schema)
        except TypeConflict:  # with a concurrent part; the retry will name the record
            return False
        named = (
            each._replace(place=self._records.location_of(each.item_index)) for each in part.skipped
        )
        self.parts.append(self._folder.commit(replace(part, skipped=tuple(named))))
        self._row_schema, self.done_count = row_schema, self.done_count + part.stop - part.start
        return True

    def _reduce_concurrency(self, concurrency: int) -> None:
        if (fewer := max(concurrency * 2 // 3, 1)) < self._max_concurrency:
            _log.info(
                "memguard: %d workers ran out of memory; continuing with %d.",
                concurrency,
                fewer,
            )
            self._max_concurrency, self._clean_parts = fewer, 0
            self._backoff_parts = min(2 * self._backoff_parts, 256)

    def _bisect_after_crash(self, task: Task, outcome: Outcome) -> None:
        """A worker died. Its records are tried in halves, and one that kills it twice is named."""
        assert outcome.error
        _log.info("memguard: %s. Its records are tried again.", reason_of(outcome.error))
        self._deaths[task.start] += task.stop - task.start == 1
        if self._deaths[task.start] < 2:
            middle = (task.start + task.stop) // 2
            self._add_missing(task.start, middle)
            return self._add_missing(middle, task.stop)
        if not self._is_skipping:
            failed = FailedRecords(
                task.start, is_out_of_memory=isinstance(outcome.error, MemoryError)
            )
            raise record_error(outcome.error, failed, self._records) from outcome.error
        skipped = Skipped(task.start, "", reason_of(outcome.error))
        self._commit(Part(task.start, task.stop, skipped=(skipped,)))
        return None

    def _add_missing(self, start: int, stop: int) -> None:
        if start < stop:
            heapq.heappush(self._missing, (start, stop))
