"""A `DatasetDict` is built split by split, into the layout that `save_to_disk` gives one."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from memguard._corpus.feeds import opened_if_saved
from memguard._errors import InputError


def for_each_split(
    build: Callable[[Any, Path], Any], data: Any, out: Path, *, overwrite: bool
) -> Any:
    """Any other input is built as it is."""
    from memguard._store.folder import CLUTTER, read_json, write_json

    data, datasets = opened_if_saved(data), sys.modules["datasets"]
    if not isinstance(data, datasets.DatasetDict):
        return build(data, out)
    names = [str(name) for name in data]
    if not names or any(name in ("", ".", "..") or os.sep in name for name in names):
        raise InputError(f"the splits {names} cannot each name a folder: rename them")
    index = out / "dataset_dict.json"
    present = set(os.listdir(out)) - CLUTTER if out.is_dir() else set()
    others = present - {*names, *[index.name] * (read_json(index).get("splits") == names)}
    if out.is_file() or (others and not overwrite):
        raise InputError(
            f"{out} holds other files. Choose another out, or pass overwrite=True (--overwrite)"
        )
    if "state.json" in others:  # it would open in place of the splits
        raise InputError(f"{out} holds a single dataset, not splits: choose another out")
    built = datasets.DatasetDict({name: build(data[name], out / str(name)) for name in data})
    if read_json(index).get("splits") != names:
        write_json(index, {"splits": names}, out / names[0])
    return built
