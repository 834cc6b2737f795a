"""Lets a multiprocessing.Pool end in peace when its workers are killed."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any


def abandon_pools(pids: set[int]) -> list[tuple[Any, Any]]:
    """A Pool replaces killed workers, and its clean-up waits forever for locks that they held."""
    queues = []
    for package in ("multiprocessing", "multiprocess"):
        registry = getattr(sys.modules.get(f"{package}.util"), "_finalizer_registry", {})
        for finalizer in list(registry.values()):
            if getattr(finalizer._callback, "__name__", "") != "_terminate_pool":
                continue
            with suppress(AttributeError, TypeError, ValueError):
                _, inqueue, outqueue, workers, notifier, *threads, _ = finalizer._args
                if not pids.isdisjoint(getattr(worker, "pid", None) for worker in workers):
                    pool = finalizer._weakref()  # a later call then fails, where it would hang
                    finalizer.cancel()
                    for each in filter(None, [pool, *threads]):
                        each._state = "TERMINATE"
                    notifier.put(None)
                    queues.append((inqueue, outqueue))
    return queues


def unblock(inqueue: Any, outqueue: Any) -> None:
    """Let the pool's threads see the end of their pipes, so that they finish."""
    inqueue._reader.close()
    outqueue._writer.close()
    with suppress(AttributeError, ValueError):  # no lock on Windows; or it was free
        outqueue._wlock.release()
