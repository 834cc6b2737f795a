"""The builds that `map_to_disk` asks for. Their function is the user's, so it must be checked."""

from __future__ import annotations

import functools
import logging
import os
import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from memguard._corpus.options import InputOptions
from memguard._corpus.records import Records, open_records
from memguard._corpus.source import OnProgress
from memguard._errors import InputError, MemguardWarning
from memguard._sizes import MIB
from memguard._store import randomness
from memguard._store.blame import reason_of
from memguard._store.build import Build
from memguard._store.checking import CHECKED_RECORDS, Verdict, check
from memguard._store.cluster import replay_on
from memguard._store.features import Columns, declared_columns, input_columns
from memguard._store.folder import Folder
from memguard._store.identity.digest import ENVIRONMENT, ORDER, Identity
from memguard._store.identity.files import Watch, changed_file
from memguard._store.identity.function import Function
from memguard._store.identity.inputs import input_identity
from memguard._store.options import Options
from memguard._store.part import Part
from memguard._store.replay import Replay, Request
from memguard._store.replicas import Replicas
from memguard._store.splits import Splits
from memguard._store.task import Job, Outcome, Task

_CHECKED_PART_S = 5.0  # so that a slow function shows more than one record
_MOST_PICKLED_BYTES = 256 * MIB  # a larger model is not loaded twice for a check
_UNCHECKED = "check=False (--no-check)"
_ON_THE_RESULT = "Count, or remove duplicates, on the finished dataset"

_log = logging.getLogger("memguard")
_stateful_outs: set[tuple[str, Path]] = set()  # the functions that were found so in this process


class Mapped(NamedTuple):
    """The function, and the options that are about it."""

    function: Callable[[list[Any]], Any]
    pack: int | None
    features: Any
    is_checked: bool
    fingerprint: str | None


def build_mapped(
    mapped: Mapped, data: Any, out: Path, options: Options, input_options: InputOptions
) -> Any:
    declared = None if mapped.features is None else declared_columns(mapped.features)
    splits, builds = Splits(data, out, overwrite=options.overwrite), []
    known = Function(mapped.function) if mapped.fingerprint is None else None
    for split, split_out in splits.inputs_and_outs:
        is_shared = options.client is not None
        records = open_records(split, input_options, os.fspath(split_out), is_shared=is_shared)
        builds.append(MapBuild(mapped, known, declared, records, split_out, options, input_options))
    for build in builds:  # each split starts a new worker
        build.is_one_process &= options.workers is None or len(builds) == 1
    try:
        return splits.run(builds)
    finally:
        if known and any(build.has_run_here for build in builds):
            known.has_changed()
        if types := sorted(set().union(*(build.uncompared for build in builds))):
            warnings.warn(
                f"the earlier work in {out} is taken to be of the same function and input, though "
                f"neither its rows nor what is in {', '.join(types)} can be compared. If that has "
                "changed, pass overwrite=True",
                MemguardWarning,
                stacklevel=4,  # at the call of `map_to_disk`
            )


