"""Finds the files under the given paths, and tells which of them hold records."""

from __future__ import annotations

import collections
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from memguard._corpus.formats import BY_ENDING, open_file
from memguard._corpus.names import is_side_name, stem_and_ending
from memguard._corpus.readers import media
from memguard._corpus.readers.base import Reader
from memguard._corpus.source import Format, NotText, Source, regular_size
from memguard._errors import InputError

DEEPEST_FOLDER = 100
_MANY_OPAQUE = 8  # fewer files of no readable format may be a logo or a model beside the data
_WHOLE_ARRAYS_FROM = 50  # so many arrays are an example each, whose shape must stay
_WHOLE_FILES_FROM = 5000  # of any format but text: a reader for each would take much memory
_SNIFFED_OF_A_TYPE = 3
# A little code beside the data may be the build itself, which must stay whole.
_CODE_ENDINGS, _CODE_BELOW_SHARE = ("py", "sh", "ipynb", "yaml", "yml", "toml", "cfg"), 0.02
_TEXT_ENDINGS = ("txt", "csv", "tsv", "jsonl", "ndjson")


class Listing:
    """Counts the files by their endings, and looks into a few of each.

    Files that are found in the folder `without` are left out.
    """

    def __init__(self, paths: Sequence[str], encoding: str | None, without: str = "") -> None:
        self.paths, self._encoding = paths, encoding
        self._left_out = (os.path.realpath(without),) if without else ()
        self._counts = counts = collections.Counter[str]()
        self._sizes = sizes = collections.Counter[str]()
        self._opaque_endings, self.total_bytes = set[str](), 0
        for path, _ in self.files():
            name, size_bytes = os.path.basename(path), regular_size(path)
            self.total_bytes += size_bytes
            if size_bytes and not is_side_name(name):
                ending = stem_and_ending(name)[1]
                counts[ending] += 1
                sizes[ending] += size_bytes
                if counts[ending] <= _SNIFFED_OF_A_TYPE and _is_opaque(path, ending, encoding):
                    self._opaque_endings.add(ending)

    @property
    def are_whole_files(self) -> bool:
        """Whether a record is a file, as in a folder of images, and not a row or line of one."""
        counts, opaque = self._counts, self._opaque_endings
        opaque_count = sum(counts[ending] for ending in opaque)
        formats = collections.Counter[str]()
        for ending, count in counts.items():
            formats[BY_ENDING.get(ending, "json" if ending == "json" else "text")] += count
        return (
            2 * sum(self._sizes[ending] for ending in opaque) > self._sizes.total()
            or opaque_count >= max(_MANY_OPAQUE, counts.total() / 5)
            or formats["npy"] + formats["hdf5"] >= _WHOLE_ARRAYS_FROM
            or formats.total() - formats["text"] >= _WHOLE_FILES_FROM
        )

    def files(self) -> Iterator[tuple[str, bool]]:
        return _listed(self.paths, self._left_out)

    def open_files(self, text_format: Format | None) -> tuple[list[Source | Reader], list[str]]:
        """The files that hold records, and the side files."""
        files, side_files = [], []
        for path, is_named in self.files():
            if is_named or self._holds_records(path):
                files.append(open_file(path, self._encoding, text_format))
            elif os.path.basename(path) != "_metadata":  # it has the real row groups' offsets
                side_files.append(path)
        if not files:
            raise InputError(
                f"{self.paths[0]}: this folder holds no data. Give one with data files in it"
            )
        return files, side_files

    def _holds_records(self, path: str) -> bool:
        name = os.path.basename(path)
        ending = stem_and_ending(name)[1]
        if not os.path.getsize(path):
            return ending in BY_ENDING  # an empty shard is damaged, which opening it will report
        if is_side_name(name):  # but a README among other Markdown files is one of them
            is_prose = name.lower().startswith(("readme", "licen"))
            is_alone = not self._counts and not name.startswith("_")
            return is_alone or (is_prose and self._counts[ending] > 0)
        is_code = (
            ending in _CODE_ENDINGS
            and self._sizes[ending] < _CODE_BELOW_SHARE * self._sizes.total()
        )
        return ending not in self._opaque_endings and not is_code


def is_media_name(path: str) -> bool:
    return bool(media.kind_by_name(path)) or path.lower().endswith(".pdf")


def _is_opaque(path: str, ending: str, encoding: str | None) -> bool:
    """Whether it is in no format that has records. If its ending names one, it is just damaged."""
    if is_media_name(path):
        return True
    if ending in BY_ENDING or ending in _TEXT_ENDINGS:
        return False
    try:
        open_file(path, encoding, None)
    except NotText:
        return True
    return False


def _listed(paths: Sequence[str], left_out: tuple[str, ...] = ()) -> Iterator[tuple[str, bool]]:
    """Every file, and whether it was named rather than found in a folder."""
    for path in paths:
        if os.path.isdir(path):
            yield from ((file, False) for file in _walk(path, left_out))
        else:
            yield path, True


def _walk(folder: str, above: tuple[str, ...]) -> Iterator[str]:
    """Visible files, by name. Links are followed, except back to a folder above."""
    if len(above) > DEEPEST_FOLDER:
        raise InputError(f"{folder}: folders are over {DEEPEST_FOLDER} deep here. Flatten them")
    if (real := os.path.realpath(folder)) in above:
        return
    try:
        names = sorted(os.listdir(folder))
    except PermissionError:
        raise InputError(f"{folder}: you may not read it. Check its permissions") from None
    shards = _saved_shards(folder)
    yield from (os.path.join(folder, shard) for shard in shards)
    shard_folders = {os.path.dirname(shard) for shard in shards}
    for name in names:
        path = os.path.join(folder, name)
        if name.startswith(".") or name == "__MACOSX" or name in shard_folders:
            continue
        if os.path.isdir(path):
            yield from _walk(path, (*above, real))
        elif os.path.isfile(path) and not (shards and name.endswith(".arrow")):
            yield path


def _saved_shards(folder: str) -> list[str]:
    """Of a dataset that was saved here. Other Arrow files beside them are what `map` has cached."""
    names: list[str] = []
    with suppress(OSError, ValueError, LookupError, TypeError):
        state = json.loads(Path(folder, "state.json").read_bytes())
        names = [str(each["filename"]) for each in state["_data_files"]]
    for name in names:
        regular_size(os.path.join(folder, name))
    return names


def with_companions(paths: Sequence[str]) -> Iterator[str]:
    """The listed files, and any beside a named one that shares its stem or describes it."""
    named: dict[str, set[str]] = {}
    for path, is_named in _listed(paths):
        if not is_named:
            yield path
            continue
        folder, name = os.path.split(os.path.abspath(path))
        if name not in named.setdefault(folder, set()):
            named[folder].add(name)
            yield path
    for folder, names in named.items():
        stems = {stem_and_ending(name)[0] for name in names}
        for name in sorted(set(os.listdir(folder)) - names):
            is_wanted = stem_and_ending(name)[0] in stems or is_side_name(name)
            if is_wanted and os.path.isfile(path := os.path.join(folder, name)):
                yield path
