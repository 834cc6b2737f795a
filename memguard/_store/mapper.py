"""Runs a task: calls the function on batches under a guard, and isolates a failing record."""

from __future__ import annotations

import functools
import logging
import time
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from memguard._corpus.records import Cursor, Records, load
from memguard._errors import BudgetExceeded, InputError
from memguard._guard.guard import Guard
from memguard._guard.headroom import pending_trip
from memguard._host.budget import Budget
from memguard._host.release import release_memory
from memguard._host.tree import tree_usage_bytes
from memguard._process.randomness import global_generators, reseed
from memguard._resize.copies import Copier
from memguard._resize.retry import free_after_failure, is_retryable
from memguard._sizes import MIB
from memguard._store.batch_sizer import BatchSizer, Cost
from memguard._store.batches import Batch, batches_of
from memguard._store.failures import reason_of
from memguard._store.identity.digest import identity_of
from memguard._store.identity.files import FileRecorder
from memguard._store.part import DISK_FULL, PartWriter
from memguard._store.results import WrongResult, rows_in
from memguard._store.schema import TypeConflict
from memguard._store.skipped import Skipped
from memguard._store.task import FailedRecords, Job, Outcome, Task

# A step is the batches that run under one guard.
_STEP_S, _STEP_INPUT_BYTES = 0.4, 4 * MIB
_STEP_OUTPUT_BYTES = 12 * MIB  # a larger batch ends the step, so that the next is resized
_TRIM_FROM_BYTES = MIB

_log = logging.getLogger("memguard")


class _Checkpoint(NamedTuple):
    """A task's progress. It is replaced whole, so an interrupt cannot leave it inconsistent."""

    at: int
    state: Any  # the writer's
    skipped: tuple[Skipped, ...]


class _Bisection(NamedTuple):
    """A failed batch, which is retried in halves until one record fails alone."""

    start: int
    stop: int
    error: Exception


class _MemoryContention(Exception):
    """A record does not fit, but it might with fewer workers."""


class _RecordError(Exception):
    """Its arguments are an error and its `FailedRecords`."""


