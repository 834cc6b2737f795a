"""Saves what a build wrote while it started, and gives each forked trial a clean copy of that."""

from __future__ import annotations

import errno
import os
import stat
from contextlib import suppress

from .changes import Changes
from .view import View, fail

_MOST_SAVED_BYTES = 64 << 20  # more would take as long to copy as a start-up saves


class State:
    def __init__(self, view: View, folders: list[str], saved: str) -> None:
        self._view, self._folders, self._saved = view, folders, saved

    def save(self) -> None:
        """Raises `OSError`, and keeps what was saved before, if the files cannot be copied."""
        if sum(map(_size_bytes, self._folders)) > _MOST_SAVED_BYTES:
            raise fail(errno.EFBIG)
        partial = f"{self._saved}.partial"
        remove_tree(partial)
        os.mkdir(partial)
        for number, folder in enumerate(self._folders):
            _copy_tree(folder, f"{partial}/{number}")
        remove_tree(self._saved)
        os.rename(partial, self._saved)
        self._sources, self._merged = dict(self._view.sources), set(self._view.merged)

    def restore(self) -> None:
        for number, folder in enumerate(self._folders):
            remove_tree(folder)
            _copy_tree(f"{self._saved}/{number}", folder)
        self._view.sources, self._view.merged = dict(self._sources), set(self._merged)
        self._view.forget_folders()


def keep_bytecode(view: View, kept: str) -> None:
    """Real modules are compiled once for all trials, as they are once for all real runs."""
    for path, source in view.sources.items():
        package, is_cached, name = path.rpartition("/__pycache__/")
        if source is None and is_cached and name.endswith(".pyc"):
            with suppress(OSError):
                if view.find(package).source == package:
                    os.makedirs(f"{kept}{package}/__pycache__", exist_ok=True)
                    os.replace(view.twin(path), kept + path)
                    view.sources[path] = kept + path


def show_bytecode(changes: Changes, kept: str) -> None:
    for folder, _, names in os.walk(kept):
        real = folder[len(kept) :]
        with suppress(OSError):
            if names and not os.path.isdir(real):
                changes.substitute(real, folder)
            else:
                for name in names:
                    changes.substitute(f"{real}/{name}", f"{folder}/{name}")


def remove_tree(folder: str) -> None:
    """Whatever modes the build gave its folders."""
    if os.path.isdir(folder):
        os.chmod(folder, stat.S_IRWXU)
        for entry in list(os.scandir(folder)):
            (remove_tree if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.path)
        os.rmdir(folder)


def _size_bytes(folder: str) -> int:
    size_bytes = 0
    for entry in os.scandir(folder) if os.path.isdir(folder) else ():
        if entry.is_dir(follow_symlinks=False):
            size_bytes += _size_bytes(entry.path)
        elif entry.is_symlink() or (entry.is_file() and os.access(entry.path, os.R_OK)):
            size_bytes += entry.stat(follow_symlinks=False).st_size
        else:
            raise fail(errno.EOPNOTSUPP)
    return size_bytes


def _copy_tree(folder: str, copy: str) -> None:
    import shutil  # only a build that starts slowly needs it

    if os.path.isdir(folder):
        shutil.copytree(folder, copy, symlinks=True)
