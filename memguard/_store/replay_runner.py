"""Runs a replay in a copy of the function, so that the state of the real one is untouched.

A fork is an exact copy. If the function cannot run in a fork, it runs in this process if it is
known not to change its own state, and otherwise in a new process. A replay that fails proves
nothing.
"""

from __future__ import annotations

import logging
import signal
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

from memguard._corpus.records import Records
from memguard._guard.headroom import pending_trip
from memguard._host.budget import Budget, resolve_budget
from memguard._host.tree import tree_usage_bytes
from memguard._host.usage import own_usage_bytes
from memguard._isolate.function import isolated
from memguard._store.forking import block_outputs
from memguard._store.replay import Replay, Request, replay
from memguard._store.serialization import Sender, received
from memguard._store.task import Job
from memguard._store.worker import Forked

_HUNG_AFTER_S, _LONGEST_FORK_S = 0.5, 120.0

_log = logging.getLogger("memguard")


class ReplayRunner:
    def __init__(
        self,
        records: Records,
        budget: Budget | None,
        *,
        may_run_in_process: Callable[[], bool],
        may_be_pickled: bool,
    ) -> None:
        self._records, self._budget = records, budget
        self._may_run_in_process, self._may_be_pickled = may_run_in_process, may_be_pickled
        self._strategies = [self._in_fork, self._in_process, self._in_fresh_process]

    def run(self, job: Job, request: Request) -> Replay | None:
        while self._strategies:
            try:
                if found := self._strategies[0](job, request):
                    return found
            except Exception as error:
                if pending_trip():
                    raise
                _log.debug("memguard: a copy of the function cannot be run: %r", error)
            del self._strategies[0]
        return None

    def _in_fork(self, job: Job, request: Request) -> Replay | None:
        if sys.platform != "linux":
            return None
        headroom_bytes, deadline = self._headroom_bytes(), time.monotonic() + _LONGEST_FORK_S

        def serve(connection: Connection) -> None:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            block_outputs(connection.fileno())
            budget = Budget(own_usage_bytes() + headroom_bytes, "what the build has left")
            connection.send(replay(job, self._records, request, budget))

        fork = Forked(serve)
        try:
            while not fork.connection.poll(_HUNG_AFTER_S / 4):
                if fork.is_hung(_HUNG_AFTER_S) or time.monotonic() > deadline:
                    return None
            found: Replay = fork.connection.recv()
            return found
        finally:
            fork.end()

    def _in_process(self, job: Job, request: Request) -> Replay | None:
        return (
            replay(job, self._records, request, self._budget)
            if self._may_run_in_process()
            else None
        )

    def _in_fresh_process(self, job: Job, request: Request) -> Replay | None:
        if not self._may_be_pickled:
            return None
        sent = sent_for(self._records, request)
        return isolated(replay_sent, (job, sent, request, None), budget=self._headroom_bytes())

    def _headroom_bytes(self) -> int:
        used_bytes = tree_usage_bytes()
        return (self._budget or resolve_budget(None, used_bytes=used_bytes)).bytes - used_bytes


def sent_for(records: Records, request: Request) -> bytes:
    return Sender(records).records_for(request.indexes[0], request.indexes[-1] + 1)


def replay_sent(job: Job, sent: bytes, request: Request, budget: Budget | None) -> Replay:
    records = received(sent)
    indexes = [index for index in request.indexes if index < records.total]
    if request.is_at_end and indexes != request.indexes:
        raise OverflowError("the records are too large to be sent")
    return replay(job, records, request._replace(indexes=indexes), budget)
