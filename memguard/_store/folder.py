"""The output folder: which parts are done, and how it becomes a dataset in one step.

A build keeps its files in a subfolder named after its fingerprint. `datasets` opens only a folder
with a state.json, and that is written last, by a rename. So a partial build is never opened, and
an earlier dataset stays whole until the new one is. docs/formats.md has the layout.
"""

from __future__ import annotations

import hashlib
import itertools
import json
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from memguard._errors import InputError
from memguard._store.lock import LOCK_NAME, locked
from memguard._store.part import Part
from memguard._store.shape import Shape
from memguard._store.skipped import Skipped

FORMAT_VERSION = 2
CLUTTER = {".DS_Store", ".ipynb_checkpoints", "lost+found", LOCK_NAME}
OVERWRITE_HINT = "Choose another out, or pass overwrite=True (--overwrite)"
_OWN_FOLDER = re.compile(r"memguard-[0-9a-f]{16}")
_OWN_FILE = re.compile(r"(part-\d+|packed|empty)(-\d+)?\.(arrow|json)|[0-9a-f]{16}\.tmp")
_OWN_NOTE = re.compile(r"(build|manifest)\.json")
_CACHE = re.compile(r"cache-\w+\.arrow")  # what `datasets` keeps there of a `map` or a `filter`

_log = logging.getLogger("memguard")


class Finished(NamedTuple):
    paths: list[Path]
    dropped_count: int
    skipped: list[Skipped]


