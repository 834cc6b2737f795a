"""The folder `out`: the builds in it, and how one of them is published atomically.

Each build has a subfolder of its own. `datasets` opens only a folder with a state.json, and that is
written last, by a rename. So a partial build is never opened, and an earlier dataset stays whole
until the new one is. docs/formats.md has the layout.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from memguard._errors import InputError
from memguard._store.folder import FORMAT_VERSION, Folder, read_json, write_json
from memguard._store.lock import LOCK_NAME, locked
from memguard._store.part import Part
from memguard._store.skipped import Skipped
from memguard._store.storage import PROBE_NAMES, check_storage

IGNORED_NAMES = {".DS_Store", ".ipynb_checkpoints", "lost+found", LOCK_NAME, *PROBE_NAMES}
OVERWRITE_HINT = "Choose another out, or pass overwrite=True (--overwrite)"
_BUILD = re.compile(r"memguard-[0-9a-f]{16}")
_INDEXES = ("state.json", "dataset_info.json", "dataset_dict.json")


class Output:
    """`settings` identify the build: hashes of the function and the input, and some options."""

    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        self.path, self.settings = path, settings

    def builds(self) -> list[Folder]:
        return [
            Folder(self.path / name) for name in sorted(self._names()) if _BUILD.fullmatch(name)
        ]

    def published(self) -> Folder | None:
        return next((each for each in self.builds() if each.is_published), None)

    def new_build(self) -> Folder:
        """Its random name is also the fingerprint under which `datasets` caches derived results."""
        return Folder(self.path / f"memguard-{os.urandom(8).hex()}")

    def differing_settings(self, build: Folder) -> list[str]:
        ours, theirs = self.settings, build.metadata.get("settings")
        if theirs is None:  # an unfinished build of format 1 is named for its settings
            is_same = (
                build.fingerprint == hashlib.sha256(json.dumps(ours).encode()).hexdigest()[:16]
            )
            return [] if is_same else ["input or settings"]
        return [n for n in {**ours, **theirs} if n != "version" and ours.get(n) != theirs.get(n)]

    def has_other_files(self) -> bool:
        """Whether `out` has files that are not ours. Raises `InputError` if it is unusable."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(
                f"{self.path} is a file, and the dataset is a folder: choose another out"
            )
        names = self._names() - IGNORED_NAMES
        if "state.json" in names and "_data_files" not in read_json(self.path / "state.json"):
            raise InputError(
                f"{self.path} holds a state.json that does not belong to a dataset, and a dataset "
                "needs that name: move the file, or choose another out"
            )
        others = {name for name in names if not _BUILD.fullmatch(name)}
        is_half_published = others == {"dataset_info.json"} and others != names
        return bool(others) and not is_half_published and not self.published()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        check_storage(self.path)
        with locked(self.path):
            yield

    def publish(self, build: Folder, parts: Sequence[Part], skipped: Sequence[Skipped]) -> None:
        if any(build.part_manifest(part.name).get("bytes") != part.size_bytes for part in parts):
            raise InputError(
                f"files in {self.path} were removed or changed during the build, perhaps by a run "
                "on another machine: run it again"
            )
        names = [part.name for part in parts if part.size_bytes]
        manifest = {
            "version": FORMAT_VERSION,
            "settings": self.settings,
            "files": names,
            "rows": sum(part.row_count for part in parts),
            "dropped": sum(part.dropped_count for part in parts),
            "skipped": skipped,
        }
        state: dict[str, Any] = {
            "_data_files": [{"filename": f"{build.path.name}/{name}.arrow"} for name in names],
            "_fingerprint": build.fingerprint,
            "_format_columns": None,
            "_format_kwargs": {},
            "_format_type": None,
            "_output_all_columns": False,
            "_split": None,
        }
        (build.path / "manifest.json").unlink(missing_ok=True)  # it must match state.json
        # No features: versions of `datasets` write them differently, and all infer them from the
        # files.
        write_json(self.path / "dataset_info.json", {}, build.path)
        write_json(self.path / "state.json", state, build.path)
        write_json(build.path / "manifest.json", manifest, build.path)

    def _names(self) -> set[str]:
        return set(os.listdir(self.path)) if self.path.is_dir() else set()


def is_replaced_in(out: Path, path: Path) -> bool:
    """Whether a build in `out` may remove this file inside it, or replace its dataset."""
    is_of_dataset = path.suffix == ".arrow" and path.with_name("state.json").exists()
    return (
        is_of_dataset
        or path.name in _INDEXES
        or any(map(_BUILD.fullmatch, path.relative_to(out).parts))
    )
