"""Runs a build once on one sample, in a clean child, and measures its peak."""

from __future__ import annotations

import collections
import functools
import json
import os
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from memguard._corpus.pool import USUAL, Drawn, Form
from memguard._errors import ChildFailed
from memguard._forecast import confine
from memguard._forecast.builds import Build, FunctionBuild
from memguard._forecast.samples import Samples
from memguard._guard.room import require
from memguard._host.budget import Budget
from memguard._host.usage import process_use
from memguard._process import parcel
from memguard._process.child import Child
from memguard._process.supervise import Ending, supervise

_SITE = os.path.join(os.path.dirname(__file__), "trial_site")
_POLL_S = 0.002


@dataclass
class Run:
    drawn: Drawn
    peak_bytes: int  # since the sample was opened, where that could be seen
    setup_peak_bytes: int  # before that
    start_bytes: int | None  # when the function was called
    seconds: float
    data_seconds: float
    is_stopped: bool = False
    is_timed_out: bool = False
    has_read_sample: bool | None = None
    error: BaseException | None = None
    notes: dict[str, Any] = field(default_factory=dict)  # the first of each event

    @property
    def held_bytes(self) -> tuple[int, int]:
        """At the end: the use, and what malloc had handed out."""
        end = self.notes.get("end", {})
        return end.get("held") or 0, end.get("allocated") or 0

    @property
    def has_finished(self) -> bool:
        return not (self.is_stopped or self.is_timed_out or self.error)


@dataclass
class Runner:
    build: Build
    samples: Samples
    scratch: str
    cap: Budget
    allow_writes: bool

    def run(
        self,
        count: int,
        settings: Mapping[str, int],
        *,
        timeout_s: float,
        form: Form = USUAL,
        trace: tuple[str, str] | None = None,  # from which event, and into which file
        has_huge_pages: bool = False,
    ) -> Run:
        folder = os.path.join(os.path.realpath(self.scratch), "trial")
        sample_folder = os.path.join(folder, "sample")
        for name in ("sample", "tmp", "overlay"):
            os.makedirs(os.path.join(folder, name))
        try:
            sample = self.samples.make(count, sample_folder, form)
            watched = _Reads(sample_folder) if self.samples.unit == "bytes" else None
            launch = self.build.prepare(sample, settings, folder)
            errors: collections.deque[str] = collections.deque(maxlen=20)
            writable = [os.path.realpath(self.scratch), *_shared_places()]
            start = functools.partial(
                launch,
                env=self._environment(folder, writable, trace, has_huge_pages),
                sinks=(len, errors.append),
                has_stdin=False,
            )
            is_confined = not self.allow_writes and confine.can_confine()
            child = confine.start_confined(start, writable) if is_confined else start()
            readings = _Readings(child)
            ending = supervise(
                child, self.cap, on_reading=readings, timeout_s=timeout_s, longest_poll_s=_POLL_S
            )
            require(0)
            run = readings.run(self.samples.measure(count, form), ending, _notes(folder))
            run.has_read_sample = "open" in run.notes or (watched.was_read() if watched else None)
            self._judge(run, ending, folder, "".join(errors))
            return run
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _environment(
        self, folder: str, writable: list[str], trace: tuple[str, str] | None, has_huge_pages: bool
    ) -> dict[str, str]:
        plan = {
            "notes": os.path.join(folder, "notes"),
            "sample": os.path.join(folder, "sample") if self.samples.unit == "bytes" else None,
            "overlay": None if self.allow_writes else os.path.join(folder, "overlay"),
            "writable": writable,
            "has_huge_pages": has_huge_pages,
            "trace_from": trace and trace[0],
            "capture": trace and trace[1],
        }
        return {
            **os.environ,
            **dict.fromkeys(
                ("TMPDIR", "TMP", "TEMP", "XDG_STATE_HOME"), os.path.join(folder, "tmp")
            ),
            "HF_DATASETS_CACHE": os.path.join(folder, "datasets"),
            "PYTHONPATH": os.pathsep.join(filter(None, [_SITE, os.environ.get("PYTHONPATH")])),
            "MEMGUARD_TRIAL": json.dumps(plan),
            # On its own threads, the tokenizer's memory belongs to no Python line.
            **({"TOKENIZERS_PARALLELISM": "false"} if trace else {}),
        }

    def _judge(self, run: Run, ending: Ending, folder: str, errors: str) -> None:
        run.is_stopped = ending.kind in ("budget", "system", "oom_kill")
        run.is_timed_out = ending.kind == "timeout"
        if run.is_stopped or run.is_timed_out:
            return
        if isinstance(self.build, FunctionBuild) and os.path.exists(os.path.join(folder, "error")):
            run.error = parcel.receive_error(os.path.join(folder, "error"))
        elif ending.status:
            tail = "\n".join(errors.splitlines()[-15:])
            text = f"{ending.error(f'a trial of {self.build.label}')}\n{tail}".strip()
            run.error = ChildFailed(text, ending.kind, ending.status)