class Folder:
    """`settings` are all that decides the rows. `details` only explain how two builds differ."""

    def __init__(self, out: Path, settings: dict[str, Any], details: Mapping[str, str]) -> None:
        self.out, self._settings, self._details = out, settings, dict(details)
        self.fingerprint = hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:16]
        self.path = out / f"memguard-{self.fingerprint}"

    def finished(self) -> Finished | None:
        """The dataset, if `out` is this very build and all its files are whole."""
        manifest = read_json(self.path / "manifest.json")
        if not self._is_published() or "files" not in manifest:
            return None
        if manifest["version"] > FORMAT_VERSION:
            raise InputError(f"{self.out} was written by a later memguard: upgrade this one")
        if not all(map(self.receipt, manifest["files"])):
            return None
        is_format_1 = manifest["version"] == 1
        return Finished(
            [self.path / f"{name}.arrow" for name in manifest["files"]],
            manifest["counts"]["tokens_dropped"] if is_format_1 else manifest["dropped"],
            [Skipped(*each) for each in manifest.get("skipped", ())],
        )

    @contextmanager
    def claimed(self, *, overwrite: bool) -> Iterator[None]:
        """Checked before the lock too, so that a folder of other files is not even touched."""
        self._check(overwrite)
        self.out.mkdir(parents=True, exist_ok=True)
        with locked(self.out):
            self._check(overwrite)
            yield

    def begin(self) -> None:
        if not self.path.exists() and not (self.out / "state.json").exists():
            for other in self._other_builds()[-1:]:
                _log.warning(
                    "memguard: starting again, since the unfinished build in %s differs in %s. "
                    "It is kept until this one is done.",
                    *(other, self._differences(other)),
                )
        self.path.mkdir(exist_ok=True)
        self.remove_temporary_files()
        note = {"version": FORMAT_VERSION, "settings": self._settings, "details": self._details}
        write_json(self.path / "build.json", note, self.path)

    def receipts(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Those of the parts that are whole, of any version."""
        for path in sorted(self.path.glob("part-*.json")):
            if receipt := self.receipt(path.stem):
                yield path.stem, receipt

    def receipt(self, name: str) -> dict[str, Any]:
        """Empty unless that file is whole."""
        receipt = read_json(self.path / f"{name}.json")
        with suppress(OSError, KeyError):
            if receipt["bytes"] == 0 or (
                os.path.getsize(self.path / f"{name}.arrow") == receipt["bytes"]
            ):
                return receipt
        return {}

    def parts(self) -> Iterator[Part]:
        """Those of this version. They may overlap."""
        for name, receipt in self.receipts():
            with suppress(LookupError, TypeError, ValueError):
                start, stop = receipt["records"]
                counts = receipt["bytes"], receipt["rows"], receipt["dropped"]
                skipped = tuple(Skipped(*each) for each in receipt["skipped"])
                yield Part(start, stop, name, *counts, skipped, Shape.from_json(receipt["columns"]))

    def keep(self, part: Part, stem: str | None = None) -> Part:
        """Give a part its name and its receipt. It never replaces a file, which may be in use."""
        stem = stem or f"part-{part.start:05d}"
        names = (f"{stem}-{n}" if n else stem for n in itertools.count())
        name = next(each for each in names if not (self.path / f"{each}.json").exists())
        if part.name:
            (self.path / part.name).replace(self.path / f"{name}.arrow")
        receipt = {
            "version": FORMAT_VERSION,
            "records": [part.start, part.stop],
            "bytes": part.size_bytes,
            "rows": part.row_count,
            "dropped": part.dropped_count,
            "skipped": part.skipped,
            "columns": part.shape.to_json(),
        }
        write_json(self.path / f"{name}.json", receipt, self.path)
        return replace(part, name=name)

    def file_of(self, part: Part) -> Path:
        return self.path / f"{part.name}.arrow"

    def retire(self, part: Part) -> None:
        """Remove a part that another has replaced, unless it belongs to a dataset that opens."""
        if not self._is_published():
            (self.path / f"{part.name}.json").unlink(missing_ok=True)
            self.file_of(part).unlink(missing_ok=True)

    def publish(self, parts: Sequence[Part], skipped: Sequence[Skipped]) -> None:
        names = [part.name for part in parts if part.size_bytes]
        manifest = {
            "version": FORMAT_VERSION,
            "settings": self._settings,
            "files": names,
            "rows": sum(part.row_count for part in parts),
            "dropped": sum(part.dropped_count for part in parts),
            "skipped": skipped,
        }
        state: dict[str, Any] = {
            "_data_files": [{"filename": f"{self.path.name}/{name}.arrow"} for name in names],
            "_fingerprint": self.fingerprint,
            "_format_columns": None,
            "_format_kwargs": {},
            "_format_type": None,
            "_output_all_columns": False,
            "_split": None,
        }
        (self.path / "manifest.json").unlink(missing_ok=True)  # it must match state.json
        # Versions of `datasets` spell features differently, and each can tell them from the files.
        write_json(self.out / "dataset_info.json", {}, self.path)
        write_json(self.out / "state.json", state, self.path)
        write_json(self.path / "manifest.json", manifest, self.path)
        for other in self._other_builds():
            _remove_build(other)
        kept = {part.name for part in parts}
        for path in self.path.iterdir():
            is_replaced = _OWN_FILE.fullmatch(path.name) and path.stem not in kept
            # Skipped records may have given rows now, which a cache of this fingerprint lacks.
            if is_replaced or _CACHE.fullmatch(path.name):
                path.unlink(missing_ok=True)

    def remove_temporary_files(self) -> None:
        for path in self.path.glob("*.tmp"):
            if _OWN_FILE.fullmatch(path.name):
                path.unlink(missing_ok=True)

    def _check(self, overwrite: bool) -> None:
        if self.out.exists() and not self.out.is_dir():
            raise InputError(
                f"{self.out} is a file, and the dataset is a folder: choose another out"
            )
        names = set(os.listdir(self.out)) - CLUTTER if self.out.exists() else set()
        others = {name for name in names if not _OWN_FOLDER.fullmatch(name)}
        is_half_published = others == {"dataset_info.json"} and self.path.name in names
        state = read_json(self.out / "state.json")
        if "state.json" in names and "_data_files" not in state:
            raise InputError(
                f"{self.out} holds a state.json that is no dataset's, and a dataset needs that "
                "name: move the file, or choose another out"
            )
        if not others or overwrite or self._is_published() or is_half_published:
            return
        theirs = self.out / f"memguard-{state.get('_fingerprint')}"
        what = "other files"
        if theirs.name in names:
            what = f"a dataset that differs in {self._differences(theirs)}"
        raise InputError(f"{self.out} holds {what}. {OVERWRITE_HINT}")

    def _is_published(self) -> bool:
        return read_json(self.out / "state.json").get("_fingerprint") == self.fingerprint

    def _other_builds(self) -> list[Path]:
        found = (path for path in self.out.iterdir() if _OWN_FOLDER.fullmatch(path.name))
        return sorted((path for path in found if path != self.path), key=os.path.getmtime)

    def _differences(self, other: Path) -> str:
        theirs = read_json(other / "build.json") or read_json(other / "manifest.json")
        settings, details = theirs.get("settings", {}), theirs.get("details", {})
        if settings.get("version") != self._settings["version"]:
            return "its input or settings"
        names = [
            n for n in {**self._settings, **settings} if settings.get(n) != self._settings.get(n)
        ]
        variables = [
            name for name, each in self._details.items() if details.get(name, each) != each
        ]
        cause = f" (through {', '.join(variables[:5])})" if variables else ""
        return "its " + " and ".join(name + cause * (name == "function") for name in names)


def _remove_build(folder: Path) -> None:
    """Files that the user has put there stay, and the folder with them."""
    with suppress(OSError):
        for path in () if folder.is_symlink() else folder.iterdir():
            if any(each.fullmatch(path.name) for each in (_OWN_FILE, _OWN_NOTE, _CACHE)):
                path.unlink()
        folder.rmdir()


def read_json(path: Path) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return fields if isinstance(fields, dict) else {}


def write_json(path: Path, fields: Mapping[str, Any], scratch: Path) -> None:
    """In one step, by way of a file in the folder `scratch`."""
    temporary = scratch / f"{os.urandom(8).hex()}.tmp"
    try:
        with temporary.open("wb") as file:
            file.write(json.dumps(fields, indent=1).encode())
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
