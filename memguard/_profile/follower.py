"""The outer side of `memguard run` and `isolated`: it gathers the trails of a tree of processes."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import NamedTuple, TypeVar

from memguard._host.scratch import scratch_folder
from memguard._host.usage import process_use
from memguard._places import Place
from memguard._profile import compose, notes, origins
from memguard._profile.diagnosis import Evidence, diagnosed
from memguard._profile.history import History, Moment
from memguard._profile.holdings import Holder
from memguard._profile.notes import Variable
from memguard._profile.report import Line, Report
from memguard._profile.source import Sources
from memguard._profile.timeline import Timeline
from memguard._sizes import MIB

_SITE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "site")
_PIPE_BYTES = MIB
_ALONE_FROM_SHARE = 0.97  # of the tree's peak

_Sized = TypeVar("_Sized", Line, Variable)


class _Process(NamedTuple):
    history: History
    is_worker: bool


class Follower:
    """Give it each reading of the tree. A Python that has been told of its pipe says the rest."""

    def __init__(self) -> None:
        self._cleanup = ExitStack()
        self.pipe_path = ""
        self._pipe: int | None = None
        self._started_s = time.monotonic()
        self._unfinished = b""
        self._processes: dict[int, _Process] = {}
        self._largest: _Process | None = None  # of the main ones; a shell may run several in turn
        self._peak_bytes = 0
        self._at_peak: list[tuple[_Process, Moment]] = []
        self._timeline = Timeline()
        self._labels: dict[Holder, int] = {None: 0}
        self._used_bytes = 0
        self._grown_at: Place | None = None

    def open_pipe(self) -> bool:
        """False where there are no named pipes, or no place for one."""
        if sys.platform == "linux":
            import fcntl

            with suppress(OSError):
                path = os.path.join(self._cleanup.enter_context(scratch_folder()), "trail")
                os.mkfifo(path, 0o600)
                self._pipe, self.pipe_path = os.open(path, os.O_RDWR | os.O_NONBLOCK), path
                self._cleanup.callback(os.close, self._pipe)
                fcntl.fcntl(self._pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        return self._pipe is not None

    def environment(self, entries: list[bytes], *, is_unseen: bool) -> list[bytes]:
        """`entries`, with what has each Python below report. Unseen, it is not in os.environ."""
        if not self.open_pipe():
            return entries
        paths = [each.partition(b"=")[2] for each in entries if each.startswith(b"PYTHONPATH=")]
        ours = [
            b"PYTHONPATH=" + b":".join([os.fsencode(_SITE), *filter(None, paths[:1])]),
            b"MEMGUARD_FOLLOW=" + os.fsencode(self.pipe_path),
            *[b"MEMGUARD_FOLLOW_UNSEEN=1"] * is_unseen,
        ]
        replaced = (b"PYTHONPATH=", b"MEMGUARD_FOLLOW")
        return [each for each in entries if not each.startswith(replaced)] + ours

    def on_reading(self, used_bytes: int) -> None:
        self._read_notes()
        if used_bytes > self._peak_bytes:
            self._peak_bytes = used_bytes
            self._forget_the_dead()
            self._at_peak = [(each, each.history.now()) for each in self._processes.values()]
        holder = self._grown_at if used_bytes > self._used_bytes else None
        self._used_bytes = used_bytes or self._used_bytes
        if used_bytes:
            self._add_to_timeline(time.monotonic(), used_bytes, holder)

    def close(self) -> None:
        self._read_notes()
        self._pipe = None
        self._cleanup.close()

    def report(
        self, budget_bytes: int, *, is_stopped: bool, last_place: Place | None = None
    ) -> Report:
        """Call it after `close`. `last_place` is where the main thread was seen last, if it was."""
        sources, main = Sources(), self._largest
        parts, peak_bytes = self._at_peak, self._peak_bytes
        if main and main.history.peak.own_bytes >= _ALONE_FROM_SHARE * peak_bytes:
            parts = [(main, main.history.peak)]
            peak_bytes = max(peak_bytes, main.history.peak.own_bytes)
        own = [moment.own_bytes for process, moment in parts if not process.is_worker]
        lines = compose.within(_summed(_lines(*part) for part in parts), peak_bytes)
        # The process that has grown the most tells where the peak came.
        leader, moment = max(parts, key=lambda part: _growth_bytes(part[1]), default=(None, None))
        place = (moment.place if moment else None) or last_place
        requested_bytes, evidence = 0, Evidence(is_killed=True)
        if is_stopped and leader and moment:
            history = leader.history
            held_bytes = moment.held.get(history.request[0], 0)
            if history.request[0] == place and history.request[1] > held_bytes:
                requested_bytes = history.request[1]
            line = place and compose.line_at(place, history, moment.held.get(place, 0))
            evidence = evidence._replace(line=line, is_unhooked=compose.is_unhooked(place, history))
        report = Report(
            peak=peak_bytes,
            location=str(place) if place else None,
            lines=lines,
            variables=_variables(parts, sources),
            workers=max(peak_bytes - sum(own), 0) if own else 0,
            budget=budget_bytes,
            seconds=time.monotonic() - self._started_s,
            stopped=is_stopped,
            requested=requested_bytes,
            timeline=compose.readings(self._timeline, self._labels),
        )
        return diagnosed(report, evidence, sources) if is_stopped else report

    def _read_notes(self) -> None:
        with suppress(BlockingIOError):
            text = self._unfinished + (b"" if self._pipe is None else os.read(self._pipe, MIB))
            whole, _, self._unfinished = text.rpartition(b"\n")
            for note in notes.parse(whole):
                self._add(note)

    def _add(self, note: notes.Note) -> None:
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
        if len(self._processes) == 1 and self._used_bytes < 1.1 * before_bytes and note.kind != "v":
            holder = history.grown_at if history.own_bytes > before_bytes else None
            self._add_to_timeline(note.time_s, max(note.used_bytes, note.peak_bytes), holder)

    def _add_to_timeline(self, time_s: float, used_bytes: int, holder: Holder) -> None:
        label = self._labels.setdefault(holder, len(self._labels))
        self._timeline.add(max(time_s - self._started_s, 0), used_bytes, label)

    def _forget_the_dead(self) -> None:
        for pid in [pid for pid in self._processes if not process_use(pid).used_bytes]:
            del self._processes[pid]


def _growth_bytes(moment: Moment) -> int:
    return sum(size_bytes for holder, size_bytes in moment.held.items() if holder)


def _lines(process: _Process, moment: Moment) -> list[Line]:
    lines = compose.lines_of(moment, process.history)
    return [line._replace(workers=int(process.is_worker)) for line in lines]


def _variables(parts: list[tuple[_Process, Moment]], sources: Sources) -> list[Variable]:
    groups: list[list[Variable]] = []
    for process, moment in parts:
        surveys = [moment.variables, process.history.variables]
        if process.is_worker:  # a fork also has its parent's variables, which it did not make
            inherited = {each.name for group in groups[:1] for each in group if not each.workers}
            most_bytes = 1.5 * sum(moment.held.values())
            surveys = [
                tuple(
                    each
                    for each in found
                    if each.name not in inherited and each.bytes <= most_bytes
                )
                for found in surveys
            ]
        moment = moment._replace(variables=surveys[0])
        named = compose.variables_of(moment, surveys[1], process.history, sources)
        groups.append([each._replace(workers=int(process.is_worker)) for each in named])
    return _summed(groups)


def _summed(groups: Iterable[list[_Sized]]) -> list[_Sized]:
    """What is the same line or name in several workers becomes one entry."""
    sums: dict[object, _Sized] = {}
    for each in (each for group in groups for each in group):
        key = (each[:2] if isinstance(each, Line) else each[0], bool(each.workers))
        if old := sums.get(key):
            each = old._replace(bytes=old.bytes + each.bytes, workers=old.workers + each.workers)
        sums[key] = each
    return compose.largest(sums.values())
