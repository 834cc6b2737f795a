"""Makes a trial's changes in its view of the files, and so leaves the real ones alone."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Sequence
from contextlib import suppress

from .caches import PARTIAL_ENDINGS, Caches
from .processes import is_outside
from .refusal import Refused
from .view import Spot, View, fail, is_within

_CHUNK_BYTES = 1 << 16


class Changes:
    def __init__(self, view: View, writable: Sequence[str], caches: Caches, scratch: str) -> None:
        """Real files in the `writable` folders are changed in place, and `caches` are added to."""
        self._view, self._writable, self._caches, self._scratch = view, writable, caches, scratch
        self._made: set[str] = set()  # the real paths that the trial has created

    def is_own(self, spot: Spot) -> bool:
        """Whether it came to be in this trial."""
        is_made = spot.path in self._made or is_within(spot.path, self._scratch)
        return spot.source is None or is_made or _is_of_own_process(spot.path)

    def is_changed_in_place(self, spot: Spot) -> bool:
        is_working_file = spot.source == spot.path and self._caches.is_working_file(spot.path)
        return is_working_file or self._is_writable(spot)

    def remove_partial_downloads(self) -> None:
        for path in self._made:
            if path.endswith(PARTIAL_ENDINGS) and self._caches.is_working_file(path):
                with suppress(OSError):
                    os.unlink(path)

    def substitute(self, path: str, source: str | None) -> None:
        """Show `source` at this path, or nothing."""
        spot = self._view.find(path)
        if source is None:
            self._clear(spot)
        self._view.sources[spot.path] = source
        if stat.S_ISDIR(spot.mode):
            self._view.forget_folders()

    def for_creating(self, spot: Spot, is_file: bool = True) -> str:
        """Where the kernel may make a new entry. It fails by itself if there is one."""
        if spot.status:
            return spot.disk
        if not is_file and self._is_first_in_cache(spot):
            os.makedirs(os.path.dirname(spot.path), exist_ok=True)
            self._view.sources[spot.path] = spot.path
            self._stub(spot.path, stat.S_IFDIR)
            return spot.path
        if self.is_changed_in_place(spot) or (not is_file and self._is_new_in_cache(spot)):
            self._made.add(spot.path)
            return spot.disk
        self._check_folder_of(spot)
        twin = self._clear(spot)
        self._view.sources[spot.path] = None
        return twin

    def for_changing(self, spot: Spot, keeps_content: bool = True) -> str:
        """Where the kernel may change an entry: a real one is copied first."""
        if spot.source is None or not spot.status or self.is_changed_in_place(spot):
            return spot.source or spot.disk
        if stat.S_ISDIR(spot.mode):
            return self.merge(spot)
        twin = self._clear(spot)
        if stat.S_ISLNK(spot.mode):
            os.symlink(os.readlink(spot.disk), twin)
        elif stat.S_ISREG(spot.mode):
            _copy(spot.disk, twin, spot.status, keeps_content)
        else:
            raise fail(errno.EPERM)
        self._view.sources[spot.path] = None
        return twin

    def merge(self, folder: Spot) -> str:
        """The folder's twin, which is made if need be."""
        twin = self._view.twin(folder.path)
        if folder.source is not None and folder.path not in self._view.merged:
            if not os.path.isdir(twin):
                self.merge(self._folder_of(folder))
                os.mkdir(twin)
            os.chmod(twin, stat.S_IMODE(folder.mode) | stat.S_IRWXU)
            self._view.merged.add(folder.path)
            self._view.forget_folders()
        return twin

    def for_listing(self, folder: Spot) -> str:
        if folder.source is None or (folder.source == folder.path and folder.disk == folder.path):
            return folder.disk
        twin, sources = self.merge(folder), self._view.sources
        stale = set(os.listdir(twin))
        for entry in os.scandir(folder.source or "/"):
            path = f"{folder.path}/{entry.name}"
            if entry.name in stale:
                stale.remove(entry.name)
            elif sources.get(path, path) is not None:
                kind = stat.S_IFDIR if entry.is_dir(follow_symlinks=False) else stat.S_IFREG
                _make_stub(f"{twin}/{entry.name}", stat.S_IFLNK if entry.is_symlink() else kind)
        for name in stale:
            if f"{folder.path}/{name}" not in sources:
                with suppress(OSError):
                    _remove(f"{twin}/{name}")
        return twin

    def remove(self, spot: Spot, is_folder: bool) -> None:
        remove = os.rmdir if is_folder else os.unlink
        if not stat.S_ISREG(spot.mode):
            self._view.forget_folders()
        if self._is_removed_in_place(spot):
            remove(spot.path)
        elif not spot.status:
            raise fail(errno.ENOENT)
        else:
            self._check_folder_of(spot)
            remove(self._stand_in(spot))
            self._forget(spot)
            self._view.sources[spot.path] = None

    def rename(self, old: Spot, new: Spot) -> None:
        """A real file is not copied: its new name gets it as a source."""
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
                raise fail(errno.EXDEV)  # on which callers copy it
            self.for_changing(old)
            old = view.find(old.path)
        for spot, is_real in ((old, is_old_real), (new, is_new_real)):
            if not is_real:
                self._check_folder_of(spot)
        os.rename(
            old.path if is_old_real else self._stand_in(old),
            new.path if is_new_real else self._stand_in(new),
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

    def _is_writable(self, spot: Spot) -> bool:
        return spot.source == spot.path and (
            _is_of_own_process(spot.path) or any(is_within(spot.path, f) for f in self._writable)
        )

    def _is_new_in_cache(self, spot: Spot) -> bool:
        return spot.source == spot.path and not spot.status and self._caches.is_entry(spot.path)

    def _is_first_in_cache(self, spot: Spot) -> bool:
        """The cache's own folder is so far only the trial's. It becomes real with an entry."""
        is_untouched = spot.source is None and spot.path not in self._view.sources
        return is_untouched and self._caches.is_top_entry(spot.path)

    def _is_removed_in_place(self, spot: Spot) -> bool:
        """From a cache, a trial takes away only what it has put there."""
        is_made = spot.source == spot.path == spot.disk and spot.path in self._made
        return is_made or self._is_writable(spot)

    def _stand_in(self, spot: Spot) -> str:
        """The twin, made so that removing or renaming it fails just if the real call would."""
        if spot.source is None:
            return spot.disk
        if not spot.status:
            return self._clear(spot)
        if stat.S_ISDIR(spot.mode):
            self.merge(spot)
            return self.for_listing(self._view.find(spot.path))
        return self._stub(spot.path, stat.S_IFMT(spot.mode))

    def _stub(self, path: str, kind: int) -> str:
        self.merge(self._view.find(path.rpartition("/")[0]))
        with suppress(FileExistsError):
            _make_stub(self._view.twin(path), kind)
        return self._view.twin(path)

    def _clear(self, spot: Spot) -> str:
        """The twin, with a folder to be in and no stub in its way."""
        self.merge(self._folder_of(spot))
        twin = self._view.twin(spot.path)
        with suppress(FileNotFoundError):
            _remove(twin)
        return twin

    def _entries_below(self, spot: Spot) -> dict[str, str | None]:
        entries = self._view.sources.items() if stat.S_ISDIR(spot.mode) else ()
        return {path: source for path, source in entries if path.startswith(f"{spot.path}/")}

    def _forget(self, spot: Spot) -> None:
        if stat.S_ISDIR(spot.mode):
            for path in self._entries_below(spot):
                del self._view.sources[path]
            self._view.merged -= {path for path in self._view.merged if is_within(path, spot.path)}
            self._view.forget_folders()

    def _folder_of(self, spot: Spot) -> Spot:
        return self._view.find(spot.path.rpartition("/")[0])

    def _check_folder_of(self, spot: Spot) -> None:
        """What the real run could not do, a trial cannot."""
        source = self._folder_of(spot).source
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


def _copy(source: str, twin: str, status: os.stat_result, keeps_content: bool) -> None:
    disk = os.statvfs(os.path.dirname(twin))
    if keeps_content and status.st_blocks * 512 > disk.f_bavail * disk.f_frsize / 2:
        action = f"changes {source}, and the temporary folder ($TMPDIR) has no room for a copy"
        raise Refused(action, "allow_writes")
    with open(twin, "wb") as copy:
        if keeps_content:
            with open(source, "rb", buffering=0) as real:
                _copy_data(real.fileno(), copy.fileno())
    os.chmod(twin, stat.S_IMODE(status.st_mode))
    os.utime(twin, ns=(status.st_atime_ns, status.st_mtime_ns))


def _copy_data(real: int, copy: int) -> None:
    """Holes stay holes: a memory map or a database may be terabytes long, and nearly empty."""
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
