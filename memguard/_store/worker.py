"""A local worker process: the caller's handle to it, and the loop that runs inside it.

A fork starts at once and shares the caller's model, but a library with running threads may hang in
it. A spawned process cannot hang that way, but must load everything again.
"""

from __future__ import annotations

import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

import psutil

from memguard._corpus.records import Records
from memguard._host import procfs
from memguard._host.budget import Budget
from memguard._host.scratch import scratch_folder
from memguard._host.tree import end_processes
from memguard._host.usage import own_usage_bytes
from memguard._process.call import own_sinks, send_call, start_worker
from memguard._process.child import KILLED
from memguard._process.inheritance import set_inheritable
from memguard._process.transfer import receive_error
from memguard._store.forking import fork, init_fork
from memguard._store.mapper import Mapper
from memguard._store.serialization import received, with_error_serialized
from memguard._store.task import Job, Outcome, Task

READY = "ready"
_IDLE_BELOW_SHARE = 0.03
_PROGRESS_EVERY_S = 0.1


class Worker:
    """Receives `(task, budget, records or None)`. Sends progress counts, then an outcome."""

    pid: int

    def __init__(self) -> None:
        self.connection, self._their_end = Pipe()
        self.task: Task | None = None
        self.is_ready, self.done_count = False, 0

    def assign(self, task: Task) -> None:
        self.task, self.done_count = task, 0

    def is_hung(self, after_s: float) -> bool:
        return False

    def end(self) -> int:
        """Kill it if it still runs. Returns its status, which is negative for a signal."""
        raise NotImplementedError


class Spawned(Worker):
    def __init__(self, job: Job, records: Records | None, thread_count: int) -> None:
        super().__init__()
        self._scratch, descriptor = scratch_folder(), self._their_end.fileno()
        with self._their_end:
            arguments = (type(self._their_end), descriptor, job, records)
            send_call(_serve_spawned, arguments, {}, self._scratch.name)
            threads = dict.fromkeys(("OMP_NUM_THREADS", "RAYON_NUM_THREADS"), str(thread_count))
            self._child = start_worker(
                self._scratch.name,
                env={**threads, **os.environ},
                descriptors=[descriptor],
                sinks=own_sinks(),
                has_stdin=False,
            )
        self.pid = self._child.pid

    def start_error(self) -> BaseException | None:
        self._child.wait(5)
        path = os.path.join(self._scratch.name, "error")
        return receive_error(path) if os.path.exists(path) else None

    def end(self) -> int:
        self._child.kill()
        status = self._child.wait(5)
        self._child.close()
        self.connection.close()
        self._scratch.cleanup()
        return KILLED if status is None else status


class Forked(Worker):
    def __init__(self, serve: Callable[[Connection], None], others: Iterable[Worker] = ()) -> None:
        super().__init__()
        _flush_streams()
        parent_pid, self.pid = os.getpid(), fork()
        if self.pid:
            self._their_end.close()
            self._checked = time.monotonic(), 0.0, 0
            return
        try:
            for each in (self, *others):
                each.connection.close()
            init_fork(parent_pid)
            serve(self._their_end)
        except BaseException:
            traceback.print_exc()
        finally:
            _flush_streams()
            os._exit(1)

    def assign(self, task: Task) -> None:
        """The time that it spent waiting for a task must not count as a hang."""
        super().assign(task)
        self._checked = time.monotonic(), self._checked[1], 0

    def is_hung(self, after_s: float) -> bool:
        """Whether it has waited on a lock that long, while no thread or child of it worked."""
        now, (checked_at, cpu_s_before, count_before) = time.monotonic(), self._checked
        if now - checked_at < after_s:
            return False
        cpu_s, is_runnable = 0.0, False
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            family = (process, *process.children(recursive=True))
            cpu_s = sum(sum(each.cpu_times()[:4]) for each in family)
            is_runnable = process.status() == psutil.STATUS_RUNNING  # even if it gets no CPU
        self._checked = now, cpu_s, self.done_count
        wait_channel = procfs.read(f"/proc/{self.pid}/wchan")
        is_idle = cpu_s - cpu_s_before < _IDLE_BELOW_SHARE * (now - checked_at)
        is_locked = b"futex" in wait_channel or wait_channel in (
            b"",
            b"0",
        )  # some kernels do not tell
        return is_idle and is_locked and not is_runnable and self.done_count == count_before

    def end(self) -> int:
        with suppress(psutil.Error):
            end_processes(psutil.Process(self.pid).children(recursive=True))
        self.connection.close()
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(self.pid, signal.SIGKILL)
            return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        return KILLED


def serve_forked(job: Job, records: Records, connection: Connection) -> None:
    _serve(connection, job, records, own_usage_bytes())


def _serve_spawned(
    connection_type: type[Connection], descriptor: int, job: Job, records: Records | None
) -> None:
    set_inheritable(descriptor, False)
    _serve(connection_type(descriptor), job, records, 0)


def _serve(connection: Connection, job: Job, records: Any, inherited_bytes: int) -> None:
    signal.signal(signal.SIGINT, lambda *_: None)  # the caller handles Ctrl-C and ends this worker
    mapper, reported_at = Mapper(job), 0.0

    def on_progress(count: int) -> None:
        nonlocal reported_at
        if (now := time.monotonic()) - reported_at > _PROGRESS_EVERY_S:
            connection.send(count)
            reported_at = now

    with suppress(EOFError, ConnectionError):
        connection.send(READY)
        while True:
            task, share, sent = connection.recv()
            budget = Budget(inherited_bytes + share.bytes, share.source)
            try:
                given = received(sent) if sent else records
                task = task._replace(stop=min(task.stop, given.total))
                outcome = mapper.run(task, given, budget, on_progress)
            except Exception as error:
                outcome = Outcome(error=error)
            _flush_streams()
            peak_bytes = max(outcome.peak_bytes - inherited_bytes, 0)
            connection.send(with_error_serialized(outcome._replace(peak_bytes=peak_bytes)))


def _flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()
