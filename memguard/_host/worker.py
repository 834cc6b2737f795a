"""The budget of a task on a Dask worker."""

from __future__ import annotations

import os
from typing import Any

from memguard._host.budget import Budget, resolve_budget
from memguard._host.limits import detect_limit
from memguard._host.tree import tree_usage_bytes
from memguard._host.usage import process_usage
from memguard._sizes import MIB, format_bytes

_BELOW_KILL_SHARE, _BELOW_KILL_LEAST_BYTES = 0.03, 24 * MIB


def worker_budget(value: int | str | None) -> Budget:
    """`value`, but below where the worker's nanny would kill it. Call it from a task."""
    import dask.config
    import distributed

    worker: Any = distributed.get_worker()
    used_bytes, limit = tree_usage_bytes(), detect_limit()
    limit_bytes = worker.memory_manager.memory_limit
    if not limit_bytes:
        return resolve_budget(value, used_bytes=used_bytes, limit=limit)
    source = f"the worker's limit of {format_bytes(limit_bytes)}"
    limit = limit._replace(limit_bytes=limit_bytes, source=source)
    budget = resolve_budget(value, used_bytes=used_bytes, limit=limit)
    # The nanny goes by the worker's own RSS: with mapped files, without an executor's processes.
    own = process_usage(os.getpid())
    kill_bytes = limit_bytes * (dask.config.get("distributed.worker.memory.terminate") or 1)
    spare_bytes = max(limit_bytes * _BELOW_KILL_SHARE, _BELOW_KILL_LEAST_BYTES)
    safe_bytes = int(kill_bytes - spare_bytes) - own.rss_bytes + max(used_bytes, own.used_bytes)
    return min(budget, Budget(safe_bytes, f"just under {source}"), key=lambda each: each.bytes)