class Mapper:
    """One per process, or per thread of a Dask worker. Batch sizes carry over between tasks."""

    def __init__(self, job: Job) -> None:
        self._job, self._sizer = job, BatchSizer(job.max_items)
        self._recorder: FileRecorder | None = None
        if job.started_ns:
            self._recorder = FileRecorder(job.folder.parent, job.started_ns, job.named_files)
        self._records: Records | None = None
        self._baseline_bytes = 0  # memory usage between batches, without allocator overhead
        self._uncopied: str | None = None  # a type in this step's records that cannot be copied
        self._step_batches = 1  # how many the next guard covers
        # Lowered after each skipped record, since bisecting a large batch is slow.
        self._cap_records = float(job.max_items)

    def run(
        self,
        task: Task,
        records: Records,
        budget: Budget | None,
        on_progress: Callable[[int], None],
    ) -> Outcome:
        """`on_progress` gets the number of this task's records that are done."""
        if records is not self._records:
            self._records, self._cursor = records, Cursor(records)
            # Records from files or a dataset are new objects at each load, so they need no copy.
            user_object = [
                each.user_object for each in records.sources if each.user_object is not None
            ]
            self._is_copying = not all(hasattr(each, "cache_files") for each in user_object)
        self._task, self._budget = task, budget
        self._bisection: _Bisection | None = None
        self._retry_reason: str | None = None
        self._peak_bytes, started_at = 0, time.monotonic()
        if task.is_reseeded:
            reseed([*self._generators, *global_generators()])
        outcome = Outcome()
        with PartWriter(self._job.folder, task.row_schema) as writer:
            self._done = _Checkpoint(task.start, writer.state, ())
            try:
                while self._done.at < task.stop:
                    self._step(writer)
                    on_progress(self._done.at - task.start)
                    is_late = time.monotonic() - started_at > task.seconds
                    if (is_late or writer.size_bytes >= task.max_bytes) and not self._bisection:
                        break
            except _MemoryContention:
                outcome = Outcome(worker_failure="contended")
            except _RecordError as record_error:
                outcome = Outcome(None, *record_error.args)
            except BaseException as error:  # finished batches are saved on Ctrl-C too
                if error is writer.failure:
                    raise
                outcome = Outcome(error=error)
            stop, writer.state, skipped = self._done
            if stop > task.start:
                opened = self._recorder.take() if self._recorder else {}
                part = replace(writer.finish(task.start, stop), skipped=skipped, opened=opened)
                outcome = outcome._replace(part=part)
        return outcome._replace(
            seconds=time.monotonic() - started_at,
            peak_bytes=self._peak_bytes,
            retry_reason=self._retry_reason,
        )

    @functools.cached_property
    def _generators(self) -> list[Any]:
        return identity_of(self._job.function).generators if self._job.has_generators else []

    def _step(self, writer: PartWriter) -> None:
        """Run several batches under one guard, since entering one costs more than a fast batch."""
        batches, guard = self._next_batches(), Guard(self._budget, is_reported=False)
        checkpoints = [self._done]  # before the first batch, and after each that has returned
        begun_count = max_output_bytes = 0
        longest_s, self._uncopied = 0.0, None
        try:
            with guard:
                for batch in batches:
                    begun_count = len(checkpoints)
                    before_bytes, started_at = writer.size_bytes, time.monotonic()
                    self._call(batch, writer)
                    at = checkpoints[-1].at + batch.record_count
                    checkpoints.append(checkpoints[0]._replace(at=at, state=writer.state))
                    max_output_bytes = max(max_output_bytes, writer.size_bytes - before_bytes)
                    longest_s = max(longest_s, time.monotonic() - started_at)
                    is_full = writer.size_bytes >= self._task.max_bytes
                    if is_full or max_output_bytes > _STEP_OUTPUT_BYTES or longest_s > _STEP_S:
                        break
        except BaseException as error:
            # If the guard stopped the step, discard all of its batches: any of them may have caught
            # a MemoryError and returned wrong rows.
            kept_count = 0 if guard.stopped or pending_trip() else max(begun_count - 1, 0)
            self._done, self._step_batches = checkpoints[kept_count], 1
            writer.state = self._done.state
            if not begun_count and self._task.concurrency > 1 and isinstance(error, BudgetExceeded):
                raise _MemoryContention from None
            is_disk = error is writer.failure or getattr(error, "errno", None) in DISK_FULL
            if not isinstance(error, Exception) or not begun_count or is_disk or pending_trip():
                raise
            if kept_count < begun_count - 1 or batches[kept_count].record_count > 1:
                self._before_retry(error)
            # Retry them one per guard, to find the one that failed.
            if kept_count < begun_count - 1:
                return free_after_failure(error)
            return self._failed(error, batches[kept_count])
        self._done, self._peak_bytes = checkpoints[-1], max(self._peak_bytes, guard.peak)
        records_before = self._max_records()
        self._learn(guard, batches[0], max_output_bytes, longest_s)
        if not self._bisection:
            self._cap_records = min(2 * self._cap_records, self._job.max_items)
        elif self._done.at >= self._bisection.stop:
            self._end_bisection(self._bisection)
        # While the size of a batch still changes, each is measured under a guard of its own.
        is_steady = 0.8 < self._max_records() / records_before < 1.25 and not self._bisection
        fitting = _STEP_S * (len(checkpoints) - 1) / max(guard.seconds, 1e-6)
        self._step_batches = max(int(min(4 * self._step_batches, fitting)), 1) if is_steady else 1

    def _call(self, batch: Batch, writer: PartWriter) -> None:
        if not (records := load(batch.spans)):
            return
        if self._is_copying:
            records = (copier := Copier()).copies(records)
            self._uncopied = self._uncopied or copier.uncopied
        are_files = isinstance(records[0], Path) and not self._is_copying
        inputs = map(str, records if are_files else ())
        with self._recorder.recording(inputs) if self._recorder else nullcontext():
            for rows in rows_in(self._job.function(records), self._job.columns):
                writer.add(rows)

    def _before_retry(self, error: Exception) -> None:
        self._retry_reason = self._retry_reason or reason_of(error)
        if self._uncopied:
            raise InputError(
                f"a batch failed ({reason_of(error)}), and it cannot be repeated: its records hold "
                f"a {self._uncopied}, which cannot be copied and may be used up. Pass paths or "
                "plain values, or max_items=1"
            ) from error

    def _max_records(self) -> int:
        most = (self._bisection.stop - self._done.at) // 2 if self._bisection else self._cap_records
        return max(int(min(self._sizer.max_records, most)), 1)

    def _next_batches(self) -> list[Batch]:
        """Read before the guard is entered, so that it never interrupts a reader."""
        max_records, start = self._max_records(), self._done.at
        stop = min(start + max_records * self._step_batches, self._task.stop)
        batches, buffered_bytes = [], 0
        for batch in batches_of(
            self._cursor.spans(start, stop), max_records, self._sizer.max_bytes
        ):
            batches.append(batch)
            buffered_bytes += batch.input_bytes
            if len(batches) == self._step_batches or buffered_bytes > _STEP_INPUT_BYTES:
                break
        return batches

    def _learn(self, guard: Guard, batch: Batch, output_bytes: int, seconds: float) -> None:
        """A batch may reuse what the last one freed, so measure from the lowest usage seen."""
        self._baseline_bytes = min(self._baseline_bytes or guard.baseline, guard.baseline)
        peak_bytes, headroom_bytes = guard.peak, guard.budget - self._baseline_bytes
        memory_bytes, size = (
            peak_bytes - self._baseline_bytes,
            (batch.record_count, batch.input_bytes),
        )
        cost = Cost(*size, memory_bytes, output_bytes, seconds, headroom_bytes)
        if self._sizer.is_costly(cost) and memory_bytes > _TRIM_FROM_BYTES:
            # Memory that stays resident, such as a loaded model or a cache, is not the batch's
            # cost.
            release_memory(collect=False)
            self._baseline_bytes = tree_usage_bytes()
            cost = cost._replace(
                memory_bytes=max(peak_bytes - self._baseline_bytes, 0),
                headroom_bytes=guard.budget - self._baseline_bytes,
            )
        self._sizer.fitted(cost)

    def _failed(self, error: Exception, batch: Batch) -> None:
        at, count = self._done.at, batch.record_count
        if is_out_of_memory := is_retryable(error):
            free_after_failure(error)
        if count > 1 and is_out_of_memory:
            _log.debug("memguard: %d records did not fit; trying fewer.", count)
            return self._sizer.did_not_fit(count, batch.input_bytes)
        if count > 1:
            # Its local variables would count against the budget.
            traceback.clear_frames(error.__traceback__)
            self._bisection = _Bisection(at, at + count, error)
            return None
        if is_out_of_memory and self._task.concurrency > 1:
            raise _MemoryContention from None
        if not self._job.is_skipping or isinstance(error, WrongResult):
            raise _RecordError(error, FailedRecords(at, 1, is_out_of_memory))
        skipped = (*self._done.skipped, Skipped(at, "", reason_of(error)))
        self._done = self._done._replace(at=at + 1, skipped=skipped)
        self._bisection, self._cap_records = None, 4
        return None

    def _end_bisection(self, bisection: _Bisection) -> None:
        """No record failed alone. The batch's error is still raised, unless skipping is on."""
        self._bisection = None
        if self._job.is_skipping or isinstance(bisection.error, TypeConflict):
            return
        raise _RecordError(
            bisection.error, FailedRecords(bisection.start, bisection.stop - bisection.start)
        )
