"""Makes a trial's changes in its view of the files, and so leaves the real ones alone."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Sequence
from contextlib import suppress

from .blocked import Blocked
from .caches import PARTIAL_ENDINGS, Caches
from .processes import is_outside
from .view import ResolvedPath, View, fail, is_within

_CHUNK_BYTES = 1 << 16


class Changes:
    def __init__(self, view: View, writable: Sequence[str], caches: Caches, scratch: str) -> None:
        """Real files in the `writable` folders are changed in place, and `caches` are added to."""
        self._view, self._writable, self._caches, self._scratch = view, writable, caches, scratch
        self._made: set[str] = set()  # the real paths that the trial has created

    def is_own(self, entry: ResolvedPath) -> bool:
        """Whether this trial created it."""
        is_made = entry.path in self._made or is_within(entry.path, self._scratch)
        return entry.source is None or is_made or _is_of_own_process(entry.path)

    def is_changed_in_place(self, entry: ResolvedPath) -> bool:
        is_working_file = entry.source == entry.path and self._caches.is_working_file(entry.path)
        return is_working_file or self._is_writable(entry)

    def remove_partial_downloads(self) -> None:
        for path in self._made:
            if path.endswith(PARTIAL_ENDINGS) and self._caches.is_working_file(path):
                with suppress(OSError):
                    os.unlink(path)

    def substitute(self, path: str, source: str | None) -> None:
        """Show `source` at this path, or hide the path if that is None."""
        entry = self._view.find(path)
        if source is None:
            self._clear(entry)
        self._view.sources[entry.path] = source
        if stat.S_ISDIR(entry.mode):
            self._view.forget_folders()

    def for_creating(self, entry: ResolvedPath, is_file: bool = True) -> str:
        """The path at which the kernel may create an entry. It fails by itself if one exists."""
        if entry.status:
            return entry.disk
        if not is_file and self._is_first_in_cache(entry):
            os.makedirs(os.path.dirname(entry.path), exist_ok=True)
            self._view.sources[entry.path] = entry.path
            self._stub(entry.path, stat.S_IFDIR)
            return entry.path
        if self.is_changed_in_place(entry) or (not is_file and self._is_new_in_cache(entry)):
            self._made.add(entry.path)
            return entry.disk
        self._check_folder_of(entry)
        overlay = self._clear(entry)
        self._view.sources[entry.path] = None
        return overlay

    def for_changing(self, entry: ResolvedPath, keeps_content: bool = True) -> str:
        """The path at which the kernel may change an entry. A real file is copied first."""
        if entry.source is None or not entry.status or self.is_changed_in_place(entry):
            return entry.source or entry.disk
        if stat.S_ISDIR(entry.mode):
            return self.merge(entry)
        overlay = self._clear(entry)
        if stat.S_ISLNK(entry.mode):
            os.symlink(os.readlink(entry.disk), overlay)
        elif stat.S_ISREG(entry.mode):
            _copy(entry.disk, overlay, entry.status, keeps_content)
        else:
            raise fail(errno.EPERM)
        self._view.sources[entry.path] = None
        return overlay

    def merge(self, folder: ResolvedPath) -> str:
        """Return the folder's overlay path, and create that if necessary."""
        overlay = self._view.overlay(folder.path)
        if folder.source is not None and folder.path not in self._view.merged:
            if not os.path.isdir(overlay):
                self.merge(self._folder_of(folder))
                os.mkdir(overlay)
            os.chmod(overlay, stat.S_IMODE(folder.mode) | stat.S_IRWXU)
            self._view.merged.add(folder.path)
            self._view.forget_folders()
        return overlay

    def for_listing(self, folder: ResolvedPath) -> str:
        if folder.source is None or (folder.source == folder.path and folder.disk == folder.path):
            return folder.disk
        overlay, sources = self.merge(folder), self._view.sources
        stale = set(os.listdir(overlay))
        for child in os.scandir(folder.source or "/"):
            path = f"{folder.path}/{child.name}"
            if child.name in stale:
                stale.remove(child.name)
            elif sources.get(path, path) is not None:
                kind = stat.S_IFDIR if child.is_dir(follow_symlinks=False) else stat.S_IFREG
                _make_stub(f"{overlay}/{child.name}", stat.S_IFLNK if child.is_symlink() else kind)
        for name in stale:
            if f"{folder.path}/{name}" not in sources:
                with suppress(OSError):
                    _remove(f"{overlay}/{name}")
        return overlay

    def remove(self, entry: ResolvedPath, is_folder: bool) -> None:
        remove = os.rmdir if is_folder else os.unlink
        if not stat.S_ISREG(entry.mode):
            self._view.forget_folders()
        if self._is_removed_in_place(entry):
            remove(entry.path)
        elif not entry.status:
            raise fail(errno.ENOENT)
        else:
            self._check_folder_of(entry)
            remove(self._placeholder(entry))
            self._forget(entry)
            self._view.sources[entry.path] = None

    def rename(self, old: ResolvedPath, new: ResolvedPath) -> None:
        """A real file is not copied: it becomes the source of its new name."""
        if not old.status:
            raise fail(errno.ENOENT)
        if old.path == new.path:
            return
        view = self._view
        is_old_real = self._is_removed_in_place(old)
        is_download = is_old_real and not stat.S_ISDIR(old.mode)
        is_new_real = self._is_writable(new) or (
            is_download and (self.is_changed_in_place(new) or self._is_new_in_cache(new))
        )
        if not is_new_real and not self._is_writable(old):
            is_old_real = False
        below = self._entries_below(old)
        if is_new_real and not is_old_real:
            if stat.S_ISDIR(old.mode) and (old.source or any(below.values())):
                raise fail(errno.EXDEV)  # callers fall back on copying
            self.for_changing(old)
            old = view.find(old.path)
        for entry, is_real in ((old, is_old_real), (new, is_new_real)):
            if not is_real:
                self._check_folder_of(entry)
        os.rename(
            old.path if is_old_real else self._placeholder(old),
            new.path if is_new_real else self._placeholder(new),
        )
        if is_new_real and not new.status and self.is_own(old):
            self._made.add(new.path)
        merged = [path for path in view.merged if is_within(path, old.path)]
        if not is_old_real:
            self._forget(old)
            view.sources[old.path] = None
        if not is_new_real:
            self._forget(new)
            view.sources[new.path] = None if is_old_real else old.source
            view.sources.update({new.path + p[len(old.path) :]: s for p, s in below.items()})
            view.merged.update(new.path + path[len(old.path) :] for path in merged)
        if not stat.S_ISREG(old.mode) or stat.S_ISLNK(new.mode):
            view.forget_folders()

    def _is_writable(self, entry: ResolvedPath) -> bool:
        return entry.source == entry.path and (
            _is_of_own_process(entry.path) or any(is_within(entry.path, f) for f in self._writable)
        )

    def _is_new_in_cache(self, entry: ResolvedPath) -> bool:
        return entry.source == entry.path and not entry.status and self._caches.is_entry(entry.path)

    def _is_first_in_cache(self, entry: ResolvedPath) -> bool:
        """Whether this is the first entry of a cache whose folder exists only in the overlay."""
        is_untouched = entry.source is None and entry.path not in self._view.sources
        return is_untouched and self._caches.is_top_entry(entry.path)

    def _is_removed_in_place(self, entry: ResolvedPath) -> bool:
        """A trial may remove from a cache only what it has put there."""
        is_made = entry.source == entry.path == entry.disk and entry.path in self._made
        return is_made or self._is_writable(entry)

    def _placeholder(self, entry: ResolvedPath) -> str:
        """An overlay entry whose removal or renaming fails exactly when the real one's would."""
        if entry.source is None:
            return entry.disk
        if not entry.status:
            return self._clear(entry)
        if stat.S_ISDIR(entry.mode):
            self.merge(entry)
            return self.for_listing(self._view.find(entry.path))
        return self._stub(entry.path, stat.S_IFMT(entry.mode))

    def _stub(self, path: str, kind: int) -> str:
        self.merge(self._view.find(path.rpartition("/")[0]))
        with suppress(FileExistsError):
            _make_stub(self._view.overlay(path), kind)
        return self._view.overlay(path)

    def _clear(self, entry: ResolvedPath) -> str:
        """The overlay path, with its parent created and any stub removed."""
        self.merge(self._folder_of(entry))
        overlay = self._view.overlay(entry.path)
        with suppress(FileNotFoundError):
            _remove(overlay)
        return overlay

    def _entries_below(self, entry: ResolvedPath) -> dict[str, str | None]:
        entries = self._view.sources.items() if stat.S_ISDIR(entry.mode) else ()
        return {path: source for path, source in entries if path.startswith(f"{entry.path}/")}

    def _forget(self, entry: ResolvedPath) -> None:
        if stat.S_ISDIR(entry.mode):
            for path in self._entries_below(entry):
                del self._view.sources[path]
            self._view.merged -= {path for path in self._view.merged if is_within(path, entry.path)}
            self._view.forget_folders()

    def _folder_of(self, entry: ResolvedPath) -> ResolvedPath:
        return self._view.find(entry.path.rpartition("/")[0])

    def _check_folder_of(self, entry: ResolvedPath) -> None:
        """Fail if the real run would have no permission to write in the folder."""
        source = self._folder_of(entry).source
        if source is not None and not os.access(source or "/", os.W_OK):
            raise fail(errno.EACCES)