class MapBuild(Build):
    def __init__(
        self,
        mapped: Mapped,
        known: Function | None,
        declared: Columns | None,
        records: Records,
        out: Path,
        options: Options,
        input_options: InputOptions,
    ) -> None:
        """`known` is None where a fingerprint stands for the function."""
        self._mapped_by, self._known, self._declared = mapped, known, declared
        self._started_ns, self._files = time.time_ns(), Watch()
        self._identities: list[Identity] = [known.identity] if known else []
        self._verdicts: dict[Path, Verdict] = {}
        self._unchecked_lengths = list(CHECKED_RECORDS) if mapped.is_checked else []
        self._draws, self._is_stateful, self._is_pure = "never", False, False
        self.uncompared: set[str] = set()
        self.is_one_process = options.client is None and options.workers in (None, 1)

        def describe(on_progress: OnProgress) -> dict[str, Any]:
            self._identities.append(given := input_identity(records, on_progress))
            settings = {
                "function": known.identity.digest if known else f"named {mapped.fingerprint}",
                "input": given.digest,
                "pack": mapped.pack,
                **input_options.settings(),
            }
            return settings | ({"features": declared.digest()} if declared else {})

        super().__init__(mapped.function, records, out, options, mapped.pack, describe)
        self._extras = {k: v for each in self._identities for k, v in each.extras.items()}

    def job_in(self, folder: Folder) -> Job:
        """A build that began before format 3 goes on as it began, without the input's features."""
        inherited = input_columns(self.records.sources) if folder.version >= 3 else Columns()
        return replace(
            super().job_in(folder),
            columns=self._declared or inherited,
            has_generators=bool(self._known and self._known.identity.generators),
            started_ns=self._started_ns if self._known else None,
        )

    def notes(self) -> dict[str, Any]:
        variables = self._known.identity.variables if self._known else {}
        return {"details": variables, "extras": self.folder.note.get("extras", {}) | self._extras}

    def difference(self, folder: Folder) -> str:
        if difference := super().difference(folder):
            ours = self._known.identity.variables if self._known else {}
            theirs = folder.note.get("details", {})
            names = [name for name, each in ours.items() if theirs.get(name, each) != each]
            through = f"function (through {', '.join(names[:5])})"
            return difference.replace("function", through) if names else difference
        extras = folder.note.get("extras", self._extras)
        names = [name for name, each in self._extras.items() if extras.get(name) != each]
        is_checked = self._mapped_by.is_checked
        for name in (each for each in names if not each.startswith(ORDER)):
            if not name.startswith(ENVIRONMENT):
                return f"its function (through {name})"
            if is_checked:
                return f"its function (through {name}; if that decides no row, pass {_UNCHECKED})"
        if not self._known:
            return ""
        if path := changed_file(folder.opened):
            return f"the file {path}, which its function opened"
        is_replayed = is_checked and not folder.note.get("is_stateful")
        verdict = self._verdict(folder) if is_replayed else Verdict()
        if verdict.changed and not verdict.by_batch and not verdict.by_state:
            return (
                f"what its function gives for the same records, in {_spelled(verdict.changed)} (if "
                f"that is meant, pass {_UNCHECKED})"
            )
        for name in (each for each in names if each.startswith(ORDER)):
            if (
                not verdict.is_conclusive
                or not self._check(folder, is_reordered=True).is_conclusive
            ):
                return f"its function (through {name})"
            break
        if not verdict.is_conclusive:
            self.uncompared = set().union(*(each.opaque for each in self._identities))
        return ""

    def may_resume(self, folder: Folder) -> bool:
        """The state of a function is not saved, so one whose rows depend on it starts again."""
        if not self._mapped_by.is_checked or not _first_with_rows(folder):
            return True
        verdict = self._verdict(folder)
        self._is_stateful = bool(verdict.by_state or folder.note.get("is_stateful"))
        self._refuse_if_unsound(verdict)
        if self._is_stateful and verdict.changed:
            raise InputError(
                f"the function remembers the records of the earlier run in {self.output.path}, so "
                "it can neither resume nor start again. Clear what it remembers, or pass "
                f"{_UNCHECKED} if that is just the saved records"
            )
        if self._is_stateful:
            _log.warning("memguard: starting again, since the function's state was not saved.")
            return False
        self._unchecked_lengths, self._draws = [], verdict.draws
        if verdict.draws == "always" and self.is_here:  # or a seed would give the same draws again
            own = self._known.identity.generators if self._known else []
            randomness.reseed([*own, *randomness.global_generators()])
        return True

    def check_input(self) -> None:
        known = self._known
        is_found = known and (known.identity.digest, self.output.path) in _stateful_outs
        if known and is_found and self._mapped_by.is_checked and (names := known.left_over()):
            raise InputError(
                f"`{names[0]}` still holds what the function put there in its last run, and its "
                f"rows depend on that. Make `{names[0]}` anew, and run it again"
            )

    def adjusted(self, task: Task) -> Task:
        if self._unchecked_lengths:
            stop, seconds = task.start + self._unchecked_lengths[0], _CHECKED_PART_S
            return task._replace(stop=stop, seconds=seconds, concurrency=1)
        # A generator that is drawn from only once sets something up, alike in every worker.
        has_generators = bool(self._known and self._known.identity.generators)
        is_alone = self.is_here or self._is_stateful or self._draws == "once"
        return task._replace(is_reseeded=has_generators and not is_alone)

    def review(self, outcome: Outcome) -> None:
        super().review(outcome)
        part, is_interrupted = outcome.part, not isinstance(outcome.error, Exception | None)
        if part and (path := self._files.changed_in(part.opened)):
            raise InputError(
                f"{path}, which the function opens, changed during the build. Run it again to "
                "start anew, or put the file back to resume"
            )
        if part and self._unchecked_lengths and not is_interrupted:
            self._check_first(part)
        why = (
            reason_of(outcome.error) if outcome.trouble and outcome.error else outcome.why_repeated
        )
        if self._is_stateful and why and not (outcome.culprit or is_interrupted):
            raise InputError(
                f"a batch failed ({why}), and it cannot be repeated, since the function remembers "
                f"the records that it has seen. {_ON_THE_RESULT}, or pass max_items=1 (--max-items)"
            )

    def _check_first(self, part: Part) -> None:
        del self._unchecked_lengths[0]
        if not part.row_count:
            return
        self._unchecked_lengths = []
        verdict = self._check(self.folder, part)
        # A copy that is made after the function ran has its state, and so gives other rows.
        self._is_stateful |= bool(verdict.by_state or (self.is_here and verdict.changed))
        self._draws = verdict.draws
        if self._is_stateful and self._known:
            _stateful_outs.add((self._known.identity.digest, self.output.path))
        self._refuse_if_unsound(verdict)
        if self._is_stateful or self._is_pure:
            self.folder.add_to_note({"is_stateful": self._is_stateful, "is_pure": self._is_pure})

    def _refuse_if_unsound(self, verdict: Verdict) -> None:
        if verdict.by_batch:
            raise InputError(
                f"the function's rows depend on what else is in the batch, in "
                f"{_spelled(verdict.by_batch)}. memguard chooses the batches, so they would depend "
                "on the budget. Treat each record alone: pad to a fixed length, join records with "
                "pack=, and count, sort or remove duplicates on the finished dataset. To accept "
                f"such rows, pass {_UNCHECKED}"
            )
        if self._is_stateful and not self.is_one_process:
            raise InputError(
                "the function's rows depend on the records that it has seen before, and each "
                f"worker would see only some. {_ON_THE_RESULT}, or run without workers. To accept "
                f"such rows, pass {_UNCHECKED}"
            )

    def _verdict(self, folder: Folder) -> Verdict:
        if folder.path not in self._verdicts:
            self._verdicts[folder.path] = self._check(folder)
        return self._verdicts[folder.path]

    def _check(
        self, folder: Folder, part: Part | None = None, is_reordered: bool = False
    ) -> Verdict:
        if not (part := part or _first_with_rows(folder)):
            return Verdict()
        job, options, known = self.job_in(folder), self.options, self._known
        play: Callable[[Job, Request], Replay | None]
        if options.client is not None:
            play = functools.partial(replay_on, options.client, self.records, options.budget)
        else:
            is_small = bool(known and known.identity.size_bytes < _MOST_PICKLED_BYTES)
            may_run_here = functools.cache(functools.partial(self._is_unchanged_by_calls, folder))
            play = Replicas(
                self.records, self.budget, may_run_here=may_run_here, may_be_pickled=is_small
            ).play
        return check(
            part,
            lambda each: play(job, each._replace(is_reordered=is_reordered)),
            self.records.total,
        )

    def _is_unchanged_by_calls(self, folder: Folder) -> bool:
        if not (known := self._known) or known.identity.opaque or known.identity.has_hidden_state:
            return False
        if not self.has_run_here:
            return bool(folder.note.get("is_pure"))
        self._is_pure = not known.has_changed()
        return self._is_pure


def _first_with_rows(folder: Folder) -> Part | None:
    return min((p for p in folder.parts() if p.row_count), key=lambda p: p.start, default=None)


def _spelled(columns: Iterable[str]) -> str:
    return ", ".join(map(repr, sorted(columns)[:5]))