class _Readings:
    def __init__(self, child: Child) -> None:
        self._pid = child.pid
        self._taken: list[tuple[float, int, int]] = []  # time, use, and mapped files

    def __call__(self, used_bytes: int) -> None:
        own = process_use(self._pid)
        self._taken.append((time.time(), used_bytes, own.rss_bytes - own.used_bytes))

    def run(self, drawn: Drawn, ending: Ending, notes: list[dict[str, Any]]) -> Run:
        first = {note["event"]: note for note in reversed(notes)}
        started_at = first.get("start", {}).get("at", 0)
        opened_at = first.get("open", {}).get("at", started_at)
        ended_at = first["end"]["at"] if "start" in first and "end" in first else time.time()

        def peak_between(start: float, end: float) -> int:
            taken = [reading for reading in self._taken if start < reading[0] <= end]
            files_bytes = max((reading[2] for reading in taken), default=0)
            figures = [reading[1] for reading in taken]
            for note in notes:
                if start < note["at"] <= end:
                    figures.append(note.get("used") or 0)
                    figures.append(
                        note.get("high_water", 0) - max(files_bytes, note.get("files", 0))
                    )
            return max(figures, default=0)

        return Run(
            drawn,
            peak_bytes=peak_between(opened_at, ended_at),
            setup_peak_bytes=peak_between(started_at, opened_at) if "open" in first else 0,
            start_bytes=first.get("baseline", {}).get("used"),
            seconds=ending.seconds,
            data_seconds=min(ended_at - opened_at, ending.seconds),
            notes=first,
        )


class _Reads:
    """Tells from access times whether native code read a sample."""

    def __init__(self, folder: str) -> None:
        self._paths = [path for path in Path(folder).rglob("*") if path.is_file()]
        self._forget_reads()
        with self._paths[0].open("rb") as file:
            file.read(1)
        self._is_reliable = bool(self._paths[0].stat().st_atime)
        self._forget_reads()

    def was_read(self) -> bool | None:
        with suppress(OSError):
            return any(path.stat().st_atime for path in self._paths) if self._is_reliable else None
        return None

    def _forget_reads(self) -> None:
        for path in self._paths:
            os.utime(path, (0, path.stat().st_mtime))


def _notes(folder: str) -> list[dict[str, Any]]:
    with suppress(FileNotFoundError):
        return [json.loads(line) for line in Path(folder, "notes").read_text().split("\n")[:-1]]
    return []


def _shared_places() -> list[str]:
    """What a trial may write to besides scratch: devices, and the caches of downloaded models."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    hub_home = os.environ.get("HF_HOME") or os.path.join(cache, "huggingface")
    hub = os.environ.get("HF_HUB_CACHE") or os.path.join(hub_home, "hub")
    caches = [hub, *(os.path.join(hub_home, name) for name in ("xet", "modules"))]
    for folder in caches:
        with suppress(OSError):
            os.makedirs(folder, exist_ok=True)
    caches += [os.path.join(cache, name) for name in ("torch", "matplotlib", "uv")]
    return ["/dev", "/proc", *map(os.path.realpath, caches)]
