"""Builds the parts that are not done yet, here or on a Dask cluster."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from memguard._errors import InputError
from memguard._guard.guard import Guard
from memguard._host.budget import Budget
from memguard._host.worker import worker_budget
from memguard._sizes import KIB, MIB
from memguard._store.encoder import Encoder
from memguard._store.rows import Tokenizing
from memguard._store.store import Store
from memguard._store.text import Segment

_BATCH_COST = 600  # bytes of room to leave for each byte in a batch
_SMALLEST_BATCH_CHARS, _LARGEST_BATCH_CHARS = 4 * KIB, 256 * KIB
_MOST_SENT_BYTES = 32 * MIB  # a part with a giant line is streamed here instead


@dataclass
class Job:
    encoder: Encoder
    store: Store
    block_size: int | None

    def build_part(
        self, name: str, segments: Iterable[Segment], budget: Budget | int | str | None
    ) -> None:
        with Guard(budget) as guard:
            batch_chars = (guard.budget - guard.baseline) // _BATCH_COST
            batch_chars = min(max(batch_chars, _SMALLEST_BATCH_CHARS), _LARGEST_BATCH_CHARS)
            tokenizing = Tokenizing(self.encoder, self.block_size, batch_chars)
            self.store.write(name, functools.partial(tokenizing.write, segments))


class Cluster:
    """Sends parts to the workers, a few at a time. Dask reruns those of a worker that is lost."""

    def __init__(self, client: Any, job: Job, budget: int | str | None) -> None:
        self._client, self._job, self._budget = client, job, budget
        self._running: collections.deque[tuple[str, Any]] = collections.deque()
        # A task's result can be made again, which scattered data cannot.
        self._shared_job = client.submit(_same, job, pure=False)

    def send(self, name: str, segments: Iterator[Segment]) -> None:
        head, head_bytes = [], 0
        for segment in segments:
            head.append(segment)
            head_bytes += segment.size_bytes
            if head_bytes > _MOST_SENT_BYTES:
                return self._job.build_part(name, itertools.chain(head, segments), self._budget)
        call = functools.partial(_build_on_worker, name=name, segments=head, budget=self._budget)
        self._running.append((name, self._client.submit(call, self._shared_job, pure=False)))
        self.wait(leaving=2 * max(1, sum(self._client.nthreads().values())))

    def wait(self, leaving: int = 0) -> None:
        while len(self._running) > leaving:
            name, future = self._running.popleft()
            future.result()
            if not self._job.store.counts(name):
                raise _not_shared(self._job)

    def cancel(self) -> None:
        self._client.cancel([self._shared_job, *(future for _, future in self._running)])


def _same(job: Job) -> Job:
    return job


def _not_shared(job: Job) -> InputError:
    return InputError(f"the workers cannot see {job.store.out}: put out on storage that all share")


def _build_on_worker(
    job: Job, name: str, segments: list[Segment], budget: int | str | None
) -> None:
    if not job.store.out.is_dir():
        raise _not_shared(job)
    job.build_part(name, segments, worker_budget(budget))


def build_parts(
    job: Job,
    parts: Iterable[Iterator[Segment]],
    build: Callable[[str, Iterator[Segment]], None],
    on_read: Callable[[int, bool], None],
) -> list[str]:
    """Returns the names of all the parts. `on_read` gets bytes, and whether they were skipped."""

    def noted(segments: Iterator[Segment], is_done: bool) -> Iterator[Segment]:
        for segment in segments:
            yield segment
            on_read(segment.size_bytes, is_done)

    names: list[str] = []
    for segments in parts:
        names.append(f"part-{len(names):05d}")
        if job.store.counts(names[-1]):
            collections.deque(noted(segments, True), maxlen=0)
        else:
            build(names[-1], noted(segments, False))
    return names
