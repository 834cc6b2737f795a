"""The build behind `map_to_disk`, which is identified by its function and its input."""

from __future__ import annotations

import functools
import os
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from memguard._corpus.options import InputOptions
from memguard._corpus.records import Records, open_records
from memguard._corpus.source import OnProgress
from memguard._errors import MemguardWarning
from memguard._store.checked_build import UNCHECKED, CheckedBuild
from memguard._store.checking import CheckResult
from memguard._store.features import Columns, declared_columns, input_columns
from memguard._store.folder import Folder
from memguard._store.identity.digest import ENVIRONMENT, Identity
from memguard._store.identity.files import changed_file
from memguard._store.identity.function import HashedFunction
from memguard._store.identity.inputs import input_identity
from memguard._store.names import quoted_names
from memguard._store.options import Options
from memguard._store.splits import Splits
from memguard._store.task import Job


class Mapped(NamedTuple):
    """The mapped function and its options."""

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
    hashed = HashedFunction(mapped.function) if mapped.fingerprint is None else None
    input_options = replace(input_options, names_in_use=hashed.identity.texts if hashed else ())
    for split, split_out in splits.inputs_and_outs:
        is_shared = options.client is not None
        records = open_records(split, input_options, os.fspath(split_out), is_shared=is_shared)
        builds.append(
            MapBuild(mapped, hashed, declared, records, split_out, options, input_options)
        )
    for build in builds:  # each split starts a new worker
        build.is_one_process &= options.workers is None or len(builds) == 1
    try:
        return splits.run(builds)
    finally:
        if hashed and any(build.has_run_in_process for build in builds):
            hashed.has_changed()
            for build in builds:
                build.remember_run()
        if types := sorted(set().union(*(build.uncompared for build in builds))):
            warnings.warn(
                f"the earlier work in {out} is assumed to come from the same function and input, "
                f"but neither its rows nor the content of {', '.join(types)} can be compared. If "
                "that has changed, pass overwrite=True",
                MemguardWarning,
                stacklevel=4,  # at the call of `map_to_disk`
            )


class MapBuild(CheckedBuild):
    def __init__(
        self,
        mapped: Mapped,
        hashed: HashedFunction | None,
        declared: Columns | None,
        records: Records,
        out: Path,
        options: Options,
        input_options: InputOptions,
    ) -> None:
        """`hashed` is None if the user passed a fingerprint instead."""
        self._declared = declared
        self._started_ns = time.time_ns()
        self._identities: list[Identity] = [hashed.identity] if hashed else []
        self.uncompared: set[str] = set()

        def describe(on_progress: OnProgress) -> dict[str, Any]:
            self._identities.append(given := input_identity(records, on_progress))
            settings = {
                "function": hashed.identity.digest if hashed else f"named {mapped.fingerprint}",
                "input": given.digest,
                "pack": mapped.pack,
                **input_options.settings(),
            }
            return settings | ({"features": declared.digest()} if declared else {})

        super().__init__(mapped.function, records, out, options, mapped.pack, describe)
        self.hashed, self.is_checked = hashed, mapped.is_checked
        self._extras = {k: v for each in self._identities for k, v in each.extras.items()}

    @functools.cached_property
    def _input_columns(self) -> Columns:
        return input_columns(self.records.sources)

    def job_in(self, folder: Folder) -> Job:
        """A build that began before format 3 continues without the input's features."""
        inherited = self._input_columns if folder.version >= 3 else Columns()
        return replace(
            super().job_in(folder),
            columns=self._declared or inherited,
            has_generators=bool(self.hashed and self.hashed.identity.generators),
            started_ns=self._started_ns if self.hashed else None,
            named_files=self.hashed.identity.named_files if self.hashed else (),
        )

    def extra_metadata(self) -> dict[str, Any]:
        variables = self.hashed.identity.variables if self.hashed else {}
        return {
            "details": variables,
            "extras": self.folder.metadata.get("extras", {}) | self._extras,
        }

    def difference(self, folder: Folder) -> str:
        if difference := super().difference(folder):
            ours = self.hashed.identity.variables if self.hashed else {}
            theirs = folder.metadata.get("details", {})
            names = [name for name, each in ours.items() if theirs.get(name, each) != each]
            through = f"function (through {', '.join(names[:5])})"
            return difference.replace("function", through) if names else difference
        extras = folder.metadata.get("extras", self._extras)
        for name in (name for name, each in self._extras.items() if extras.get(name) != each):
            if not name.startswith(ENVIRONMENT):
                return f"its function (through {name})"
            if self.is_checked:
                return f"its function (through {name}; if it affects no row, pass {UNCHECKED})"
        if not self.hashed:
            return ""
        is_replayed = self.is_checked and not folder.metadata.get("is_stateful")
        first = next((part for part in folder.parts() if part.row_count and is_replayed), None)
        replayed = folder.opened_by(first) if first and not first.start else {}
        if path := changed_file(folder.opened, self.output.path, replayed):
            return f"the file {path}, which its function opened or looked for"
        result = self.check_saved(folder) if is_replayed else CheckResult()
        if result.changed and not result.batch_dependent and not result.state_dependent:
            self.refuse_left_over_state()
            return (
                "what its function returns for the same records, in "
                f"{quoted_names(sorted(result.changed))} (if that is intended, pass {UNCHECKED})"
            )
        if not result.is_conclusive:
            self.uncompared = set().union(*(each.opaque for each in self._identities))
        return ""
