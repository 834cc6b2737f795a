"""Folders and lists of images, sound, video and any other files, by whole files."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator, Sequence

from memguard._corpus.readers import media
from memguard._corpus.readers.base import Place, Reader
from memguard._corpus.readers.members import Member, Members
from memguard._corpus.readers.metadata import SideFile
from memguard._corpus.source import OnProgress, regular_size


class FilesReader(Reader):
    """`list_paths` gives the files under the folder `top`, one at a time."""

    format, title, record_name = "files", "folder", "file"
    can_repeat = False

    def __init__(self, top: str, list_paths: Callable[[], Iterator[str]], size_bytes: int) -> None:
        self._list_paths, self._size_bytes = list_paths, size_bytes
        super().__init__(top)

    def sizes(self, on_progress: OnProgress) -> Iterator[list[int]]:
        self._members = Members(self._measured(on_progress), is_ordered=False)
        self.pinned = self._members.one_of_each_folder()
        return self._members.sizes()

    def keep(self, indexes: Sequence[int], scratch_path: str, on_progress: OnProgress) -> None:
        kept = set(indexes)
        self._side_files = {
            name: SideFile(self._real(name), name, self._members, kept, f"{scratch_path}.{number}")
            for number, name in self._members.side_files().items()
        }

    def write(self, indexes: Sequence[int], place: Place) -> None:
        for name in self._members.of_records(indexes).values():
            shutil.copyfile(self._real(name), place(self._real(name)))
        chosen = set(indexes)
        for name, side_file in self._side_files.items():
            side_file.write(chosen, place(self._real(name)))

    def name_of(self, index: int) -> str:
        return f"the file {self._members.name_of(index)}"

    def _stored_bytes(self) -> int:
        return self._size_bytes

    def _real(self, name: str) -> str:
        return os.path.join(self.path, name)

    def _measured(self, on_progress: OnProgress) -> Iterator[Member]:
        done_bytes, prefix = 0, os.path.join(self.path, "")
        for path in self._list_paths():
            name = os.path.abspath(path).removeprefix(prefix)
            size_bytes = stored_bytes = regular_size(path)
            if kind := media.kind_by_name(name):
                with open(path, "rb") as file:
                    size_bytes = max(
                        size_bytes, media.decoded_bytes(kind, file, name, self.findings)
                    )
            self.decoded_bytes += size_bytes - stored_bytes
            done_bytes += stored_bytes
            on_progress(done_bytes, max(self.stored_bytes, done_bytes, 1))
            yield Member(name, size_bytes)
