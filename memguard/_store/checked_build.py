"""A build that refuses a function whose rows would depend on batches, workers or retries."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from memguard._errors import InputError
from memguard._process import randomness
from memguard._sizes import MIB
from memguard._store.build import Build
from memguard._store.checking import CHECKED_RECORDS, CheckResult, check, check_end
from memguard._store.cluster import replay_on
from memguard._store.failures import reason_of
from memguard._store.folder import Folder
from memguard._store.identity.function import HashedFunction
from memguard._store.names import quoted_names
from memguard._store.part import Part
from memguard._store.replay import Replay, Request
from memguard._store.replay_runner import ReplayRunner
from memguard._store.task import Outcome, Task

_CHECKED_PART_S = 5.0  # long enough to check several records of a slow function
_END_CHECKED_FROM = 1000  # records; an early check of a part's end fails a long build early
_MAX_PICKLED_BYTES = 256 * MIB  # a larger model is not loaded twice for a check
UNCHECKED = "check=False (--no-check)"
_ON_THE_RESULT = "Count, or remove duplicates, on the finished dataset"

_log = logging.getLogger("memguard")
# Whether each function that ran in this process is stateful, by its hash and its out folder.
_runs_in_process: dict[tuple[str, Path], bool] = {}


class CheckedBuild(Build):
    hashed: HashedFunction | None  # None if the user passed a fingerprint instead
    is_checked: bool

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._check_results: dict[Path, CheckResult] = {}
        self._lengths_to_check = list(CHECKED_RECORDS)
        self._rng_use, self._is_stateful, self._is_pure = "never", False, False
        self._end_count, self._end_checked_from = 0, min(_END_CHECKED_FROM, self.records.total)
        self.is_one_process = self.options.client is None and self.options.workers in (None, 1)

    def remember_run(self) -> None:
        if self.hashed and self.has_run_in_process:
            key = self.hashed.identity.digest, self.output.path
            _runs_in_process[key] = self._is_stateful or _runs_in_process.get(key, False)

    def may_resume(self, folder: Folder) -> bool:
        """A function's state is not saved, so a stateful function starts again."""
        if not self.is_checked or not _with_rows(folder):
            return True
        result = self.check_saved(folder)
        self._is_stateful = bool(result.state_dependent or folder.metadata.get("is_stateful"))
        self._refuse_if_unsound(result)
        if self._is_stateful and result.changed:
            raise InputError(
                f"the function remembers the records of the earlier run in {self.output.path}, so "
                "it can neither resume nor start again. Clear what it remembers and pass "
                f"overwrite=True, or pass {UNCHECKED} if it holds only saved records"
            )
        if self._is_stateful:
            _log.warning("memguard: starting again, since the function's state was not saved.")
            return False
        self._lengths_to_check, self._rng_use, self._end_count = (
            [],
            result.rng_use,
            result.end_count,
        )
        if (
            result.rng_use == "always" and self.is_in_process
        ):  # a fixed seed would repeat the earlier run's random numbers
            own = self.hashed.identity.generators if self.hashed else []
            randomness.reseed([*own, *randomness.global_generators()])
        return True

    def check_input(self) -> None:
        if self.hashed and _runs_in_process.get((self.hashed.identity.digest, self.output.path)):
            self.refuse_left_over_state()

    def adjusted(self, task: Task) -> Task:
        if self.is_checked and self._lengths_to_check:
            stop, seconds = task.start + self._lengths_to_check[0], _CHECKED_PART_S
            return task._replace(stop=stop, seconds=seconds, concurrency=1)
        # A random generator that is used only once initializes something, such as weights, which
        # must be the same in every worker. It is not reseeded.
        may_be_random = self._rng_use == "always" or bool(
            self.hashed and self.hashed.identity.generators
        )
        is_alone = self.is_in_process or self._is_stateful or self._rng_use == "once"
        return task._replace(is_reseeded=may_be_random and not is_alone)

    def review(self, outcome: Outcome) -> None:
        super().review(outcome)
        part, is_interrupted = outcome.part, not isinstance(outcome.error, Exception | None)
        if part and self.is_checked and not is_interrupted:
            self._check_part(part)
        why = (
            reason_of(outcome.error)
            if outcome.worker_failure and outcome.error
            else outcome.retry_reason
        )
        if self._is_stateful and why and not (outcome.failed or is_interrupted):
            raise InputError(
                f"a batch failed ({why}), and it cannot be repeated, since the function remembers "
                f"the records that it has seen. {_ON_THE_RESULT}, or pass max_items=1 (--max-items)"
            )

    def _check_part(self, part: Part) -> None:
        is_first = bool(self._lengths_to_check)
        self._lengths_to_check = [] if part.row_count else self._lengths_to_check[1:]
        if not part.row_count:
            return
        if is_first:
            result = check(part, self._replay_runner(self.folder), self.records.total)
            self._rng_use, self._end_count = result.rng_use, result.end_count
            # A copy made after the function ran inherits its state, so it returns other rows.
            self._is_stateful |= bool(self.is_in_process and result.changed)
        elif self._end_count and part.stop >= self._end_checked_from:
            self._end_checked_from = self.records.total
            result = check_end(part, self._replay_runner(self.folder), self._end_count)
            if result.changed and not result.batch_dependent:
                self._allow_only_state(result.changed)
        else:
            return
        self._is_stateful |= bool(result.state_dependent)
        if self._is_stateful:
            self.refuse_left_over_state()
        self._refuse_if_unsound(result)
        if self._is_stateful or self._is_pure:
            self.folder.update_metadata(
                {"is_stateful": self._is_stateful, "is_pure": self._is_pure}
            )

    def _allow_only_state(self, columns: Iterable[str]) -> None:
        """Handle records whose rows changed when replayed alone, which only state may explain."""
        if not self.is_in_process or self._is_unchanged_by_calls(self.folder):
            raise InputError(
                "the function's rows depend on the records before them, in "
                f"{quoted_names(sorted(columns))}, as if it carried a heading forward. Keep that "
                "state in a variable outside the function and run without workers, or treat each "
                f"record alone. To accept such rows, pass {UNCHECKED}"
            )
        self._is_stateful = True

    def refuse_left_over_state(self) -> None:
        """Only for the same `out`: state from another build may be meant, as in deduplication."""
        hashed = self.hashed
        has_run = hashed and (hashed.identity.digest, self.output.path) in _runs_in_process
        if hashed and has_run and self.is_checked and (name := hashed.left_over()):
            raise InputError(
                f"{name} still holds what the function put there in its last run, and its rows "
                f"depend on that. Reset {name}, and run it again"
            )

    def _refuse_if_unsound(self, result: CheckResult) -> None:
        if result.batch_dependent:
            raise InputError(
                "the function's rows depend on what else is in the batch, in "
                f"{quoted_names(sorted(result.batch_dependent))}. memguard chooses the batches, so "
                "the rows would depend on the budget. Treat each record alone: pad to a fixed "
                "length, join records with pack=, and count, sort or remove duplicates on the "
                f"finished dataset. To accept such rows, pass {UNCHECKED}"
            )
        if self._is_stateful and not self.is_one_process:
            raise InputError(
                "the function's rows depend on the records that it has seen before, and each "
                f"worker would see only some. {_ON_THE_RESULT}, or run without workers. To accept "
                f"such rows, pass {UNCHECKED}"
            )

    def check_saved(self, folder: Folder) -> CheckResult:
        """Replay the first saved records, and the last ones if the first show no problem."""
        if folder.path not in self._check_results and (parts := _with_rows(folder)):
            run_replay = self._replay_runner(folder)
            self._check_results[folder.path] = first = check(
                parts[0], run_replay, self.records.total
            )
            # A finished dataset of format 2 was never checked, and must open all the same.
            if first.end_count and parts[1:] and (folder.version >= 3 or not folder.is_published):
                last = check_end(parts[-1], run_replay, first.end_count)
                if last.batch_dependent or last.state_dependent or last.changed:
                    self._check_results[folder.path] = last
        return self._check_results.get(folder.path, CheckResult())

    def _replay_runner(self, folder: Folder) -> Callable[[Request], Replay | None]:
        job, options, hashed = self.job_in(folder), self.options, self.hashed
        if options.client is not None:
            return functools.partial(replay_on, options.client, self.records, options.budget, job)
        is_small = bool(hashed and hashed.identity.size_bytes < _MAX_PICKLED_BYTES)
        may_run_in_process = functools.cache(functools.partial(self._is_unchanged_by_calls, folder))
        runner = ReplayRunner(
            self.records,
            self.budget,
            may_run_in_process=may_run_in_process,
            may_be_pickled=is_small,
        )
        return functools.partial(runner.run, job)

    def _is_unchanged_by_calls(self, folder: Folder) -> bool:
        if (
            not (hashed := self.hashed)
            or hashed.identity.opaque
            or hashed.identity.has_hidden_state
        ):
            return False
        if not self.has_run_in_process:
            return bool(folder.metadata.get("is_pure"))
        self._is_pure = not hashed.has_changed()
        return self._is_pure


def _with_rows(folder: Folder) -> list[Part]:
    return sorted((part for part in folder.parts() if part.row_count), key=lambda part: part.start)
