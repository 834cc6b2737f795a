"""Runs a build on one sample after another, each time from the same clean state."""

from __future__ import annotations

import functools
import itertools
import logging
import os
import re
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import cast

from memguard._errors import ChildFailed, InputError, error_chain, is_out_of_memory
from memguard._forecast.builds import Build
from memguard._forecast.samples import Samples
from memguard._forecast.sampling.pool import USUAL, Form
from memguard._forecast.trials import surroundings
from memguard._forecast.trials.hub_relay import HubRelay
from memguard._forecast.trials.measure import Refusal, Run, measured
from memguard._forecast.trials.session import Session
from memguard._forecast.trials.surroundings import Permissions
from memguard._guard.room import require
from memguard._host.budget import Budget
from memguard._host.mappings import mapping_limits
from memguard._host.scratch import scratch_folder
from memguard._process import transfer
from memguard._process.child import Child
from memguard._process.supervise import Ending, supervise
from memguard._sizes import format_bytes

_log = logging.getLogger("memguard")

_PROBE_LIMIT_S = 60
_LACK_OF_MEMORY = re.compile(
    "MemoryError|bad_alloc|allocate memory|memory allocation|out of memory"
)


@functools.cache
def why_not_traced() -> str | None:
    """Why the tracer cannot run here. It is tried, and not assumed."""
    if not surroundings.has_tracer():
        return "that needs Linux on x86-64 or ARM64"
    with scratch_folder() as folder:
        folder = os.path.realpath(folder)
        session = Session(f"{folder}/probe", folder, Permissions(), is_traced=True)
        path, order = f"{folder}/written", {"is_as_is": False}
        code = "import sys; open(sys.argv[1], 'x').close(); open(sys.argv[1]).close()"
        try:
            session.place_sample([], [], [])
            session.start([sys.executable, "-I", "-S", "-c", code, path], order, may_fork=False)
            deadline = time.monotonic() + _PROBE_LIMIT_S
            while (status := session.wait(1)) is None and time.monotonic() < deadline:
                pass
        finally:
            session.end()
        if failures := [note["text"] for note in session.notes if note["event"] == "failure"]:
            return f"{failures[0]} here"
        return None if status == 0 and not os.path.exists(path) else "tracing does not work here"


