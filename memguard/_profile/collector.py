"""The profiler's side in the supervisor: it collects the events of a tree of processes."""

from __future__ import annotations

import os
import time
from typing import NamedTuple

from memguard._host.declared import slurm_kills_by_rss
from memguard._host.tree import TreeUsage
from memguard._host.usage import process_usage
from memguard._locations import Location
from memguard._profile import origins
from memguard._profile.early_warning import EarlyWarning
from memguard._profile.events import Event
from memguard._profile.history import History, Moment
from memguard._profile.pipe import EventPipe
from memguard._profile.report import Report
from memguard._profile.timeline import Timeline

_ALONE_FROM_SHARE = 0.97  # of the tree's peak
_ALONE_UP_TO_TIMES = 1.1  # the tree's usage over that of its only Python


class _Process(NamedTuple):
    history: History
    is_worker: bool


class Collector:
    """Call `on_reading` with each reading of the tree. The agents send the rest through `pipe`."""

    def __init__(self) -> None:
        self.pipe = EventPipe()
        self.interrupted_at: Location | None = None
        self._started_s = time.monotonic()
        self._processes: dict[int, _Process] = {}
        # of the main processes; a shell may run several in turn
        self._largest: _Process | None = None
        self._peak_bytes = self._peak_rss_bytes = 0
        self._tree_at_peak = TreeUsage(0, 0)
        self._at_peak: list[tuple[_Process, Moment]] = []
        self._timeline = Timeline()
        self._labels: dict[Location | None, int] = {None: 0}
        self._used_bytes = 0
        self._grown_at: Location | None = None
        self._awaiting_snapshot: set[int] | None = (
            None  # after a stop: the pids with no snapshot since
        )

    def on_reading(self, used_bytes: int, tree: TreeUsage) -> None:
        self._read_events()
        self._peak_rss_bytes = max(self._peak_rss_bytes, tree.rss_bytes)
        if used_bytes > self._peak_bytes:
            self._peak_bytes, self._tree_at_peak = used_bytes, tree
            self._drop_ended_processes()
            self._at_peak = [(each, each.history.now()) for each in self._processes.values()]
        line = self._grown_at if used_bytes > self._used_bytes else None
        self._used_bytes = used_bytes or self._used_bytes
        if used_bytes:
            self._add_to_timeline(time.monotonic(), used_bytes, line)

    def warn_if_due(self, warning: EarlyWarning, budget_bytes: int) -> None:
        histories = [each.history for each in self._processes.values()]
        elapsed_s = time.monotonic() - self._started_s
        warning.check(elapsed_s, self._timeline, budget_bytes, lambda: histories)

    def stop(self) -> tuple[dict[int, bool], int]:
        """Freezes the report, except for one more snapshot of each process's variables.

        Returns whether each profiled pid is a worker, and the size of the largest allocation that
        may still be in the process of being filled.
        """
        self._read_events()
        self._awaiting_snapshot = set(self._processes)
        histories = [each.history for each in self._processes.values()]
        sizes = [
            each.large_allocation[1]
            for each in histories
            if each.large_allocation[0] == each.latest_location
        ]
        return {pid: each.is_worker for pid, each in self._processes.items()}, max(sizes, default=0)

    def close(self) -> None:
        try:
            self._read_events()
        finally:
            self.pipe.close()

    def report(
        self, budget_bytes: int, *, is_stopped: bool, last_location: Location | None = None
    ) -> Report:
        """Call it after `close`. `last_location` is where the main thread was last seen."""
        from memguard._profile import compose, tree_report  # not before the command has started

        main, at_peak, peak_bytes = self._largest, self._at_peak, self._peak_bytes
        # One process's own events are more frequent than the readings of the tree.
        if main and main.history.peak.own_bytes >= _ALONE_FROM_SHARE * peak_bytes:
            at_peak = [(main, main.history.peak)]
            peak_bytes = max(peak_bytes, main.history.peak.own_bytes)
        totals = Report(
            peak_bytes,
            budget=budget_bytes,
            seconds=time.monotonic() - self._started_s,
            stopped=is_stopped,
            timeline=compose.readings(self._timeline, self._labels),
            slurm_peak=self._peak_rss_bytes * slurm_kills_by_rss(os.environ),
        )
        parts = [tree_report.ProcessAtPeak(p.history, at, p.is_worker) for p, at in at_peak]
        return tree_report.explained(totals, parts, self._tree_at_peak, last_location)

    def _read_events(self) -> None:
        for event in self.pipe.read():
            if event.kind == "i":
                if event.location and (process := self._processes.get(event.pid)):
                    self.interrupted_at = process.history.in_its_file(event.location)
            elif self._awaiting_snapshot is None:
                self._add(event)
            elif event.kind == "v" and event.pid in self._awaiting_snapshot:
                self._awaiting_snapshot.remove(event.pid)
                self._add(event)

    def _add(self, event: Event) -> None:
        if event.kind == "s" or event.pid not in self._processes:
            self._drop_ended_processes()
            self._processes.pop(event.pid, None)
            history = History(event.time_s, event.used_bytes)
            self._processes[event.pid] = _Process(history, is_worker=bool(self._processes))
        if event.kind == "s":
            return
        process = self._processes[event.pid]
        history, before_bytes = process.history, process.history.own_bytes
        if process.is_worker and event.location and event.location.file == origins.GENERATED_FILE:
            event = event._replace(location=None)  # how multiprocessing starts a worker
        history.add(event)
        if history.own_bytes > before_bytes:
            self._grown_at = history.grown_at
        best = self._largest.history.peak.own_bytes if self._largest else -1
        if not process.is_worker and history.peak.own_bytes > best:
            self._largest = process
        is_alone = len(self._processes) == 1
        if (
            is_alone
            and self._used_bytes < _ALONE_UP_TO_TIMES * before_bytes
            and event.kind not in "vt"
        ):
            line = history.grown_at if history.own_bytes > before_bytes else None
            self._add_to_timeline(event.time_s, max(event.used_bytes, event.peak_bytes), line)

    def _add_to_timeline(self, time_s: float, used_bytes: int, line: Location | None) -> None:
        label = self._labels.setdefault(line, len(self._labels))
        self._timeline.add(max(time_s - self._started_s, 0), used_bytes, label)

    def _drop_ended_processes(self) -> None:
        for pid in [pid for pid in self._processes if not process_usage(pid).used_bytes]:
            del self._processes[pid]
