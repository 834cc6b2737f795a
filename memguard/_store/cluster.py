"""Runs tasks on a Dask cluster. Dask itself reruns those of a worker that is lost."""

from __future__ import annotations

import logging
import pickle
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import cloudpickle

from memguard._corpus.records import Records
from memguard._errors import ChildFailed, InputError, import_extra
from memguard._guard.headroom import pending_trip
from memguard._host.worker import worker_budget
from memguard._store.identity.code import is_library_module
from memguard._store.mapper import Mapper
from memguard._store.pages import MappedPages
from memguard._store.replay import Replay, Request
from memguard._store.replay_runner import replay_sent, sent_for
from memguard._store.serialization import (
    Sender,
    pickled,
    received,
    with_error_deserialized,
    with_error_serialized,
)
from memguard._store.task import Job, Outcome, Task

_POLL_S = 1.0

_log = logging.getLogger("memguard")


class Cluster:
    def __init__(self, job: Job, records: Records, budget: int | str | None, client: Any) -> None:
        self._distributed = import_extra("distributed", "client=")
        self._job, self._client, self._sender = job, client, Sender(records)
        self._is_sending = not records.is_in_files
        try:
            remote_job = _RemoteJob(
                pickled(job), None if self._is_sending else pickled(records), budget
            )
        except (TypeError, pickle.PicklingError) as error:
            raise TypeError(
                f"the function cannot be copied to a worker ({error}). Open files, locks and "
                "connections must be made inside it"
            ) from error
        # Unlike scattered data, a task's result is recomputed when a worker is lost.
        self._remote_job = client.submit(_same, remote_job, pure=False)
        self._running: dict[Any, Task] = {}
        self._peak_bytes = 0

    def capacity(self) -> int:
        return max(1, int(sum(self._client.nthreads().values())))

    def submit(self, task: Task) -> None:
        sent = self._sender.records_for(task.start, task.stop) if self._is_sending else None
        future = self._client.submit(
            _RemoteJob.run, self._remote_job, pickle.dumps(task), sent, pure=False
        )
        self._running[future] = task

    def wait(self, on_progress: Callable[[int], None]) -> list[tuple[Task, Outcome]]:
        ended: list[tuple[Task, Outcome]] = []
        while not ended:
            on_progress(0)
            with suppress(self._distributed.TimeoutError):
                self._distributed.wait(list(self._running), _POLL_S, "FIRST_COMPLETED")
            for future in [each for each in self._running if each.done()]:
                task = self._running.pop(future)
                if outcome := self._outcome(future):
                    ended.append((task, outcome))
                    continue
                if not self._is_sending:
                    _log.info("memguard: a worker cannot see the input, so it is sent from here.")
                self._is_sending = True
                self.submit(task)
        return ended

    def used_bytes(self) -> int:
        """The peak memory usage of the worker that answered last."""
        return self._peak_bytes

    def close(self) -> None:
        self._client.cancel([self._remote_job, *self._running])

    def _outcome(self, future: Any) -> Outcome | None:
        try:
            answer = future.result()
        except self._distributed.KilledWorker:
            return Outcome(
                error=ChildFailed("Dask lost several workers to it"), worker_failure="died"
            )
        if answer is None:
            return None
        outcome = with_error_deserialized(*pickle.loads(answer))
        if outcome.part and not (self._job.folder / outcome.part.name).exists():
            raise _not_shared(self._job)
        self._peak_bytes = outcome.peak_bytes
        return outcome


class _RemoteJob:
    """A worker's job. Each of its threads unpickles its own copy of the function."""

    def __init__(self, job: bytes, records: bytes | None, budget: int | str | None) -> None:
        self._job, self._records, self._budget = job, records, budget
        self._local = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return _RemoteJob, (self._job, self._records, self._budget)

    def run(self, pickled_task: bytes, sent: bytes | None) -> bytes | None:
        """Returns None if the worker cannot see the input, so the records must be sent to it."""
        local, task = self._local, pickle.loads(pickled_task)
        if not hasattr(local, "mapper"):
            local.job, local.records = pickle.loads(self._job), None
            with suppress(OSError):  # a dataset opens its files here
                local.records = self._records and pickle.loads(self._records)
            local.mapper = Mapper(local.job)
            local.pages = MappedPages(local.records.sources if local.records else ())
            local.pages.release()
        if not local.job.folder.is_dir():
            raise _not_shared(local.job)
        records = received(sent) if sent else local.records
        if not records or records.changed_path(task.start, task.stop):
            return None
        worker = import_extra("distributed", "client=").get_worker()
        task = task._replace(concurrency=min(task.concurrency, worker.state.nthreads))
        task, budget = (
            task._replace(stop=min(task.stop, records.total)),
            worker_budget(self._budget),
        )
        outcome = local.mapper.run(task, records, budget, lambda _: local.pages.release())
        return pickle.dumps(with_error_serialized(outcome))


def replay_on(
    client: Any, records: Records, budget: int | str | None, job: Job, request: Request
) -> Replay | None:
    """Run a replay on a worker, which may have files and devices that this process lacks."""
    try:
        arguments = _pickled_by_value(job), sent_for(records, request), pickle.dumps(request)
        found: Replay = client.submit(_replay, *arguments, budget, pure=False).result()
    except Exception as error:
        if pending_trip():
            raise
        _log.debug("memguard: a copy of the function cannot be run: %r", error)
        return None
    return found


def _pickled_by_value(job: Job) -> bytes:
    """Pickled by reference, a function from the user's module would share the worker's state."""
    name = getattr(getattr(job.function, "func", job.function), "__module__", None)
    is_by_value = name in ("__main__", *cloudpickle.list_registry_pickle_by_value())
    if is_by_value or name not in sys.modules or is_library_module(name):
        return pickled(job)
    cloudpickle.register_pickle_by_value(sys.modules[name])
    try:
        return pickled(job)
    finally:
        cloudpickle.unregister_pickle_by_value(sys.modules[name])


def _replay(job: bytes, sent: bytes, request: bytes, budget: int | str | None) -> Replay:
    return replay_sent(pickle.loads(job), sent, pickle.loads(request), worker_budget(budget))


def _same(remote_job: _RemoteJob) -> _RemoteJob:
    return remote_job


def _not_shared(job: Job) -> InputError:
    return InputError(
        f"the workers cannot see {job.folder.parent}: put out on storage that all share"
    )
