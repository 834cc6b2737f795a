"""The file tree as a trial sees it: the real one, with the sample and the trial's changes on top.

Every path has a source, the real path that holds its content. That is usually the path itself, and
for the input it is the sample. A path with no source is the trial's own: it is in the overlay, a
scratch tree of the same shape, or does not exist. A folder that has both kinds of entry is merged.
When it is listed, its overlay folder gets an empty stub for each real entry, so that the kernel can
do the listing.
"""

from __future__ import annotations

import errno
import os
import stat
from typing import NamedTuple

from . import _memguard_status as proc

SHARED_MEMORY = "/dev/shm"
_MAX_LINKS = 40  # as in Linux


class ResolvedPath(NamedTuple):
    """Where a path leads. The root's path is empty."""

    path: str  # as the trial sees it, with links resolved
    source: str | None
    disk: str  # the path to give the kernel
    status: os.stat_result | None  # None if nothing is there
    is_plain: bool  # the path as the trial wrote it needs no rewriting

    @property
    def mode(self) -> int:
        return self.status.st_mode if self.status else 0


def fail(number: int) -> OSError:
    return OSError(number, os.strerror(number))


class View:
    def __init__(self, scratch: str, memory_scratch: str) -> None:
        """What is written to /dev/shm goes to `memory_scratch`, so that it still takes memory."""
        self._scratch, self._memory_scratch = scratch, memory_scratch
        self.sources: dict[str, str | None] = {"": ""}  # each also applies to the paths below it
        self.merged: set[str] = set()
        self._folders: dict[str, ResolvedPath] = {}  # by the path as written

    def overlay(self, path: str) -> str:
        if is_within(path, SHARED_MEMORY):
            return self._memory_scratch + path[len(SHARED_MEMORY) :]
        return self._scratch + path

    def visible_path(self, disk: str) -> str:
        """The trial's name for a path that came from the kernel, which may be in the overlay."""
        if is_within(disk, self._scratch):
            return disk[len(self._scratch) :] or "/"
        if is_within(disk, self._memory_scratch):
            return SHARED_MEMORY + disk[len(self._memory_scratch) :]
        return disk

    def forget_folders(self) -> None:
        """Call it whenever a folder or a link has moved, gone or been merged."""
        self._folders.clear()

    def find(
        self, path: str, follows: bool = False, thread: int = 0, depth: int = 0
    ) -> ResolvedPath:
        """`path` is absolute. Raises what the kernel would if a folder on the way is missing."""
        if not path:
            return self._spot("", "", True)
        written, _, name = path.rpartition("/")
        folder = self._folders.get(written)
        if folder is None:
            folder = self.find(written, True, thread, depth)
            if not stat.S_ISDIR(folder.mode):
                raise fail(errno.ENOTDIR if folder.status else errno.ENOENT)
            if not written.startswith(("/proc", "/dev")) and not folder.path.startswith("/proc"):
                self._folders[written] = folder  # /proc and /dev differ between processes
        if name in ("", "."):
            return folder
        if name == "..":
            above = self.find(folder.path.rpartition("/")[0])
            return above._replace(is_plain=above.is_plain and folder.is_plain)
        entry = self.child(folder, name)
        is_followed = follows and stat.S_ISLNK(entry.mode)
        return self._followed(entry, thread, depth) if is_followed else entry

    def child(self, folder: ResolvedPath, name: str) -> ResolvedPath:
        path = f"{folder.path}/{name}"
        inherited = None if folder.source is None else f"{folder.source}/{name}"
        return self._spot(path, self.sources.get(path, inherited), folder.is_plain)

    def _spot(self, path: str, source: str | None, is_plain: bool) -> ResolvedPath:
        disk = self.overlay(path) if source is None or path in self.merged else source or "/"
        try:
            status = os.lstat(disk)
        except FileNotFoundError:
            status = None
        return ResolvedPath(path, source, disk, status, is_plain and source == path)

    def _followed(self, link: ResolvedPath, thread: int, depth: int) -> ResolvedPath:
        if depth >= _MAX_LINKS:
            raise fail(errno.ELOOP)
        if link.path in ("/proc/self", "/proc/thread-self"):
            target = self._own_proc(thread, link.path)
        else:
            target = os.readlink(link.disk)
        is_plain = link.is_plain
        if link.path.startswith("/proc/") and link.path.count("/") > 2:
            if not target.startswith("/") or target.endswith(" (deleted)"):
                return link._replace(status=os.stat(link.disk))  # a pipe, or a file with no name
            is_plain &= self.visible_path(target) == target
        if not target.startswith("/"):
            target = f"{link.path.rpartition('/')[0]}/{target}"
        entry = self.find(self.visible_path(target), True, thread, depth + 1)
        return entry._replace(is_plain=entry.is_plain and is_plain)

    @staticmethod
    def _own_proc(thread: int, link: str) -> str:
        pid = proc.pid_of(thread)
        return f"{pid}" if link == "/proc/self" else f"{pid}/task/{thread}"


def is_within(path: str, folder: str) -> bool:
    return path.startswith(folder) and path[len(folder) : len(folder) + 1] in ("", "/")