class Runner:
    """Use it in a `with`, which ends the process that trials are forked from."""

    def __init__(
        self, build: Build, samples: Samples, scratch: str, cap: Budget, allowed: Permissions
    ) -> None:
        self.build, self.samples, self.cap = build, samples, cap
        self.on_reading: Callable[[], object] = lambda: None
        self.may_fork = True
        self.refusal: Refusal | None = None  # the first, in any trial
        self._scratch = os.path.realpath(scratch)
        self.captures = os.path.join(self._scratch, "captures")  # a trial can leave a file here
        os.makedirs(self.captures, exist_ok=True)
        self._allowed = allowed
        self._relay: HubRelay | None = None
        self._input_ids = surroundings.file_ids(real for real, _ in samples.pairs(scratch))
        self._numbers = itertools.count()
        self._kept: Session | None = None
        self._trusts_forks = False

    def __enter__(self) -> Runner:
        if why_not_traced() is None and not self._allowed.network:
            with suppress(OSError):  # with no loopback, there is no Hub either
                self._relay = HubRelay()
        return self

    def __exit__(self, *_: object) -> None:
        if self._relay:
            self._relay.close()
        self._keep(None)

    def run(
        self,
        count: int,
        settings: Mapping[str, int],
        *,
        timeout_s: float,
        form: Form = USUAL,
        trace: tuple[str, str] | None = None,  # from which event, and into which file
        is_as_is: bool = False,
        is_aside: bool = False,  # its start-up is its own, and not to be kept for the next trial
    ) -> Run:
        order = {"is_as_is": is_as_is, "trace": trace}
        attempt = functools.partial(self._attempt, count, settings, form, order, timeout_s)
        run = attempt(self.may_fork and not is_aside)
        is_bad = "bad_fork" in run.notes
        if is_bad or (run.is_forked and run.error and not self._trusts_forks):
            _log.debug("memguard: a forked trial failed: %s", run.notes.get("bad_fork", run.error))
            self._keep(None)
            run = attempt(False)  # a failure may be the fork's fault
            self.may_fork = not is_bad and not run.has_finished
        self.refusal = self.refusal or run.refusal
        self._trusts_forks |= run.is_forked and run.has_finished
        _log.debug(
            "memguard: a %s trial on %d records: %s in %.2f s%s",
            *("forked" if run.is_forked else "fresh", run.drawn.record_count),
            *(format_bytes(run.peak_bytes), run.seconds),
            f" (no later fork: {run.notes['no_fork']['reason']})" if "no_fork" in run.notes else "",
        )
        return run

    def _attempt(
        self,
        count: int,
        settings: Mapping[str, int],
        form: Form,
        order: Mapping[str, object],
        timeout_s: float,
        may_fork: bool,
    ) -> Run:
        began_at = time.time()
        session = (self._kept if may_fork else None) or self._new_session()
        try:
            session.clear_sample()
            sample = self.samples.make(count, session.sample_folder, form)
            pairs = self.samples.pairs(session.sample_folder)
            start_up = self.build.start_up(sample, settings, is_path=bool(pairs))
            if session is self._kept and start_up != session.start_up:
                self._keep(None)
                return self._attempt(count, settings, form, order, timeout_s, may_fork)
            self.build.hand_over(sample, session.sample_folder, is_path=bool(pairs))
            watched = self.samples.sampled_pairs(session.sample_folder)
            session.place_sample(pairs, watched, self._input_ids)
            is_seen = why_not_traced() is None
            reads = _Reads(session.sample_folder) if pairs and not is_seen else None
            if session is self._kept:
                session.fork(order)
            else:
                session.start_up = start_up
                self._start(session, sample, settings, bool(pairs), order, may_fork)
            run = self._watch(session, count, form, began_at, timeout_s)
            if pairs:
                has_read = "read" in run.notes or (not is_seen and "open" in run.notes)
                run.has_read_sample = has_read or (reads.was_read() if reads else False)
        except BaseException:
            session.end()
            self._keep(None)
            raise
        if session.can_fork:
            self._keep(session)
        elif session is self._kept:
            self._keep(None)
        else:
            session.end()
        return run

    def _new_session(self) -> Session:
        folder = os.path.join(self._scratch, f"trial{next(self._numbers)}")
        is_traced = why_not_traced() is None
        return Session(folder, self._scratch, self._allowed, self._relay, is_traced=is_traced)

    def _keep(self, session: Session | None) -> None:
        before, self._kept = self._kept, session
        if before and before is not session:
            before.end()

    def _start(
        self,
        session: Session,
        sample: object,
        settings: Mapping[str, int],
        is_path: bool,
        order: Mapping[str, object],
        may_fork: bool,
    ) -> None:
        folders = session.sample_folder, session.own_folder
        command = self.build.command_for(sample, settings, *folders, is_path=is_path)
        try:
            session.start(command, order, may_fork and session.start_up is not None)
        except (FileNotFoundError, PermissionError) as error:
            raise self._cannot_run(error.strerror) from None

    def _cannot_run(self, why: str | None) -> InputError:
        return InputError(f"cannot run {self.build.program}: {why}. Check its name and $PATH")

    def _watch(
        self, session: Session, count: int, form: Form, began_at: float, timeout_s: float
    ) -> Run:
        def on_reading(_used_bytes: int) -> None:
            self.on_reading()

        ending = supervise(
            cast(Child, session),
            self.cap,
            on_reading=on_reading,
            timeout_s=timeout_s - (time.time() - began_at),
        )
        require(0)
        drawn = self.samples.measure(count, form)
        run = measured(drawn, session.notes, session.readings, began_at, time.time())
        if "failure" in run.notes:
            raise self._cannot_run(run.notes["failure"]["text"])
        if run.refusal:  # it counts as finished, with the steps that it took before
            return run
        run.is_stopped = ending.kind in ("budget", "system", "oom_kill")
        run.is_timed_out = ending.kind == "timeout"
        if not run.is_stopped and not run.is_timed_out:
            run.error = self._error(session, ending)
        if run.error and mapping_limits() and _is_lack_of_memory(run.error):
            run.error, run.is_stopped, run.has_hit_ulimit = None, True, True
        return run

    def _error(self, session: Session, ending: Ending) -> BaseException | None:
        path = os.path.join(session.own_folder, "call", "error")
        if os.path.exists(path):
            return transfer.receive_error(path)
        if not ending.status:
            return None
        session.stop()
        tail = "\n".join("".join(session.errors).splitlines()[-15:])
        text = f"{ending.error(f'a trial of {self.build.label}')}\n{tail}".strip()
        return ChildFailed(text, ending.kind, ending.status)


def _is_lack_of_memory(error: BaseException) -> bool:
    if isinstance(error, ChildFailed):
        return bool(_LACK_OF_MEMORY.search(str(error)))
    return any(map(is_out_of_memory, error_chain(error)))


class _Reads:
    """Tells from access times whether native code read a sample, where no tracer can."""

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
