"""The folder of one build: its parts, a manifest for each, and the build's metadata."""

from __future__ import annotations

import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from memguard._errors import InputError
from memguard._store.identity.files import OpenedFiles
from memguard._store.part import Part
from memguard._store.schema import RowSchema
from memguard._store.skipped import Skipped

FORMAT_VERSION = 3
_PART_FILE = re.compile(r"(part-\d+|packed|empty)(-\d+)?\.(arrow|json)|[0-9a-f]{16}\.tmp")
_METADATA_FILE = re.compile(r"(build|manifest)\.json")
_CACHE = re.compile(r"cache-\w+\.arrow")  # where `datasets` caches a `map` or a `filter`


class Finished(NamedTuple):
    paths: list[Path]
    dropped_count: int
    skipped: list[Skipped]


class Folder:
    def __init__(self, path: Path) -> None:
        self.path, self.fingerprint = path, path.name.partition("-")[2]
        # Format 1 has no build.json, and writes manifest.json only when it is finished.
        self.metadata = read_json(path / "build.json") or read_json(path / "manifest.json")
        if self.version > FORMAT_VERSION:
            raise InputError(f"{path.parent} was written by a later memguard: upgrade this one")

    @property
    def version(self) -> int:
        """The format that the build began in."""
        return int(self.metadata.get("version", 1))

    @property
    def is_published(self) -> bool:
        return read_json(self.path.parent / "state.json").get("_fingerprint") == self.fingerprint

    def update_metadata(self, fields: Mapping[str, Any]) -> None:
        self.path.mkdir(exist_ok=True)
        self.metadata = {**self.metadata, **fields}
        write_json(self.path / "build.json", self.metadata, self.path)

    def finished(self) -> Finished | None:
        """The dataset's files, if this build is published and none of them is damaged."""
        manifest = read_json(self.path / "manifest.json")
        if not self.is_published or "files" not in manifest:
            return None
        if not all(map(self.part_manifest, manifest["files"])):
            return None
        is_format_1 = manifest["version"] == 1
        return Finished(
            [self.path / f"{name}.arrow" for name in manifest["files"]],
            manifest["counts"]["tokens_dropped"] if is_format_1 else manifest["dropped"],
            [Skipped(*each) for each in manifest.get("skipped", ())],
        )

    def part_manifests(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """The manifests of the complete parts, in any format version."""
        for path in sorted(self.path.glob("part-*.json")):
            if part_manifest := self.part_manifest(path.stem):
                yield path.stem, part_manifest

    def part_manifest(self, name: str) -> dict[str, Any]:
        """Empty unless the part's file has the size that its manifest states."""
        part_manifest = read_json(self.path / f"{name}.json")
        with suppress(OSError, KeyError):
            if part_manifest["bytes"] == 0 or (
                os.path.getsize(self.path / f"{name}.arrow") == part_manifest["bytes"]
            ):
                return part_manifest
        return {}

    def parts(self) -> Iterator[Part]:
        """The complete parts of format 2 and later. They may overlap."""
        for name, part_manifest in self.part_manifests():
            with suppress(LookupError, TypeError, ValueError):
                start, stop = part_manifest["records"]
                counts = part_manifest["bytes"], part_manifest["rows"], part_manifest["dropped"]
                skipped = tuple(Skipped(*each) for each in part_manifest["skipped"])
                yield Part(
                    start,
                    stop,
                    name,
                    *counts,
                    skipped,
                    RowSchema.from_json(part_manifest["columns"]),
                )

    def opened_by(self, part: Part) -> OpenedFiles:
        opened: OpenedFiles = self.part_manifest(part.name).get("opened", {})
        return opened

    def opened(self) -> Iterator[OpenedFiles]:
        """The files that the function opened for each part, even one that packing replaced."""
        for path in self.path.glob("part-*.json"):
            yield read_json(path).get("opened", {})

    def commit(self, part: Part, stem: str | None = None) -> Part:
        """Name a part and write its manifest. Never replaces a file, since it may be in use."""
        stem = stem or f"part-{part.start:05d}"
        names = (f"{stem}-{n}" if n else stem for n in itertools.count())
        name = next(each for each in names if not (self.path / f"{each}.json").exists())
        if part.name:
            (self.path / part.name).replace(self.path / f"{name}.arrow")
        part_manifest = {
            "version": FORMAT_VERSION,
            "records": [part.start, part.stop],
            "bytes": part.size_bytes,
            "rows": part.row_count,
            "dropped": part.dropped_count,
            "skipped": part.skipped,
            "columns": part.row_schema.to_json(),
            "opened": part.opened,
        }
        write_json(self.path / f"{name}.json", part_manifest, self.path)
        return replace(part, name=name, opened={})

    def remove_part(self, part: Part) -> None:
        """Remove a part that was replaced, unless it belongs to the published dataset."""
        if not self.is_published:
            (self.path / f"{part.name}.json").unlink(missing_ok=True)
            (self.path / part.file_name).unlink(missing_ok=True)

    def remove_all_but(self, file_names: Iterable[str]) -> None:
        """Also removes the caches of `datasets`, which lack the rows of retried records."""
        kept = set(file_names)
        for path in self.path.iterdir():
            is_replaced = _PART_FILE.fullmatch(path.name) and path.name not in kept
            if is_replaced or _CACHE.fullmatch(path.name):
                path.unlink(missing_ok=True)

    def remove_temporary_files(self) -> None:
        with suppress(OSError):  # it must not hide the error that ended the build
            for path in self.path.glob("*.tmp"):
                if _PART_FILE.fullmatch(path.name):
                    path.unlink(missing_ok=True)

    def remove(self) -> None:
        """Remove the build. Any files that the user put there stay, and so does the folder."""
        with suppress(OSError):
            for path in () if self.path.is_symlink() else self.path.iterdir():
                if any(each.fullmatch(path.name) for each in (_PART_FILE, _METADATA_FILE, _CACHE)):
                    path.unlink()
            self.path.rmdir()


def read_json(path: Path) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return fields if isinstance(fields, dict) else {}


def write_json(path: Path, fields: Mapping[str, Any], scratch: Path) -> None:
    """Write atomically, through a temporary file in the folder `scratch`."""
    temporary = scratch / f"{os.urandom(8).hex()}.tmp"
    try:
        with temporary.open("wb") as file:
            file.write(json.dumps(fields, indent=1).encode())
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
