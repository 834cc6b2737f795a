"""Does a task: calls the function on batches under a guard, and finds the record that fails."""

from __future__ import annotations

import bisect
import errno
import itertools
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from memguard._corpus.feed import Cursor, Feed, Span, load
from memguard._errors import BudgetExceeded
from memguard._guard.guard import Guard
from memguard._guard.room import pending_trip
from memguard._host.budget import Budget
from memguard._host.release import release_memory
from memguard._host.tree import tree_use_bytes
from memguard._resize.retry import give_back, is_retryable
from memguard._sizes import MIB
from memguard._store.blame import reason_of
from memguard._store.pace import Cost, Pace
from memguard._store.part import PartWriter, Skipped
from memguard._store.results import WrongResult, rows_in
from memguard._store.shape import TypeConflict
from memguard._store.task import Culprit, Job, Outcome, Task

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_RECORD_BYTES = 64  # what a record costs beside its content
_TRIM_FROM_BYTES = MIB

_log = logging.getLogger("memguard")


class _Suspect(NamedTuple):
    """A batch that failed. It is repeated in halves, until one record fails alone."""

    start: int
    stop: int
    error: Exception


class _Crowded(Exception):
    """A record does not fit, but it may once it has the memory to itself."""


class _Blamed(Exception):
    """Its arguments are an error and its `Culprit`."""


class Mapper:
    """One for each process, or each thread of a Dask worker. It learns from task to task."""

    def __init__(self, job: Job) -> None:
        self._job, self._pace = job, Pace(job.max_items)
        self._feed: Feed | None = None
        self._floor_bytes = 0  # the use between batches, without what allocators keep
        self._sound_records = float(job.max_items)  # stays low while many records fail

    def run(
        self, task: Task, feed: Feed, budget: Budget | None, on_progress: Callable[[int], None]
    ) -> Outcome:
        """`on_progress` gets the number of this task's records that are done."""
        if feed is not self._feed:
            self._feed, self._cursor = feed, Cursor(feed)
        self._task, self._budget, self._at = task, budget, task.start
        self._suspect: _Suspect | None = None
        self._skipped: list[Skipped] = []
        self._need_bytes, started_at = 0, time.monotonic()
        outcome = Outcome()
        with PartWriter(self._job.folder, task.shape) as writer:
            done = writer.state, self._at, 0
            try:
                while self._at < task.stop:
                    self._step(writer)
                    done = writer.state, self._at, len(self._skipped)
                    on_progress(self._at - task.start)
                    is_late = time.monotonic() - started_at > task.seconds
                    if (is_late or writer.size_bytes >= task.most_bytes) and not self._suspect:
                        break
            except _Crowded:
                outcome = Outcome(trouble="crowded")
            except _Blamed as blamed:
                outcome = Outcome(None, *blamed.args)
            except BaseException as error:  # Ctrl-C too keeps what is done
                if error is writer.failure:
                    raise
                outcome = Outcome(error=error)
            writer.state, stop, skipped_count = done
            if stop > task.start:
                part = writer.finish(task.start, stop)
                skipped = tuple(self._skipped[:skipped_count])
                outcome = outcome._replace(part=replace(part, skipped=skipped))
        return outcome._replace(seconds=time.monotonic() - started_at, need_bytes=self._need_bytes)

    def _step(self, writer: PartWriter) -> None:
        spans, count, input_bytes = self._next_batch()
        before, before_bytes = writer.state, writer.size_bytes
        guard, is_entered = Guard(self._budget), False
        try:
            with guard:
                is_entered = True
                self._call(spans, writer)
        except Exception as error:
            writer.state = before
            is_disk = error is writer.failure or getattr(error, "errno", None) in DISK_FULL
            if not is_entered and self._task.crowd > 1 and isinstance(error, BudgetExceeded):
                raise _Crowded from None
            if not is_entered or is_disk or pending_trip():
                raise
            return self._failed(error, count, input_bytes)
        self._at += count
        self._need_bytes = max(self._need_bytes, guard.peak)
        self._learn(guard, count, input_bytes, writer.size_bytes - before_bytes)
        if not self._suspect:
            self._sound_records = min(2 * self._sound_records, self._job.max_items)
        elif self._at >= self._suspect.stop:
            self._acquit(self._suspect)

    def _call(self, spans: list[Span], writer: PartWriter) -> None:
        if records := load(spans):
            for rows in rows_in(self._job.function(records)):
                writer.add(rows)

    def _next_batch(self) -> tuple[list[Span], int, int]:
        most_records = min(self._pace.most_records, self._sound_records)
        if self._suspect:
            most_records = min(self._pace.most_records, (self._suspect.stop - self._at) // 2)
        stop = min(self._at + max(int(most_records), 1), self._task.stop)
        spans: list[Span] = []
        count = input_bytes = 0
        for span in self._cursor.spans(self._at, stop):
            sizes = span.chunk.sizes[span.start : span.stop]
            ends = list(itertools.accumulate(map(_RECORD_BYTES.__add__, sizes)))
            taken = max(bisect.bisect(ends, self._pace.most_bytes - input_bytes), not spans)
            if taken:
                spans.append(span._replace(stop=span.start + taken))
                count, input_bytes = count + taken, input_bytes + ends[taken - 1]
            if taken < len(ends):
                break
        return spans, count, input_bytes

    def _learn(self, guard: Guard, count: int, input_bytes: int, output_bytes: int) -> None:
        """A batch may reuse what the last one freed, so its cost is counted from a floor."""
        self._floor_bytes = min(self._floor_bytes or guard.baseline, guard.baseline)
        peak_bytes, room_bytes = guard.peak, guard.budget - self._floor_bytes
        memory_bytes = peak_bytes - self._floor_bytes
        cost = Cost(count, input_bytes, memory_bytes, output_bytes, guard.seconds, room_bytes)
        if self._pace.is_costly(cost) and memory_bytes > _TRIM_FROM_BYTES:
            # What stays is no cost of the batch: a model that was loaded, or a cache.
            release_memory(collect=False)
            self._floor_bytes = tree_use_bytes()
            cost = cost._replace(
                memory_bytes=max(peak_bytes - self._floor_bytes, 0),
                room_bytes=guard.budget - self._floor_bytes,
            )
        self._pace.fitted(cost)

    def _failed(self, error: Exception, count: int, input_bytes: int) -> None:
        if is_short := is_retryable(error):
            give_back(error)
        if count > 1 and is_short:
            _log.debug("memguard: %d records did not fit; trying fewer.", count)
            return self._pace.did_not_fit(count, input_bytes)
        if count > 1:
            self._suspect = _Suspect(self._at, self._at + count, error)
            return None
        if is_short and self._task.crowd > 1:
            raise _Crowded from None
        if not self._job.is_skipping or isinstance(error, WrongResult):
            raise _Blamed(error, Culprit(self._at, 1, is_short))
        self._skipped.append(Skipped(self._at, "", reason_of(error)))
        self._at, self._suspect, self._sound_records = self._at + 1, None, 4
        return None

    def _acquit(self, suspect: _Suspect) -> None:
        """No record of the batch fails alone. Unless failures may be skipped, it still counts."""
        self._suspect = None
        if self._job.is_skipping or isinstance(suspect.error, TypeConflict):
            return
        raise _Blamed(suspect.error, Culprit(suspect.start, suspect.stop - suspect.start))
