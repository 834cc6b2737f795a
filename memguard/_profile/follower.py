"""The outer side of `memguard run` and `isolated`: it gathers the trails of a tree of processes."""

from __future__ import annotations

import os
import time
from typing import NamedTuple

from memguard._host.declared import slurm_kills_by_rss
from memguard._host.tree import TreeUse
from memguard._host.usage import process_use
from memguard._places import Place
from memguard._profile import origins
from memguard._profile.early_warning import EarlyWarning
from memguard._profile.history import History, Moment
from memguard._profile.notes import Note
from memguard._profile.pipe import NotePipe
from memguard._profile.report import Report
from memguard._profile.timeline import Timeline

_ALONE_FROM_SHARE = 0.97  # of the tree's peak
_ALONE_UP_TO_TIMES = 1.1  # the tree's use over that of its only Python


class _Process(NamedTuple):
    history: History
    is_worker: bool


class Follower:
    """Give it each reading of the tree. A Python that has been told of `pipe` says the rest."""

    def __init__(self) -> None:
        self.pipe = NotePipe()
        self.interrupted_at: Place | None = None
        self._started_s = time.monotonic()
        self._processes: dict[int, _Process] = {}
        self._largest: _Process | None = None  # of the main ones; a shell may run several in turn
        self._peak_bytes = self._peak_rss_bytes = 0
        self._tree_at_peak = TreeUse(0, 0)
        self._at_peak: list[tuple[_Process, Moment]] = []
        self._timeline = Timeline()
        self._labels: dict[Place | None, int] = {None: 0}
        self._used_bytes = 0
        self._grown_at: Place | None = None
        self._unsurveyed: set[int] | None = None  # after a stop: the pids with no survey since

    def on_reading(self, used_bytes: int, tree: TreeUse) -> None:
        self._read_notes()
        self._peak_rss_bytes = max(self._peak_rss_bytes, tree.rss_bytes)
        if used_bytes > self._peak_bytes:
            self._peak_bytes, self._tree_at_peak = used_bytes, tree
            self._forget_the_dead()
            self._at_peak = [(each, each.history.now()) for each in self._processes.values()]
        holder = self._grown_at if used_bytes > self._used_bytes else None
        self._used_bytes = used_bytes or self._used_bytes
        if used_bytes:
            self._add_to_timeline(time.monotonic(), used_bytes, holder)

    def warn_if_due(self, warning: EarlyWarning, budget_bytes: int) -> None:
        histories = [each.history for each in self._processes.values()]
        elapsed_s = time.monotonic() - self._started_s
        warning.check(elapsed_s, self._timeline, budget_bytes, lambda: histories)

    def stop(self) -> tuple[dict[int, bool], int]:
        """The report stays that of this moment, but for one more survey of each process.

        Returns whether each followed pid is a worker, and the size of the largest request that may
        be being filled.
        """
        self._read_notes()
        self._unsurveyed = set(self._processes)
        histories = [each.history for each in self._processes.values()]
        sizes = [each.request[1] for each in histories if each.request[0] == each.latest_place]
        return {pid: each.is_worker for pid, each in self._processes.items()}, max(sizes, default=0)

    def close(self) -> None:
        try:
            self._read_notes()
        finally:
            self.pipe.close()

    def report(
        self, budget_bytes: int, *, is_stopped: bool, last_place: Place | None = None
    ) -> Report:
        """Call it after `close`. `last_place` is where the main thread was seen last, if it was."""
        from memguard._profile import compose, tree_report  # not before the command has started

        main, at_peak, peak_bytes = self._largest, self._at_peak, self._peak_bytes
        # One process's own notes are closer together than the readings of the tree.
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
        parts = [tree_report.Part(each.history, moment, each.is_worker) for each, moment in at_peak]
        return tree_report.explained(totals, parts, self._tree_at_peak, last_place)

    def _read_notes(self) -> None:
        for note in self.pipe.read():
            if note.kind == "i":
                if note.place and (process := self._processes.get(note.pid)):
                    self.interrupted_at = process.history.in_its_file(note.place)
            elif self._unsurveyed is None:
                self._add(note)
            elif note.kind == "v" and note.pid in self._unsurveyed:
                self._unsurveyed.remove(note.pid)
                self._add(note)

    def _add(self, note: Note) -> None:
        if note.kind == "s" or note.pid not in self._processes:
            self._forget_the_dead()
            self._processes.pop(note.pid, None)
            history = History(note.time_s, note.used_bytes)
            self._processes[note.pid] = _Process(history, is_worker=bool(self._processes))
        if note.kind == "s":
            return
        process = self._processes[note.pid]
        history, before_bytes = process.history, process.history.own_bytes
        if process.is_worker and note.place and note.place.file == origins.GENERATED_FILE:
            note = note._replace(place=None)  # how multiprocessing starts a worker
        history.add(note)
        if history.own_bytes > before_bytes:
            self._grown_at = history.grown_at
        best = self._largest.history.peak.own_bytes if self._largest else -1
        if not process.is_worker and history.peak.own_bytes > best:
            self._largest = process
        is_alone = len(self._processes) == 1
        if (
            is_alone
            and self._used_bytes < _ALONE_UP_TO_TIMES * before_bytes
            and note.kind not in "vt"
        ):
            holder = history.grown_at if history.own_bytes > before_bytes else None
            self._add_to_timeline(note.time_s, max(note.used_bytes, note.peak_bytes), holder)

    def _add_to_timeline(self, time_s: float, used_bytes: int, holder: Place | None) -> None:
        label = self._labels.setdefault(holder, len(self._labels))
        self._timeline.add(max(time_s - self._started_s, 0), used_bytes, label)

    def _forget_the_dead(self) -> None:
        for pid in [pid for pid in self._processes if not process_use(pid).used_bytes]:
            del self._processes[pid]
