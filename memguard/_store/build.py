"""The build of one dataset: it opens what is finished, or else makes the missing parts."""

from __future__ import annotations

import itertools
import logging
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from typing import Any

import datasets

from memguard._corpus.records import Records
from memguard._errors import InputError, RecordFailed
from memguard._sizes import format_bytes
from memguard._store.blame import input_changed
from memguard._store.cluster import Cluster
from memguard._store.finishing import check_packable, final_parts
from memguard._store.folder import Finished, Folder
from memguard._store.here import Here
from memguard._store.options import Options
from memguard._store.part import Part
from memguard._store.schedule import Schedule
from memguard._store.shape import Shape
from memguard._store.skipped import Skipped
from memguard._store.task import Job, Runner
from memguard._store.workers import Workers

_LABEL_EVERY_S = 0.5
_IS_BUILT = "holds this build already, so nothing was run. To build it again, remove that folder."

_log = logging.getLogger("memguard")


class Build:
    """Call `make`, then `publish` if that says so, then `opened`.

    Subclasses may check the input, offer parts of an older format, or refuse the result.
    """

    label = "Mapping"

    def __init__(
        self,
        function: Callable[[list[Any]], Any],
        feed: Records,
        folder: Folder,
        options: Options,
        pack: int | None,
    ) -> None:
        self.feed, self.folder, self.pack, self._options = feed, folder, pack, options
        self._job = Job(function, folder.path, options.max_items, options.on_error == "skip")
        self.has_run_here = False  # whether the function may have been called in this process
        self.was_one_pass = True
        self._parts: list[Part] = []
        self._skipped: list[Skipped] = []
        self._finished: Finished | None = None

    def make(self, locks: ExitStack) -> bool:
        """Make the parts that are missing. False if the dataset is there already.

        The folder's lock is left in `locks`, and must be held until the parts are published.
        """
        if self._find_finished():
            level = logging.WARNING if self._options.overwrite else logging.INFO
            _log.log(level, "memguard: %s %s", self.folder.out, _IS_BUILT)
            return False
        locks.enter_context(self.folder.claimed(overwrite=self._options.overwrite))
        if self._find_finished():  # by the run that had the lock
            return False
        self._make_parts()
        return True

    def publish(self) -> None:
        self.folder.publish(self._parts, self._skipped)
        if not self._find_finished():
            out = self.folder.out
            raise InputError(f"files in {out} were removed during the build: run it again")

    def opened(self) -> Any:
        """Not by `load_from_disk`, which takes a path with "::" for a chain of URLs."""
        assert self._finished
        paths, dropped_count, skipped = self._finished
        if skipped:
            _log.warning(
                "memguard: %s of the records were skipped, and the result's `skipped` lists them. "
                "The first is %s: %s",
                *(f"{len(skipped):,}", skipped[0].place, skipped[0].reason),
            )
        tables = [datasets.table.MemoryMappedTable.from_file(str(path)) for path in paths]
        table = datasets.table.concat_tables(tables)
        dataset = datasets.Dataset(table, fingerprint=self.folder.fingerprint)
        dataset.tokens_dropped, dataset.skipped = dropped_count, skipped
        return dataset

    def check_input(self) -> None:
        """Called once the records are counted, before anything is built."""

    def older_parts(self) -> Iterable[Part]:
        return ()

    def check_result(self, parts: list[Part]) -> None:
        """Called before they are published."""

    def _check_columns(self, shape: Shape) -> None:
        if self.pack:
            check_packable(shape)

    def _find_finished(self) -> bool:
        """One with skipped records counts only while skipping is allowed."""
        self._finished = found = self.folder.finished()
        return found is not None and (self._job.is_skipping or not found.skipped)

    def _make_parts(self) -> None:
        feed, folder = self.feed, self.folder
        with self._options.shown("Counting", "files") as report:
            feed.count(report)
        self.check_input()
        folder.begin()
        kept = itertools.chain(folder.parts(), self.older_parts())
        schedule = Schedule(feed, folder, kept, self._job.is_skipping, self._check_columns)
        if schedule.done_count:
            _log.info(f"memguard: resuming, with {schedule.done_count:,} of {feed.total:,} done.")
        try:
            self._fill(schedule)
        except SystemExit:
            _log.warning("memguard: sys.exit was called, so %s is unfinished.", folder.out)
            raise
        finally:
            folder.remove_temporary_files()
        self.was_one_pass = schedule.is_one_pass
        if path := feed.changed_path():
            for part in schedule.parts:  # it may be a file that any record's work has read
                folder.retire(part)
            raise input_changed(path)
        skipped = sorted(each for part in schedule.parts for each in part.skipped)
        if skipped and not any(part.row_count for part in schedule.parts):
            for part in schedule.parts:
                folder.retire(part)
            index, place, reason = skipped[0]
            raise RecordFailed(f"no record gave a row. The first, {place}: {reason}", index, place)
        with self._options.shown("Finishing", "parts") as report:
            parts = final_parts(folder, schedule.parts, self.pack, report)
        self.check_result(parts)
        self._parts, self._skipped = parts, skipped

    def _fill(self, schedule: Schedule) -> None:
        options, started_at, resumed_count = self._options, time.monotonic(), schedule.done_count
        runner: Runner
        if options.client is not None:
            runner = Cluster(self._job, self.feed, options.budget, options.client)
        elif options.workers is not None:
            runner = Workers(self._job, self.feed, options.budget, options.workers)
        else:
            runner, self.has_run_here = Here(self._job, self.feed, options.budget), True
        label, labelled_at = self.label, started_at
        with closing(runner), options.shown(self.label, "records") as report:

            def on_progress(done_count: int) -> None:
                nonlocal label, labelled_at
                if (now := time.monotonic()) - labelled_at > _LABEL_EVERY_S and options.progress:
                    rate = (done_count - resumed_count) / (now - started_at)
                    memory = format_bytes(runner.used_bytes())
                    label, labelled_at = f"{self.label} {rate:,.{int(rate < 10)}f}/s, {memory}", now
                report(done_count, self.feed.total, label)

            schedule.run(runner, on_progress, is_here=self.has_run_here)
