"""The build of one dataset: opens it if it is finished, and otherwise makes the missing parts."""

from __future__ import annotations

import functools
import itertools
import logging
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import datasets

from memguard._corpus.records import Records
from memguard._corpus.source import OnProgress
from memguard._errors import InputError, RecordFailed
from memguard._host.budget import Budget
from memguard._resize.attempts import fixed_budget
from memguard._sizes import format_bytes
from memguard._store.cluster import Cluster
from memguard._store.finishing import check_packable, final_parts
from memguard._store.folder import FORMAT_VERSION, Finished, Folder
from memguard._store.in_process import InProcess
from memguard._store.input_watch import InputWatch
from memguard._store.options import Options
from memguard._store.output import OVERWRITE_HINT, Output
from memguard._store.part import Part
from memguard._store.schedule import Schedule
from memguard._store.skipped import Skipped
from memguard._store.task import Job, Outcome, Runner, Task
from memguard._store.workers import Workers

_LABEL_EVERY_S = 0.5
_IS_BUILT = "holds this build already. To build it again, pass overwrite=True (--overwrite)."

_log = logging.getLogger("memguard")


class Build:
    """Call `make`, then `publish` if it returned True, then `opened`.

    Subclasses can validate the input, compare builds by more than their settings, supply parts of
    an older format, and reject parts or the final result.
    """

    label = "Mapping"
    folder: Folder

    def __init__(
        self,
        function: Callable[[list[Any]], Any],
        records: Records,
        out: Path,
        options: Options,
        pack: int | None,
        describe: Callable[[OnProgress], dict[str, Any]],
    ) -> None:
        """`describe` reads and counts the input, and returns the build's identifying settings."""
        self.function, self.records, self.pack, self.options = function, records, pack, options
        self.is_skipping = options.on_error == "skip"
        self.is_in_process = options.client is None and options.workers is None
        self.has_run_in_process = False  # whether the function may have been called in this process
        with options.shown("Reading") as report:
            self.output = Output(out, settings := describe(report))
        self._input = InputWatch(records, lambda: describe(lambda *_: None) == settings)
        self._differences: dict[Path, str] = {}
        self._mapped: list[Part] = []  # the parts as they were made
        self._parts: list[Part] = []  # and as they are published
        self._skipped: list[Skipped] = []
        self._finished: Finished | None = None

    def make(self, locks: ExitStack) -> bool:
        """Make the missing parts. Returns False if the dataset is already finished.

        The folder's lock is left in `locks`, and must be held until the parts are published.
        """
        # Check before locking too, so that a finished or refused folder is never written to.
        if self._is_finished():
            _log.info("memguard: %s %s", self.output.path, _IS_BUILT)
            return False
        locks.enter_context(self.output.claimed())
        if self._is_finished():  # another run finished it while we waited for the lock
            return False
        self.check_input()
        self.folder = self._resumed() or self.output.new_build()
        version = self.folder.metadata.get("version", FORMAT_VERSION)
        metadata = {"version": version, "settings": self.output.settings, **self.extra_metadata()}
        self.folder.update_metadata({**metadata, "overwrite": self.options.overwrite})
        self._make_parts()
        return True

    def publish(self) -> None:
        folder, replaced = self.folder, self.output.published()
        self.output.publish(folder, self._parts, self._skipped)
        self._finished = folder.finished()
        # Packing replaces the parts, but a later run needs their manifests and one part to replay.
        replayed = [part for part in self._mapped if part.row_count][:1] if self.pack else []
        part_manifests = (
            f"{p.name}.json" for p in (*self._parts, *(self._mapped if self.pack else ()))
        )
        folder.remove_all_but(
            [*part_manifests, *(part.file_name for part in (*self._parts, *replayed))]
        )
        for other in (each for each in self.output.builds() if each.path != folder.path):
            is_replaced = self.options.overwrite or (replaced and replaced.path == other.path)
            if (
                is_replaced
                or self._differences.get(other.path) == ""
                or not any(other.part_manifests())
            ):
                other.remove()

    def opened(self) -> Any:
        """Avoids `load_from_disk`, which treats a path with "::" as a chain of URLs."""
        if not self._finished:
            raise InputError(f"files in {self.output.path} have just been removed: run it again")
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

    @functools.cached_property
    def budget(self) -> Budget | None:
        """The budget on this machine. Dask workers resolve their own."""
        return fixed_budget(self.options.budget)

    def job_in(self, folder: Folder) -> Job:
        return Job(self.function, folder.path, self.options.max_items, self.is_skipping)

    def extra_metadata(self) -> dict[str, Any]:
        """Fields for build.json that `difference` needs in a later run."""
        return {}

    def difference(self, folder: Folder) -> str:
        """Describe how the build in `folder` differs from this one. Empty if it is the same."""
        names = self.output.differing_settings(folder)
        return f"its {' and '.join(names)}" if names else ""

    def may_resume(self, folder: Folder) -> bool:
        """Whether the parts of an identical, unfinished build may be reused."""
        return True

    def check_input(self) -> None:
        """Called before anything is built."""

    def legacy_parts(self) -> Iterable[Part]:
        return ()

    def adjusted(self, task: Task) -> Task:
        return task

    def review(self, outcome: Outcome) -> None:
        if outcome.part:
            self._input.check(outcome.part.start, outcome.part.stop)
            if self.pack:
                check_packable(outcome.part.row_schema)

    def check_result(self, parts: list[Part]) -> None:
        """Called before the parts are published."""

    def _difference(self, folder: Folder) -> str:
        if folder.path not in self._differences:
            self._differences[folder.path] = self.difference(folder)
        return self._differences[folder.path]

    def _is_finished(self) -> bool:
        """Whether `out` holds this build, finished. Raises if it holds something else.

        A dataset with skipped records counts as finished only with on_error="skip".
        """
        has_others, published = self.output.has_other_files(), self.output.published()
        if self.options.overwrite:
            return False
        if has_others:
            raise InputError(f"{self.output.path} holds other files. {OVERWRITE_HINT}")
        if not published:
            return False
        if difference := self._difference(published):
            what = f"a dataset that differs in {difference}"
            raise InputError(f"{self.output.path} holds {what}. {OVERWRITE_HINT}")
        self.folder, self._finished = published, published.finished()
        return self._finished is not None and (self.is_skipping or not self._finished.skipped)

    def _resumed(self) -> Folder | None:
        """The unfinished build to resume. With `overwrite`, only one that was also overwriting."""
        builds, published = self.output.builds(), self.output.published()
        if self.options.overwrite:
            is_needed = self.output.has_other_files() or bool(
                published and self.output.differing_settings(published)
            )
            builds = [each for each in builds if not (each.path / "manifest.json").exists()]
            builds = [
                b
                for b in builds
                if (is_needed or b.metadata.get("overwrite")) and not b.is_published
            ]
        elif published:
            builds = [published]
        sizes = {b.path: sum(each["bytes"] + 1 for _, each in b.part_manifests()) for b in builds}
        builds = sorted((b for b in builds if sizes[b.path]), key=lambda each: -sizes[each.path])
        if same := next((each for each in builds if not self._difference(each)), None):
            return same if self.may_resume(same) else None
        for other in builds[:1]:
            _log.warning(
                "memguard: starting again, since the unfinished build in %s differs in %s. %s",
                other.path,
                self._difference(other),
                "It is kept until this one is done."
                if self.options.overwrite
                else "It is kept: delete that folder if you do not need it.",
            )
        return None

    def _make_parts(self) -> None:
        folder = self.folder
        folder.remove_temporary_files()
        kept = itertools.chain(folder.parts(), self.legacy_parts())
        schedule = Schedule(self.records, folder, kept, self.is_skipping, self)
        if done_count := schedule.done_count:
            _log.info(f"memguard: resuming, with {done_count:,} of {self.records.total:,} done.")
        try:
            self._fill(schedule)
        except SystemExit:
            _log.warning("memguard: sys.exit was called, so %s is unfinished.", self.output.path)
            raise
        finally:
            folder.remove_temporary_files()
        self._input.check()
        self._mapped = sorted(schedule.parts, key=lambda part: part.start)
        skipped = [each for part in self._mapped for each in part.skipped]
        if skipped and not any(part.row_count for part in self._mapped):
            for part in self._mapped:
                folder.remove_part(part)
            index, location, reason = skipped[0]
            raise RecordFailed(
                f"no record gave a row. The first, {location}: {reason}", index, location
            )
        with self.options.shown("Finishing", "parts") as report:
            parts = final_parts(folder, self._mapped, self.pack, report)
        self.check_result(parts)
        self._parts, self._skipped = parts, skipped

    def _fill(self, schedule: Schedule) -> None:
        options, started_at, resumed_count = self.options, time.monotonic(), schedule.done_count
        job = self.job_in(self.folder)
        label, labelled_at = self.label, started_at
        with closing(self._runner(job)) as runner, options.shown(self.label, "records") as report:

            def on_progress(done_count: int) -> None:
                nonlocal label, labelled_at
                if (now := time.monotonic()) - labelled_at > _LABEL_EVERY_S and options.progress:
                    rate = (done_count - resumed_count) / (now - started_at)
                    memory = format_bytes(runner.used_bytes())
                    label, labelled_at = f"{self.label} {rate:,.{int(rate < 10)}f}/s, {memory}", now
                report(done_count, self.records.total, label)

            schedule.run(runner, on_progress, is_in_process=self.is_in_process)

    def _runner(self, job: Job) -> Runner:
        options = self.options
        if options.client is not None:
            return Cluster(job, self.records, options.budget, options.client)
        if options.workers is not None:
            return Workers(job, self.records, options.budget, options.workers)
        self.has_run_in_process = True
        return InProcess(job, self.records, self.budget)
