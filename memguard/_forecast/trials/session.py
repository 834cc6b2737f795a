"""The processes and the folders of one trial."""

from __future__ import annotations

import collections
import json
import os
import secrets
import signal
import stat
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from memguard._forecast.trials import environment, library_caches
from memguard._forecast.trials.environment import Permissions, for_tracer
from memguard._forecast.trials.hub_relay import HubRelay
from memguard._forecast.trials.measure import Event, Reading
from memguard._host.tree import TreeMeter, end_processes
from memguard._host.usage import process_usage
from memguard._process.child import Child
from memguard._sizes import PLACEHOLDER_LENGTH_FROM

_ENDING_WAIT_S = 10
_QUICK_POLL_S, _SLOW_POLL_S, _POLLS_A_TRIAL = 0.002, 0.02, 100
_SHORT_FOLDERS = ("/dev/shm", "/tmp", "/var/tmp")  # a socket's path has at most 107 bytes


class Session:
    """Acts as a `Child` for `supervise`. It measures the trial without its tracer."""

    def __init__(
        self,
        folder: str,
        shared: str,
        allowed: Permissions,
        relay: HubRelay | None = None,
        *,
        is_traced: bool,
    ) -> None:
        """The folder `shared` outlives the session, and holds what trials leave for the caller."""
        self.folder, self._shared, self._is_traced = folder, shared, is_traced
        self._allowed, self._relay = allowed, relay
        self.sample_folder = os.path.join(folder, "sample")
        self.own_folder = os.path.join(folder, "files", "own")  # changed in place, unlike the rest
        self._memory_folder = f"{os.path.realpath('/dev/shm')}/memguard-{secrets.token_hex(8)}"
        short = next((each for each in _SHORT_FOLDERS if os.access(each, os.W_OK)), folder)
        self._links_folder = f"{os.path.realpath(short)}/memguard-{secrets.token_hex(4)}"
        for name in ("sample", "control", "files/overlay", "files/own/call"):
            os.makedirs(os.path.join(folder, name))
        Path(self._control("events")).touch()
        self.events: list[Event] = []
        self.readings: list[Reading] = []
        self.errors: collections.deque[str] = collections.deque(maxlen=20)
        self.pid = 0
        self._child: Child | None = None
        self._meter: TreeMeter | None = None
        self._status: int | None = None
        self._read_bytes = 0
        self._phase_began_at = 0.0

    def place_sample(
        self,
        pairs: Sequence[tuple[str, str]],
        watched: Sequence[tuple[str, str]],  # the first read of these ends the build's set-up
    ) -> None:
        """Tell the tracer where the sample stands in for the input, and what may really change."""
        paths = {
            "scratch": self.folder,
            "sample": self.sample_folder,
            "overlay": os.path.join(self.folder, "files", "overlay"),
            "memory_overlay": self._memory_folder,
            "links": self._links_folder,
            "events": self._control("events"),
            "access": self._control("access"),
        }
        own = [self.own_folder, self._control(""), os.path.join(self._shared, "captures")]
        writable = ["/"] if self._allowed.writes else own
        caches = library_caches.download_caches(real for real, _ in (*pairs, *watched))
        plan = {
            **{name: for_tracer(path) for name, path in paths.items()},
            "writable": [for_tracer(path).rstrip("/") for path in writable],
            "caches": [(for_tracer(folder), library) for folder, library in caches],
            "hidden": [for_tracer(path) for path in library_caches.hidden_paths()],
            "allows_network": self._allowed.network,
            "relay": (self._relay.port, self._relay.inode) if self._relay else (0, 0),
            "substitutes": [
                (
                    for_tracer(os.path.realpath(real)),
                    for_tracer(own) if os.path.exists(own) else None,
                )
                for real, own in pairs
            ],
            "read": [for_tracer(os.path.realpath(own)) for _, own in watched],
        }
        Path(self._control("plan")).write_text(json.dumps(plan))
        reals = [real for real, own in watched if real != own]
        inputs = {each for real in reals for each in (real, os.path.realpath(real))}
        names = {"inputs": list(inputs), "samples": [own for _, own in watched]}
        Path(self._control("paths")).write_text(json.dumps(names))
        Path(self._control("access")).write_text("")

    def start(self, command: Sequence[str], options: Mapping[str, object]) -> None:
        plan = {
            **{name: self._control(name) for name in ("events", "access", "paths")},
            "is_traced": self._is_traced,
            "placeholder_from": PLACEHOLDER_LENGTH_FROM,
            **options,
        }
        if self._is_traced:
            command = [*environment.tracer_command(self._control("plan")), *command]
        endpoint = self._relay.endpoint if self._relay else None
        env = environment.variables_for_trial(
            self.own_folder, endpoint, has_default_allocator=bool(options["has_default_allocator"])
        )
        env["MEMGUARD_TRIAL"] = json.dumps(plan)
        if self._allowed.writes or not self._is_traced:
            env |= library_caches.make_datasets_cache(os.path.join(self.own_folder, "datasets"))
        # A pipe would slow a build that prints its rows, and its workers' results would pile up.
        with open(os.devnull, "r+b") as null:
            streams = dict.fromkeys((0, 1), null.fileno())
            self._child = Child(command, env=env, sinks=(None, self.errors.append), streams=streams)
        self.pid = self._child.pid
        if not self._is_traced:
            self.events.append({"type": "root", "at": time.time(), "pid": self.pid})

    def used_bytes(self, line_bytes: int) -> int:
        assert self._child
        self._read_events()
        if self._is_traced and not self._meter:
            return 0
        at = time.time()  # taken first, so that no reading is dated after a later free
        meter = self._meter
        used_bytes = (
            meter.read(line_bytes).used_bytes if meter else self._child.used_bytes(line_bytes)
        )
        uses = {pid: process_usage(pid) for pid in (self.pid, *(meter.states() if meter else ()))}
        files_bytes = {pid: use.rss_bytes - use.used_bytes for pid, use in uses.items()}
        self.readings.append(Reading(at, used_bytes, files_bytes))
        return used_bytes

    def wait(self, timeout_s: float) -> int | None:
        assert self._child
        status = self._child.wait(min(timeout_s, self._poll_s())) if self._status is None else None
        self._read_events()
        if self._status is None:
            self._status = status
        while self._relay and self._relay.blocked_actions:
            action = self._relay.blocked_actions.pop(0)
            blocked = {"action": action, "option": "allow_network", "port": 0}
            self.events.append({"type": "blocked", "at": time.time(), **blocked})
            self.forward_signal(signal.SIGKILL)
        return self._status

    def forward_signal(self, number: int) -> None:
        with suppress(OSError):
            if self._status is None:
                os.kill(self.pid, number)

    def kill(self, spare_pid: int | None = None) -> None:
        if self._meter:
            self.forward_signal(signal.SIGKILL)
            end_processes(self._meter.descendants())
        elif self._child:
            self._child.kill()

    @contextmanager
    def paused(self) -> Iterator[None]:
        stopped: set[int] = set()
        try:
            while self._meter and (
                more := {self.pid, *(each.pid for each in self._meter.descendants())} - stopped
            ):
                stopped |= more
                _signal(more, signal.SIGSTOP)
            yield
        finally:
            _signal(stopped, signal.SIGCONT)

    def close(self) -> None:
        """End every process, after which `errors` is complete."""
        if self._child and self._status is None:
            self.kill()
            deadline = time.monotonic() + _ENDING_WAIT_S
            while self.wait(0.002) is None and time.monotonic() < deadline:
                pass
        child, self._child = self._child, None
        if child:
            child.close()

    def end(self) -> None:
        try:
            self.close()
        finally:
            for folder in (self._memory_folder, self._links_folder, self.folder):
                with suppress(OSError):
                    _remove_tree(folder)

    def _poll_s(self) -> float:
        """Poll often when there are workers, and while a trial is small.

        The kernel's high-water mark catches spikes, but only of one process and to about 1 MiB.
        """
        if self.readings and len(self.readings[-1].files_bytes) > 1:
            return _QUICK_POLL_S
        elapsed_s = time.time() - self._phase_began_at
        return min(max(elapsed_s / _POLLS_A_TRIAL, _QUICK_POLL_S), _SLOW_POLL_S)

    def _control(self, name: str) -> str:
        return os.path.join(self.folder, "control", name)

    def _read_events(self) -> None:
        with open(self._control("events"), "rb") as file:
            file.seek(self._read_bytes)
            lines = file.read().split(b"\n")[:-1]
        for line in lines:
            self._read_bytes += len(line) + 1
            self.events.append(event := json.loads(line))
            if event["type"] in ("root", "read"):
                self._phase_began_at = event["at"]
            if event["type"] == "root":
                self.pid, self._meter = event["pid"], TreeMeter(event["pid"])
            elif event["type"] == "status":
                self._status = event["status"]


def _signal(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)


def _remove_tree(folder: str) -> None:
    """Like `shutil.rmtree`, but also for folders that the build made unreadable."""
    os.chmod(folder, stat.S_IRWXU)
    for entry in list(os.scandir(folder)):
        (_remove_tree if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.path)
    os.rmdir(folder)
