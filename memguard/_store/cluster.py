"""Runs tasks on a Dask cluster. Dask itself reruns those of a worker that is lost."""

from __future__ import annotations

import logging
import pickle
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from memguard._corpus.records import Records
from memguard._errors import ChildFailed, InputError, import_extra
from memguard._host.worker import worker_budget
from memguard._store.mapper import Mapper
from memguard._store.shipping import Sender, packed, with_error_packed, with_error_unpacked
from memguard._store.task import Job, Outcome, Task

_LOOK_EVERY_S = 1.0

_log = logging.getLogger("memguard")


class Cluster:
    def __init__(self, job: Job, feed: Records, budget: int | str | None, client: Any) -> None:
        self._distributed = import_extra("distributed", "client=")
        self._job, self._client, self._sender = job, client, Sender(feed)
        self._is_sending = not feed.is_in_files
        try:
            kit = _Kit(packed(job), None if self._is_sending else packed(feed), budget)
        except (TypeError, pickle.PicklingError) as error:
            raise TypeError(
                f"the function cannot be copied to a worker ({error}). Open files, locks and "
                "connections must be made inside it"
            ) from error
        # Not `scatter`: Dask can make a task's result again when a worker is lost.
        self._kit = client.submit(_same, kit, pure=False)
        self._running: dict[Any, Task] = {}
        self._need_bytes = 0

    def capacity(self) -> int:
        return max(1, int(sum(self._client.nthreads().values())))

    def submit(self, task: Task) -> None:
        records = self._sender.records_for(task) if self._is_sending else None
        future = self._client.submit(_Kit.run, self._kit, pickle.dumps(task), records, pure=False)
        self._running[future] = task

    def wait(self, on_progress: Callable[[int], None]) -> list[tuple[Task, Outcome]]:
        ended: list[tuple[Task, Outcome]] = []
        while not ended:
            on_progress(0)
            with suppress(self._distributed.TimeoutError):
                self._distributed.wait(list(self._running), _LOOK_EVERY_S, "FIRST_COMPLETED")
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
        """Of the worker that answered last."""
        return self._need_bytes

    def close(self) -> None:
        self._client.cancel([self._kit, *self._running])

    def _outcome(self, future: Any) -> Outcome | None:
        try:
            answer = future.result()
        except self._distributed.KilledWorker:
            return Outcome(error=ChildFailed("Dask lost several workers to it"), trouble="died")
        if answer is None:
            return None
        outcome = with_error_unpacked(*pickle.loads(answer))
        if outcome.part and not (self._job.folder / outcome.part.name).exists():
            raise _not_shared(self._job)
        self._need_bytes = outcome.need_bytes
        return outcome


class _Kit:
    """All that a worker needs. Each of its threads unpacks its own copy of the function."""

    def __init__(self, job: bytes, feed: bytes | None, budget: int | str | None) -> None:
        self._job, self._feed, self._budget = job, feed, budget
        self._local = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Kit, (self._job, self._feed, self._budget)

    def run(self, packed_task: bytes, records: bytes | None) -> bytes | None:
        """None if the worker needs the records, since it does not see the same input."""
        local, task = self._local, pickle.loads(packed_task)
        if not hasattr(local, "mapper"):
            local.job, local.feed = pickle.loads(self._job), None
            with suppress(OSError):  # a dataset opens its files here
                local.feed = self._feed and pickle.loads(self._feed)
            local.mapper = Mapper(local.job)
        if not local.job.folder.is_dir():
            raise _not_shared(local.job)
        task, feed = pickle.loads(records).as_input(task) if records else (task, local.feed)
        if not feed or feed.changed_path(task.start, task.stop):
            return None
        worker = import_extra("distributed", "client=").get_worker()
        task = task._replace(crowd=min(task.crowd, worker.state.nthreads))
        outcome = local.mapper.run(task, feed, worker_budget(self._budget), lambda _: None)
        return pickle.dumps(with_error_packed(outcome))


def _same(kit: _Kit) -> _Kit:
    return kit


def _not_shared(job: Job) -> InputError:
    return InputError(
        f"the workers cannot see {job.folder.parent}: put out on storage that all share"
    )