def _is_of_own_process(path: str) -> bool:
    pid = path.split("/")[2] if path.startswith("/proc/") else ""
    return pid.isdigit() and not is_outside(int(pid))


def _make_stub(path: str, kind: int) -> None:
    if kind == stat.S_IFDIR:
        os.mkdir(path)
    elif kind == stat.S_IFLNK:
        os.symlink("stub", path)
    else:
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))


def _remove(path: str) -> None:
    (os.rmdir if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink)(path)


def _copy(source: str, overlay: str, status: os.stat_result, keeps_content: bool) -> None:
    disk = os.statvfs(os.path.dirname(overlay))
    if keeps_content and status.st_blocks * 512 > disk.f_bavail * disk.f_frsize / 2:
        action = f"changes {source}, and the temporary folder ($TMPDIR) has no room for a copy"
        raise Blocked(action, "allow_writes")
    with open(overlay, "wb") as copy:
        if keeps_content:
            with open(source, "rb", buffering=0) as real:
                _copy_data(real.fileno(), copy.fileno())
    os.chmod(overlay, stat.S_IMODE(status.st_mode))
    os.utime(overlay, ns=(status.st_atime_ns, status.st_mtime_ns))


def _copy_data(real: int, copy: int) -> None:
    """Copy sparsely: a memory map or a database may be terabytes long, and nearly empty."""
    size_bytes, at = os.fstat(real).st_size, 0
    while at < size_bytes:
        try:
            at = os.lseek(real, at, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:  # only a hole is left
                break
        if not (chunk := os.pread(real, _CHUNK_BYTES, at)):
            break
        at += os.pwrite(copy, chunk, at)
    os.ftruncate(copy, size_bytes)
