"""The bookkeeping that every retry loop shares: what to retry, what to say, when to give up."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from memguard._errors import BudgetExceeded, is_arrow_overflow, is_out_of_memory
from memguard._guard.headroom import pending_trip
from memguard._host.release import release_memory
from memguard._profile import frames
from memguard._resize.evidence import main_variable, progress_in
from memguard._resize.plan import AttemptRecord, Plan, Progress, SizeSpec
from memguard._sizes import format_bytes

_log = logging.getLogger("memguard")

_TO_DISK = "write them to disk as they are made, as memguard.map_to_disk does."
_NOT_REPEATABLE = (
    "the failed attempt {change}, which was created outside the retried code, so a retry could "
    "give a wrong result. Create it inside that code, or pass check=False (--no-check in a cell) "
    "if a retry is safe."
)
_DATA_CHANGING_WORDS = ("block", "max_len", "seq_len", "sequence_len", "context_len")


def is_retryable(error: BaseException | None) -> bool:
    """A memory error or Arrow's offset overflow, as it is or as the stated cause of another."""
    if pending_trip():
        return False  # it belongs to a guard around the loop
    for _ in range(10):
        if not isinstance(error, Exception):
            break
        if is_out_of_memory(error) or is_arrow_overflow(error):
            return True
        error = error.__cause__
    return False


def free_after_failure(error: BaseException) -> None:
    frames.clear_frames(error)
    release_memory()
    with suppress(AttributeError):
        cuda: Any = sys.modules.get("torch.cuda")
        if cuda.is_initialized():
            cuda.empty_cache()


def format_sizes(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


class Retries:
    def __init__(self, spec: SizeSpec) -> None:
        self._plan = Plan(spec)
        self.records: list[AttemptRecord] = []

    @property
    def sizes(self) -> dict[str, int]:
        return dict(self._plan.sizes)

    def failed(
        self,
        error: BaseException,
        peak: int,
        seconds: float,
        baseline: int = 0,
        *,
        progress: Progress | None = None,
        rewind: Callable[[], str | None] = lambda: None,
    ) -> None:
        """Log the next sizes, or raise BudgetExceeded if there are none.

        `rewind` prepares a retry, or returns what the attempt changed that rules one out.
        """
        stop = error if isinstance(error, BudgetExceeded) else BudgetExceeded()
        first_line = str(error).partition("\n")[0][:200]
        why = first_line if stop is error else f"{type(error).__name__}: {first_line}"
        figures = (baseline, stop.budget, stop.used, stop.requested, stop.location)
        record = AttemptRecord(self.sizes, peak, seconds, why, *figures)
        self.records.append(record)
        if not self._plan.after(record, progress or progress_in(stop.report)):
            raise self.giving_up(error, self._why_no_retry(stop)) from error
        if change := rewind():
            raise self.giving_up(error, _NOT_REPEATABLE.format(change=change)) from error
        _log.warning(
            "memguard: %s did not fit: %s. Trying %s.",
            *(format_sizes(record.sizes), why, format_sizes(self.sizes)),
        )

    def finished(self, peak: int, seconds: float) -> None:
        self.records.append(AttemptRecord(self.sizes, peak, seconds))
        first = self._plan.first
        if len(self.records) > 1:
            _log.warning("memguard: finished with %s.", format_sizes(self.sizes))
        for name, size in self.sizes.items():
            if size < first[name] and any(word in name for word in _DATA_CHANGING_WORDS):
                _log.warning(
                    "memguard: %s was lowered from %d to %d, so the data changed: it is not the "
                    "dataset that you first asked for.",
                    *(name, first[name], size),
                )

    def giving_up(self, error: BaseException, why: str) -> BudgetExceeded:
        stop = error if isinstance(error, BudgetExceeded) else BudgetExceeded()
        tried = "".join(f"\n  {format_sizes(each.sizes)}: {each.error}" for each in self.records)
        where = f"\nThe last stop was at {stop.location}." if stop.location else ""
        count = len(self.records)
        gave_up = BudgetExceeded(
            f"gave up after {count} attempt{'s' * (count > 1)}: {why}{tried}{where}"
        )
        vars(gave_up).update(vars(stop), attempts=tuple(self.records))
        return gave_up

    def _why_no_retry(self, stop: BudgetExceeded) -> str:
        first, last, names = self.records[0], self.records[-1], " or ".join(self._plan.first)
        if len(self.records) == 1:
            return f"{names} cannot go any lower."
        if last.requested and last.requested == first.requested and last.requested > last.used / 10:
            size = format_bytes(last.requested)
            return (
                f"{names} is not the cause: the same allocation of {size} failed at every size. "
                "Raise the budget, or avoid that step."
            )
        if last.requested and first.requested > 2 * last.requested > last.budget - last.baseline:
            return f"even the smallest {names} tried needs more than the budget. Raise the budget."
        why = f"{names} is not the cause, since lowering it did not help."
        if variable := main_variable(stop.report):
            return f"{why} The memory is in `{variable.name}`. If results pile up there, {_TO_DISK}"
        return f"{why} Look for a fixed cost, or for results that pile up: {_TO_DISK}"
