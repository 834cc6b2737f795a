"""The builds that `map_to_disk` asks for, each known by its function and its input."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from memguard._corpus.options import InputOptions
from memguard._corpus.records import open_records
from memguard._errors import MemguardWarning
from memguard._store.build import Build
from memguard._store.folder import FORMAT_VERSION, Folder
from memguard._store.identity.digest import Identity
from memguard._store.identity.function import function_identity, note_effects
from memguard._store.identity.inputs import input_identity
from memguard._store.options import Options
from memguard._store.splits import Splits

_COLLECTIONS = (list, dict, set)
_GENERATORS = {
    ("random", "Random"),
    ("numpy", "Generator"),
    ("numpy", "RandomState"),
    ("torch", "Generator"),
}


def build_mapped(
    function: Callable[[list[Any]], Any],
    data: Any,
    out: Path,
    options: Options,
    input_options: InputOptions,
    pack: int | None,
    fingerprint: str | None,
) -> Any:
    splits, builds = Splits(data, out, overwrite=options.overwrite), []
    is_named = fingerprint is not None
    work = (
        Identity(f"named {fingerprint}", {}, {}, set()) if is_named else function_identity(function)
    )
    if options.workers not in (None, 1) or options.client is not None:
        _warn_of_copied_generators(work)
    for records, split_out in splits.inputs_and_outs:
        feed = open_records(
            records, input_options, os.fspath(split_out), is_shared=options.client is not None
        )
        with options.shown("Reading") as report:
            given = input_identity(feed, report)
        settings = {
            "version": FORMAT_VERSION,
            "function": work.digest,
            "input": given.digest,
            "pack": pack,
            **input_options.settings(),
        }
        folder = Folder(split_out, settings, work.variables)
        if folder.path.exists():
            _warn_of_opaque_state(work.opaque | given.opaque, split_out)
        builds.append(Build(function, feed, folder, options, pack))
    try:
        result = splits.run(builds)
    finally:
        has_run = not is_named and any(build.has_run_here for build in builds)
        changed = note_effects(function, work) if has_run else []
    if not all(build.was_one_pass for build in builds):
        _warn_of_kept_state(
            [name for name in changed if issubclass(work.types[name], _COLLECTIONS)]
        )
    return result


def _warn_of_opaque_state(types: set[str], out: Path) -> None:
    if types:
        _warn(
            f"the earlier work in {out} is taken to be of the same function and input, though what "
            f"is in {', '.join(sorted(types))} cannot be compared. If that has changed, pass a new "
            "fingerprint="
        )


def _warn_of_copied_generators(work: Identity) -> None:
    for name, kind in work.types.items():
        if (kind.__module__.partition(".")[0], kind.__name__) in _GENERATORS:
            _warn(
                f"each worker gets a copy of the random generator `{name}`, so they all draw the "
                "same numbers. Make one inside the function, seeded by the record"
            )


def _warn_of_kept_state(names: list[str]) -> None:
    for name in names[:1]:
        _warn(
            f"the function changes `{name}` as it runs, and this run has resumed or has passed it "
            "some records twice. A cache comes to no harm. If rows depend on it, as in removing "
            "duplicates, they may be wrong: do that step on the finished dataset"
        )


def _warn(text: str) -> None:
    warnings.warn(text, MemguardWarning, stacklevel=5)  # at the call of `map_to_disk`
