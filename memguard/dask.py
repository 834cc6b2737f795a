"""Dask: a task that outgrows its worker fails with `BudgetExceeded`, and the worker survives.

Use it with `client.register_plugin(memguard.dask.GuardPlugin())`.
"""

from __future__ import annotations

import contextlib as _contextlib
import functools as _functools
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from memguard import _errors, _sizes
from memguard._resize.dask_tasks import TaskRunner as _TaskRunner

if _TYPE_CHECKING:
    import distributed as _distributed
else:
    _distributed = _errors.import_extra("distributed", "memguard.dask")

__all__ = ["GuardPlugin"]

# Both take the task's callable first, and catch whatever it raises.
_RUNNER_NAMES = ("_run_task_simple", "apply_function_simple")


class GuardPlugin(_distributed.WorkerPlugin):  # type: ignore[misc]
    """Guards each task on each worker, just below the level at which the nanny kills the worker.

    A guard measures the whole worker, so all its running tasks are stopped together. Each is then
    retried alone, after the worker has spilled its data. Only a task that fails again is an error.

    `budget` lowers the limit. A percentage such as "80%" is of the worker's memory limit.
    """

    name = "memguard"
    idempotent = False

    def __init__(self, *, budget: int | str | None = None) -> None:
        if budget is not None:
            _sizes.parse_budget(budget)
        self.budget = budget

    def setup(self, worker: _Any) -> None:
        module = _distributed.worker
        name = next((name for name in _RUNNER_NAMES if hasattr(module, name)), None)
        if name is None:
            raise RuntimeError(
                f"GuardPlugin does not support distributed {_distributed.__version__}: "
                "upgrade memguard, or install an earlier version of distributed"
            )
        worker._memguard = _TaskRunner(worker, self.budget)
        if not hasattr(getattr(module, name), "unguarded"):
            setattr(module, name, _guarding(getattr(module, name)))

    def teardown(self, worker: _Any) -> None:
        worker._memguard = None
        if not any(getattr(each, "_memguard", None) for each in type(worker)._instances):
            for name in _RUNNER_NAMES:
                if run := getattr(getattr(_distributed.worker, name, None), "unguarded", None):
                    setattr(_distributed.worker, name, run)


def _guarding(run: _Any) -> _Any:
    """The wrapper keeps `run`'s name. A process executor pickles it by that name, and so runs the
    unguarded original."""

    @_functools.wraps(run)
    def guarded(task: _Any, *arguments: _Any) -> _Any:
        runner = None
        with _contextlib.suppress(ValueError):  # not on one of the worker's threads
            runner = getattr(_distributed.get_worker(), "_memguard", None)
        return run(_functools.partial(runner.run, task) if runner else task, *arguments)

    vars(guarded)["unguarded"] = run
    return guarded
