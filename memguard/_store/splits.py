"""Runs the builds of one call: a single one, or one for each split of a `DatasetDict`.

Splits get the layout of `save_to_disk`. None is published until all are built, so an interrupted
run never leaves a loadable folder that mixes the results of two functions.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import datasets

from memguard._corpus.records import Records, opened_if_saved
from memguard._errors import InputError
from memguard._host.release import release_memory
from memguard._store.build import Build
from memguard._store.folder import read_json, write_json
from memguard._store.output import IGNORED_NAMES, OVERWRITE_HINT, is_replaced_in
from memguard._store.part import DISK_FULL


class Splits:
    def __init__(self, data: Any, out: Path, *, overwrite: bool) -> None:
        data = opened_if_saved(data)
        self._out, self._index = out, out / "dataset_dict.json"
        self._names: list[Any] = []
        self.inputs_and_outs = [(data, out)]
        if isinstance(data, datasets.DatasetDict):
            self._names = list(data)
            self._check_folder(overwrite)
            self.inputs_and_outs = [(data[name], out / str(name)) for name in data]

    def run(self, builds: Sequence[Build]) -> Any:
        """`builds` are those for `inputs_and_outs`. Returns the dataset, or the splits."""
        for build in builds:
            _check_lies_outside(build.records, self._out)
        try:
            with ExitStack() as locks:
                in_order = sorted(builds, key=lambda build: build.output.path)  # of their locks
                if made := [build for build in in_order if build.make(locks)]:
                    self._publish(made)
                    release_memory(collect=False)  # Arrow's pool would keep tens of MiB
                names = [*map(str, self._names)]
                if names and read_json(self._index).get("splits") != names:
                    write_json(self._index, {"splits": names}, builds[0].folder.path)
                opened = [build.opened() for build in builds]
        except OSError as error:
            if error.errno not in DISK_FULL:
                raise
            fix = "The finished parts are kept: free some space and run it again to resume"
            raise OSError(error.errno, f"the disk is full at {self._out}. {fix}") from None
        return datasets.DatasetDict(zip(self._names, opened, strict=True)) if names else opened[0]

    def _publish(self, builds: Sequence[Build]) -> None:
        if self._names:
            self._index.unlink(missing_ok=True)
        for build in builds:
            build.publish()

    def _check_folder(self, overwrite: bool) -> None:
        out, names = self._out, [*map(str, self._names)]
        if not names or any(name in ("", ".", "..") or os.sep in name for name in names):
            raise InputError(f"the splits {names} cannot each name a folder: rename them")
        others = set(os.listdir(out)) - IGNORED_NAMES - set(names) if out.is_dir() else set()
        if read_json(self._index).get("splits") == names:
            others.remove(self._index.name)
        if out.is_file() or (others and not overwrite):
            raise InputError(f"{out} holds other files. {OVERWRITE_HINT}")
        if "state.json" in others:  # `load_from_disk` would open that instead of the splits
            raise InputError(f"{out} holds a single dataset, not splits: choose another out")


def _check_lies_outside(records: Records, out: Path) -> None:
    """Refuse an `out` that holds the input, even with `overwrite`: the input would be lost."""
    if not out.is_dir() or not os.listdir(out):
        return
    root, resolved = os.path.join(os.path.realpath(out), ""), functools.cache(os.path.realpath)
    for source in records.sources:
        mapped = [each["filename"] for each in getattr(source.user_object, "cache_files", ())]
        for path in source.paths if source.user_object is None else mapped:
            folder, name = os.path.split(os.path.realpath(path) if os.path.islink(path) else path)
            real_path = os.path.join(resolved(folder), name)
            if real_path.startswith(root) and (
                mapped or is_replaced_in(Path(root), Path(real_path))
            ):
                raise InputError(f"{out} holds the input's own files: choose another out")
