"""Runs tasks in processes on this machine, which share the budget with the caller."""

from __future__ import annotations

import functools
import logging
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import connection

from memguard._corpus.records import Records
from memguard._errors import BudgetExceeded, ChildFailed, InputError
from memguard._host.budget import Budget, margin_bytes, resolve_budget
from memguard._host.cores import core_count
from memguard._host.release import release_memory
from memguard._host.tree import TreeMeter, poll_interval_s
from memguard._host.usage import process_usage
from memguard._process.child import KILLED
from memguard._sizes import MIB, format_bytes
from memguard._store.forking import can_fork
from memguard._store.identity.digest import identity_of
from memguard._store.serialization import Sender, with_error_deserialized
from memguard._store.task import Job, Outcome, Task
from memguard._store.worker import READY, Forked, Spawned, Worker, serve_forked

_LONGEST_POLL_S, _HUNG_AFTER_S = 0.1, 5.0
_USABLE_SHARE = 0.9  # of the headroom, since a fork's guard cannot see copy-on-write copies
_SPARE_SHARE, _SPARE_BYTES = 0.2, 24 * MIB  # on top of a worker's measured peak
_PEAK_DECAY = 0.8  # with each part, so that one heavy record does not count for ever

_log = logging.getLogger("memguard")


class Workers:
    def __init__(
        self, job: Job, records: Records, budget: int | str | None, wanted: int | str
    ) -> None:
        self._job, self._records, self._sender, self._wanted = job, records, Sender(records), wanted
        self._workers: list[Worker] = []
        # A task is held back until its worker has started, since sending it could block.
        self._unsent: dict[Worker, tuple[Task, Budget, bytes | None]] = {}
        self._is_forking = self._is_watching_forks = can_fork()
        self._core_count = core_count()
        release_memory(collect=False)  # forks would reuse the free pages, unseen by their guards
        self._meter = TreeMeter(os.getpid())
        self._used_bytes = used_bytes = self._meter.read().used_bytes
        self._budget = resolve_budget(budget, used_bytes=used_bytes)
        self._threshold_bytes = self._budget.bytes - margin_bytes(self._budget.bytes, used_bytes)
        self._headroom_bytes = int((self._threshold_bytes - used_bytes) * _USABLE_SHARE)
        self._peak_bytes: float | None = None
        if self._headroom_bytes <= 0:
            raise self._over_budget("there is no memory left for a worker")

    def capacity(self) -> int:
        """With "auto", a single worker runs first to measure how much memory each needs."""
        if not isinstance(self._wanted, str):
            return int(self._wanted)
        if self._peak_bytes is None:
            return 1
        fitting = self._headroom_bytes / (self._peak_bytes * (1 + _SPARE_SHARE) + _SPARE_BYTES)
        return max(min(int(fitting), self._core_count), 1)

    def submit(self, task: Task) -> None:
        idle = [worker for worker in self._workers if not worker.task]
        while len(self._workers) > task.concurrency and len(idle) > 1:
            self._end(idle.pop())
        worker = idle[0] if idle else self._start()
        is_sent = isinstance(worker, Spawned) and not self._records.is_in_files
        share = f"a worker's share of {format_bytes(self._budget.bytes)}, {self._budget.source}"
        worker.assign(task)
        sent = self._sender.records_for(task.start, task.stop) if is_sent else None
        self._unsent[worker] = (task, Budget(self._headroom_bytes // task.concurrency, share), sent)

    def wait(self, on_progress: Callable[[int], None]) -> list[tuple[Task, Outcome]]:
        while True:
            busy = {worker.connection: worker for worker in self._workers if worker.task}
            for worker in busy.values():
                if worker.is_ready and (order := self._unsent.pop(worker, None)):
                    with suppress(OSError):  # its death is noticed on the next read
                        worker.connection.send(order)
            pause_s = poll_interval_s(self._threshold_bytes - self._used_bytes, _LONGEST_POLL_S)
            ready = connection.wait(list(busy), pause_s)
            if ended := [
                each for c, w in busy.items() if c in ready and (each := self._receive(w))
            ]:
                return ended
            self._used_bytes = self._meter.read(self._threshold_bytes).used_bytes
            if self._used_bytes >= self._threshold_bytes:
                return [self._stop_largest(list(busy.values()))]
            if self._is_watching_forks and any(w.is_hung(_HUNG_AFTER_S) for w in busy.values()):
                self._replace_forks()
            on_progress(sum(worker.done_count for worker in busy.values()))

    def used_bytes(self) -> int:
        return self._used_bytes

    def close(self) -> None:
        while self._workers:
            self._end(self._workers[-1])

    def _start(self) -> Worker:
        worker: Worker
        if self._is_forking:
            worker = Forked(
                functools.partial(serve_forked, self._job, self._records), self._workers
            )
        else:
            most = self._core_count if isinstance(self._wanted, str) else int(self._wanted)
            records = self._records if self._records.is_in_files else None
            worker = Spawned(self._job, records, max(self._core_count // most, 1))
        self._workers.append(worker)
        return worker

    def _end(self, worker: Worker) -> int:
        self._workers.remove(worker)
        self._unsent.pop(worker, None)
        return worker.end()

    def _receive(self, worker: Worker) -> tuple[Task, Outcome] | None:
        task = worker.task
        assert task
        try:
            message = worker.connection.recv()
        except (EOFError, OSError):
            if isinstance(worker, Spawned) and (error := worker.start_error()):
                raise error from error.__cause__
            return self._lost(worker, None)
        if message == READY:
            worker.is_ready = True
        elif isinstance(message, int):
            worker.done_count = message
        else:
            worker.task, outcome = None, with_error_deserialized(*message)
            self._peak_bytes = max(outcome.peak_bytes, (self._peak_bytes or 0) * _PEAK_DECAY)
            if outcome.worker_failure:  # its allocators may retain memory
                self._end(worker)
            return task, outcome
        return None

    def _stop_largest(self, busy: list[Worker]) -> tuple[Task, Outcome]:
        worker = max(busy, key=lambda each: process_usage(each.pid).used_bytes)
        return self._lost(worker, self._over_budget("a worker was stopped"))

    def _lost(self, worker: Worker, stop: Exception | None) -> tuple[Task, Outcome]:
        task, status = worker.task, self._end(worker)
        assert task
        how = signal.strsignal(-status) if status < 0 else f"status {status}"
        error = stop or ChildFailed(
            f"a worker died ({how})", "signal" if status < 0 else "exit", status
        )
        is_killed = stop is not None or status == KILLED
        if not worker.is_ready and (task.concurrency == 1 or not is_killed):
            raise error  # no record is to blame
        return task, Outcome(error=error, worker_failure="killed" if is_killed else "died")

    def _replace_forks(self) -> None:
        """Replace hung forks with spawned workers, or keep waiting if the job cannot be pickled."""
        self._is_watching_forks, forks = False, list(self._workers)
        try:
            self._is_forking = False
            self._start()
        except TypeError:
            if identity_of(self._job.function).has_pool:
                raise InputError(
                    "a worker hangs, since the function uses a pool of threads or processes that "
                    "was started outside it. Make the pool inside it, or run without workers"
                ) from None
            self._is_forking = True
            _log.warning("memguard: a worker may be hanging. If so, run without workers.")
            return
        _log.info("memguard: a forked worker seems to hang, so new processes take over.")
        for worker in forks:
            self._end(worker)
        for task in filter(None, (worker.task for worker in forks)):
            self.submit(task)

    def _over_budget(self, what: str) -> BudgetExceeded:
        budget = self._budget
        return BudgetExceeded(
            f"{what}: {format_bytes(self._used_bytes)} in use, at the budget of "
            f"{format_bytes(budget.bytes)} ({budget.source})",
            budget=budget.bytes,
            used=self._used_bytes,
            source=budget.source,
        )
