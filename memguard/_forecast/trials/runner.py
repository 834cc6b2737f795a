"""Runs a build on one sample after another, each time from the same clean state."""

from __future__ import annotations

import functools
import itertools
import logging
import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import cast

from memguard._errors import ChildFailed, InputError, error_chain, is_out_of_memory
from memguard._forecast.builds import Build
from memguard._forecast.samples import Samples
from memguard._forecast.sampling.sampler import RANDOM, Strategy
from memguard._forecast.trials import environment
from memguard._forecast.trials.environment import Permissions
from memguard._forecast.trials.hub_relay import HubRelay
from memguard._forecast.trials.measure import BlockedAction, Run, measured
from memguard._forecast.trials.session import Session
from memguard._guard.headroom import require
from memguard._host.budget import Budget
from memguard._host.mappings import mapping_limits
from memguard._host.scratch import scratch_folder
from memguard._process import transfer
from memguard._process.child import Child
from memguard._process.supervise import Ending, supervise
from memguard._sizes import format_bytes

_log = logging.getLogger("memguard")

# It is given the memory usage and the seconds so far.
ShouldContinue = Callable[[Session, int, float], bool]

_PROBE_LIMIT_S = 60
_MIN_FREE_DISK_SHARE, _DISK_POLL_S = 0.25, 0.5  # of what was free at the start
_LACK_OF_MEMORY = re.compile(
    "MemoryError|bad_alloc|allocate memory|memory allocation|out of memory"
)


@functools.cache
def why_not_traced() -> str | None:
    """Why the tracer cannot run here, or None. This is found by running it once."""
    if not environment.has_tracer():
        return "that needs Linux on x86-64 or ARM64"
    with scratch_folder() as folder:
        folder = os.path.realpath(folder)
        session = Session(f"{folder}/probe", folder, Permissions(), is_traced=True)
        path, options = f"{folder}/written", {"has_default_allocator": False, "is_whole": False}
        code = "import sys; open(sys.argv[1], 'x').close(); open(sys.argv[1]).close()"
        try:
            session.place_sample([], [])
            session.start([sys.executable, "-I", "-S", "-c", code, path], options)
            deadline = time.monotonic() + _PROBE_LIMIT_S
            while (status := session.wait(1)) is None and time.monotonic() < deadline:
                pass
        finally:
            session.end()
        if failures := [event["text"] for event in session.events if event["type"] == "failure"]:
            return f"{failures[0]} here"
        return None if status == 0 and not os.path.exists(path) else "tracing does not work here"


