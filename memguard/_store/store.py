"""The output folder: which parts are done, and how it becomes a dataset in one step.

A build keeps its files in a subfolder named after its fingerprint. `datasets` opens only a folder
with a state.json, and that is written last, by a rename. So a partial build is never opened, and
an earlier dataset stays whole until the new one is.
"""

from __future__ import annotations

import dataclasses
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from memguard._errors import InputError
from memguard._store.rows import Counts

FORMAT_VERSION = 1
_OWN_FOLDER = re.compile(r"memguard-[0-9a-f]{16}")
_FEATURES = {"input_ids": {"feature": {"dtype": "int32", "_type": "Value"}, "_type": "Sequence"}}
_CLUTTER = {".DS_Store", ".ipynb_checkpoints", "lost+found"}


class Store:
    def __init__(self, out: str, fingerprint: str) -> None:
        self.out, self._fingerprint = Path(out).absolute(), fingerprint
        self._folder = self.out / f"memguard-{fingerprint}"

    def finished_counts(self) -> Counts | None:
        """The totals, if `out` is this very build and all its files are whole."""
        manifest = _read_json(self._folder / "manifest.json")
        if not self._is_published() or manifest.get("version") != FORMAT_VERSION:
            return None
        is_whole = all(map(self.counts, manifest["files"]))
        return Counts(**manifest["counts"]) if is_whole else None

    def claim(self, *, overwrite: bool) -> None:
        if self.out.exists() and not self.out.is_dir():
            raise InputError(
                f"{self.out} is a file, and the dataset is a folder: choose another out"
            )
        names = set(os.listdir(self.out)) - _CLUTTER if self.out.exists() else set()
        others = {name for name in names if not _OWN_FOLDER.fullmatch(name)}
        is_half_published = others == {"dataset_info.json"} and self._folder.name in names
        if others and not (overwrite or self._is_published() or is_half_published):
            is_ours = "state.json" in others and others != names
            what = "a dataset from other input, tokenizer or settings" if is_ours else "other files"
            raise InputError(
                f"{self.out} holds {what}. Choose another out, or pass overwrite=True (--overwrite)"
            )
        if not others:
            self._remove_other_builds()  # unfinished, and of no use to this one
        self._folder.mkdir(parents=True, exist_ok=True)

    def path(self, name: str) -> str:
        return str(self._folder / f"{name}.arrow")

    def counts(self, name: str) -> Counts | None:
        """None unless that file is whole."""
        receipt = _read_json(self._folder / f"{name}.json")
        with suppress(OSError, KeyError):
            if os.path.getsize(self.path(name)) == receipt["bytes"]:
                return Counts(**receipt["counts"])
        return None

    def write(self, name: str, fill: Callable[[IO[bytes]], Counts]) -> Counts:
        with self._replacing(Path(self.path(name))) as file:
            counts, size_bytes = fill(file), file.tell()
        receipt = {
            "version": FORMAT_VERSION,
            "bytes": size_bytes,
            "counts": dataclasses.asdict(counts),
        }
        self._write_json(self._folder / f"{name}.json", receipt)
        return counts

    def publish(self, names: list[str], counts: Counts, settings: dict[str, Any]) -> None:
        manifest = {"version": FORMAT_VERSION, "settings": settings, "files": names}
        self._write_json(self._folder / "manifest.json", {**manifest, "counts": vars(counts)})
        state: dict[str, Any] = {
            "_data_files": [{"filename": f"{self._folder.name}/{name}.arrow"} for name in names],
            "_fingerprint": self._fingerprint,
            "_format_columns": None,
            "_format_kwargs": {},
            "_format_type": None,
            "_output_all_columns": False,
            "_split": None,
        }
        self._write_json(self.out / "dataset_info.json", {"features": _FEATURES})
        self._write_json(self.out / "state.json", state)
        self._remove_other_builds()
        for path in self._folder.iterdir():
            if path.suffix == ".tmp" or (path.stem.startswith("part-") and path.stem not in names):
                path.unlink(missing_ok=True)

    def _is_published(self) -> bool:
        return _read_json(self.out / "state.json").get("_fingerprint") == self._fingerprint

    def _remove_other_builds(self) -> None:
        for path in self.out.glob("memguard-*"):
            if _OWN_FOLDER.fullmatch(path.name) and path != self._folder:
                shutil.rmtree(path, ignore_errors=True)

    def _write_json(self, path: Path, fields: dict[str, Any]) -> None:
        with self._replacing(path) as file:
            file.write(json.dumps(fields, indent=1).encode())

    @contextmanager
    def _replacing(self, path: Path) -> Iterator[IO[bytes]]:
        temporary = self._folder / f"{os.urandom(8).hex()}.tmp"
        try:
            with temporary.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def _read_json(path: Path) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return fields if isinstance(fields, dict) else {}
