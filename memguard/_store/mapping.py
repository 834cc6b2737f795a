"""The builds that `map_to_disk` asks for, each known by its function and its input."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from memguard._corpus.feeds import open_feed
from memguard._corpus.readers.lines import TextOptions
from memguard._errors import MemguardWarning
from memguard._store.build import Build
from memguard._store.folder import FORMAT_VERSION, Folder
from memguard._store.identity.digest import Identity
from memguard._store.identity.function import function_identity, note_effects
from memguard._store.identity.inputs import input_identity
from memguard._store.options import Options
from memguard._store.splits import Splits


def build_mapped(
    function: Callable[[list[Any]], Any],
    data: Any,
    out: Path,
    options: Options,
    text: TextOptions,
    pack: int | None,
    fingerprint: str | None,
) -> Any:
    splits, builds = Splits(data, out, overwrite=options.overwrite), []
    is_named = fingerprint is not None
    work = Identity(f"named {fingerprint}", {}, set()) if is_named else function_identity(function)
    for records, split_out in splits.inputs_and_outs:
        feed = open_feed(records, text, os.fspath(split_out), is_shared=options.client is not None)
        with options.shown("Reading") as report:
            given = input_identity(feed, report)
        settings = {
            "version": FORMAT_VERSION,
            "function": work.digest,
            "input": given.digest,
            "pack": pack,
            "encoding": text.encoding,
            "errors": text.errors,
        }
        folder = Folder(split_out, settings, work.variables)
        if (opaque := work.opaque | given.opaque) and folder.path.exists():
            warnings.warn(
                f"the earlier work in {split_out} is taken to be of the same function and input, "
                f"though what is in {', '.join(sorted(opaque))} cannot be compared. If that has "
                "changed, pass a new fingerprint=",
                MemguardWarning,
                stacklevel=3,
            )
        builds.append(Build(function, feed, folder, options, pack))
    try:
        return splits.run(builds)
    finally:
        if not is_named and any(build.has_run_here for build in builds):
            note_effects(function, work)