class Runner:
    """Use it as a context manager, which closes the relay to the Hub."""

    def __init__(
        self, build: Build, samples: Samples, scratch: str, cap: Budget, allowed: Permissions
    ) -> None:
        self.build, self.samples, self.cap, self.allowed = build, samples, cap, allowed
        self.on_reading: Callable[[], object] = lambda: None
        self.blocked: BlockedAction | None = None  # the first, in any trial
        self.has_filled_disk = False  # in any trial
        self._scratch = os.path.realpath(scratch)
        self.captures = os.path.join(self._scratch, "captures")  # a trial can leave a file here
        os.makedirs(self.captures, exist_ok=True)
        self._relay: HubRelay | None = None
        self._numbers = itertools.count()

    def __enter__(self) -> Runner:
        if why_not_traced() is None and not self.allowed.network:
            with suppress(OSError):  # with no loopback, there is no Hub either
                self._relay = HubRelay()
        return self

    def __exit__(self, *_: object) -> None:
        if self._relay:
            self._relay.close()

    def run(
        self,
        count: int,
        settings: Mapping[str, int],
        *,
        timeout_s: float,
        samples: Samples | None = None,
        strategy: Strategy = RANDOM,
        trace: tuple[str, str] | None = None,  # from which event, and into which file
        has_default_allocator: bool = False,
        should_continue: ShouldContinue = lambda *_: True,
    ) -> Run:
        samples, is_traced = samples or self.samples, why_not_traced() is None
        folder = os.path.join(self._scratch, f"trial{next(self._numbers)}")
        session = Session(folder, self._scratch, self.allowed, self._relay, is_traced=is_traced)
        try:
            sample = samples.make(count, session.sample_folder, strategy)
            began_at = time.time()
            watched = samples.sampled_pairs(session.sample_folder)
            pairs = [] if samples.is_whole else samples.pairs(session.sample_folder)
            session.place_sample(pairs, watched)
            has_copies = watched and not samples.is_whole
            reads = _Reads(session.sample_folder) if has_copies and not is_traced else None
            command = self.build.command_for(sample, settings, session.own_folder)
            options = {
                "has_default_allocator": has_default_allocator or samples.is_whole,
                "is_whole": samples.is_whole,
                "trace": trace,
            }
            try:
                session.start(command, options)
            except (FileNotFoundError, PermissionError) as error:
                raise self._cannot_run(error.strerror) from None
            ending = self._watch(session, timeout_s, should_continue)
            seen = session.events, session.readings, began_at
            run = measured(samples.measure(count, strategy), *seen, is_whole=samples.is_whole)
            self._judge(run, session, ending)
            if watched:
                has_read = "read" in run.events or (not is_traced and "open" in run.events)
                run.has_read_sample = has_read or (reads.was_read() if reads else False)
        finally:
            session.end()
        self.blocked = self.blocked or run.blocked
        kind = "head" if strategy.is_head else "random"
        _log.debug(
            "memguard: a trial on %s: %s in %.2f s%s",
            "the whole input" if samples.is_whole else f"{run.sample.record_count} {kind} records",
            format_bytes(run.peak_bytes),
            run.seconds,
            "" if run.has_finished else ", unfinished",
        )
        return run

    def _cannot_run(self, why: str | None) -> InputError:
        return InputError(f"cannot run {self.build.program}: {why}. Check its name and $PATH")

    def _watch(
        self, session: Session, timeout_s: float, should_continue: ShouldContinue
    ) -> Ending | None:
        """Supervise a trial. None if it was given up for time, disk space or `should_continue`."""
        min_free_bytes = _MIN_FREE_DISK_SHARE * shutil.disk_usage(self._scratch).free
        checked_at = started_at = time.time()

        def on_reading(used_bytes: int) -> None:
            nonlocal started_at, checked_at
            self.on_reading()
            seconds = (now := time.time()) - started_at
            if seconds > timeout_s or not should_continue(session, used_bytes, seconds):
                raise _GivenUp
            started_at += time.time() - now  # it may have been paused
            if now > checked_at + _DISK_POLL_S:
                checked_at = now
                if shutil.disk_usage(self._scratch).free < min_free_bytes:
                    self.has_filled_disk = True
                    raise _GivenUp

        try:
            return supervise(cast(Child, session), self.cap, on_reading=on_reading)
        except _GivenUp:
            return None
        finally:
            require(0)

    def _judge(self, run: Run, session: Session, ending: Ending | None) -> None:
        if "failure" in run.events:
            raise self._cannot_run(run.events["failure"]["text"])
        if run.blocked:  # it counts as finished, with the steps that it had taken
            return
        path = os.path.join(session.own_folder, "call", "error")
        if not ending:
            run.is_timed_out = True
        elif ending.is_out_of_memory:
            run.is_stopped = True
        elif os.path.exists(path):
            run.error = transfer.receive_error(path)
        elif ending.status:
            tail = "\n".join("".join(session.errors).splitlines()[-15:])
            text = f"{ending.error(f'a trial of {self.build.label}')}\n{tail}".strip()
            run.error = ChildFailed(text, ending.kind, ending.status)
        if run.error and _is_lack_of_memory(run.error):
            run.error, run.is_stopped, run.has_hit_ulimit = None, True, bool(mapping_limits())


class _GivenUp(Exception):
    pass


def _is_lack_of_memory(error: BaseException) -> bool:
    if isinstance(error, ChildFailed):
        return bool(_LACK_OF_MEMORY.search(str(error)))
    return any(map(is_out_of_memory, error_chain(error)))


class _Reads:
    """Uses access times to tell whether native code read a sample, when there is no tracer."""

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
