"""Finds the files under the given paths, in one walk."""

from __future__ import annotations

import json
import operator
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from memguard._corpus.names import is_aux_name, stem_and_extension
from memguard._corpus.source import regular_size
from memguard._errors import InputError

DEEPEST_FOLDER = 100
_SCRATCH_FOLDERS = ("_temporary", "__MACOSX", "__pycache__")  # the first is Spark's and Hadoop's
# In these formats, only a transaction log says which files hold the current rows.
_LOGGED_TABLES = {
    "_delta_log": "a Delta table",
    ".hoodie": "a Hudi table",
    "_spark_metadata": "the output of a Spark stream",
}


class Listing:
    """The named files, and those in the named folders by name. The folder `without` is left out.

    Links are followed, except back to a folder above.
    """

    def __init__(self, paths: Sequence[str], without: str = "") -> None:
        self.paths, self.named = paths, {path for path in paths if not os.path.isdir(path)}
        self.hidden: list[str] = []  # files and folders that are no part of any input
        # A prefix, and the names of files joined by NUL, since a folder may hold millions.
        self._runs: list[tuple[str, str]] = []
        for path in paths:
            if path in self.named:
                regular_size(path)
                self._runs.append(("", path))
            else:
                self._walk(path, (os.path.realpath(without),) if without else ())

    def __iter__(self) -> Iterator[str]:
        for prefix, names in self._runs:
            yield from map(prefix.__add__, names.split("\0"))

    def __len__(self) -> int:
        return sum(names.count("\0") + 1 for _, names in self._runs)

    def companions(self) -> Iterator[str]:
        """The files beside the named ones that share a stem with one, or describe them."""
        named: dict[str, set[str]] = {}
        for folder, name in map(os.path.split, map(os.path.abspath, sorted(self.named))):
            named.setdefault(folder, set()).add(name)
        for folder, names in named.items():
            stems = {stem_and_extension(name)[0] for name in names}
            for name in sorted(set(os.listdir(folder)) - names):
                is_wanted = stem_and_extension(name)[0] in stems or is_aux_name(name)
                if is_wanted and os.path.isfile(path := os.path.join(folder, name)):
                    yield path

    def _walk(self, folder: str, above: tuple[str, ...]) -> None:
        if len(above) > DEEPEST_FOLDER:
            raise InputError(f"{folder}: folders are over {DEEPEST_FOLDER} deep here. Flatten them")
        if (real := os.path.realpath(folder)) in above:
            return
        try:
            entries = sorted(os.scandir(folder), key=operator.attrgetter("name"))
        except PermissionError:
            raise InputError(f"{folder}: you may not read it. Check its permissions") from None
        prefix, names = os.path.join(folder, ""), _saved_shards(folder)
        is_saved, shard_folders = bool(names), {*map(os.path.dirname, names)}
        for entry in entries:
            name = entry.name
            if name[0] != "." and entry.is_file():
                # Other Arrow files beside a saved dataset's are what `map` has cached.
                if not (is_saved and name.endswith(".arrow")):
                    names.append(name)
            elif kind := _LOGGED_TABLES.get(name) or _iceberg(entry):
                raise InputError(
                    f"{folder}: this is {kind}, whose files also hold rows that were replaced or "
                    "deleted. Export it to Parquet with its own library, and give that"
                )
            elif name[0] == "." or name in _SCRATCH_FOLDERS:
                self.hidden.append(entry.path)
            elif not entry.is_dir():
                if not os.path.exists(entry.path):
                    raise InputError(f"{entry.path}: this link is broken. Restore or delete it")
                self.hidden.append(entry.path)
            elif name not in shard_folders:
                self._add(prefix, names)
                self._walk(entry.path, (*above, real))
        self._add(prefix, names)

    def _add(self, prefix: str, names: list[str]) -> None:
        if names:
            self._runs.append((prefix, "\0".join(names)))
            names.clear()


def _iceberg(entry: os.DirEntry[str]) -> str | None:
    is_log = entry.name == "metadata" and any(Path(entry.path).glob("snap-*.avro"))
    return "an Iceberg table" if is_log else None


def _saved_shards(folder: str) -> list[str]:
    """The shards of a dataset that `save_to_disk` wrote to this folder."""
    names: list[str] = []
    with suppress(OSError, ValueError, LookupError, TypeError):
        state = json.loads(Path(folder, "state.json").read_bytes())
        names = [str(each["filename"]) for each in state["_data_files"]]
    for name in names:
        regular_size(os.path.join(folder, name))
    return names
