"""Turns each system call that names a file into one on the trial's view of the files."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable
from typing import NamedTuple

from .blocked import Blocked
from .changes import Changes
from .ptrace import Call
from .syscalls import AT_EMPTY_PATH, AT_FDCWD, FILE_CALLS
from .view import ResolvedPath, View, fail

_AT_SYMLINK_NOFOLLOW, _AT_REMOVEDIR, _AT_SYMLINK_FOLLOW = 0x100, 0x200, 0x400
_RENAME_NOREPLACE = 1
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_EXCLUSIVE = os.O_CREAT | os.O_EXCL


class _Path(NamedTuple):
    """The positions of a path's arguments."""

    folder_at: int | None
    text_at: int | None
    follows: bool


class Calls:
    """A method gives the call's result, or None to let the kernel go on with it."""

    def __init__(
        self,
        view: View,
        changes: Changes,
        # Gets the thread, the path, and whether it is a read.
        on_access: Callable[[int, ResolvedPath, bool], None],
        *,
        allows_network: bool,
    ) -> None:
        self._view, self._changes, self._allows_network = view, changes, allows_network
        self._on_access = on_access
        self._table = {
            number: (getattr(self, f"_{name}"), letters.find("f"), _paths(letters))
            for number, (_, name, letters) in FILE_CALLS.items()
        }

    def handle(self, call: Call) -> int | None:
        method, flags_at, paths = self._table[call.number]
        result: int | None = method(call, call.integer(flags_at) if flags_at >= 0 else 0, *paths)
        return result

    def find(self, call: Call, text: str) -> ResolvedPath:
        """Resolve a path that is not directly an argument of the call, such as a socket's."""
        return self._find(call, _Path(None, None, True), text, True)

    def _find(
        self, call: Call, path: _Path, text: str, follows: bool, reads: bool = False
    ) -> ResolvedPath:
        if not text:
            raise fail(errno.ENOENT)
        written = text if text[0] == "/" else f"{self._start_of(call, path)}/{text}"
        known = self._view.visible_path(written)
        entry = self._view.find(known.rstrip("/"), follows or text[-1] == "/", call.thread)
        self._on_access(call.thread, entry, reads and stat.S_ISREG(entry.mode))
        return entry if known == written else entry._replace(is_plain=False)

    @staticmethod
    def _start_of(call: Call, path: _Path) -> str:
        folder = AT_FDCWD if path.folder_at is None else call.integer(path.folder_at)
        link = "cwd" if folder == AT_FDCWD else f"fd/{folder}"
        try:
            return os.readlink(f"/proc/{call.thread}/{link}")
        except FileNotFoundError:
            raise fail(errno.EBADF) from None

    @staticmethod
    def _text(call: Call, path: _Path) -> str:
        return "" if path.text_at is None else call.text(path.text_at)

    @staticmethod
    def _send(call: Call, path: _Path, text: str, entry: ResolvedPath, disk: str) -> None:
        if not entry.is_plain or disk != (entry.path or "/"):
            assert path.text_at is not None
            call.replace(path.text_at, disk + "/" * text.endswith("/"))

    def _lookup(self, call: Call, flags: int, path: _Path) -> int | None:
        text = self._text(call, path)
        if text:
            entry = self._find(call, path, text, path.follows and not flags & _AT_SYMLINK_NOFOLLOW)
            if not entry.status:
                return -errno.ENOENT
            if stat.S_ISDIR(entry.mode) and entry.source != entry.path:
                # The folder that `open` would give.
                entry = entry._replace(disk=self._changes.merge(entry))
            self._send(call, path, text, entry, entry.disk)
        return None

    def _open(self, call: Call, flags: int, path: _Path) -> None:
        text, changes = self._text(call, path), self._changes
        follows = not flags & os.O_NOFOLLOW and flags & _EXCLUSIVE != _EXCLUSIVE
        reads = not flags & (os.O_WRONLY | os.O_TRUNC | os.O_PATH)
        entry = self._find(call, path, text, follows, reads)
        disk = entry.disk
        if not entry.status:
            if not flags & os.O_CREAT:
                raise fail(errno.ENOENT)
            disk = changes.for_creating(entry)
        elif flags & _EXCLUSIVE == _EXCLUSIVE:
            raise fail(errno.EEXIST)
        elif stat.S_ISDIR(entry.mode):  # opening a folder for writing is O_TMPFILE
            disk = changes.for_changing(entry) if flags & _WRITING else changes.for_listing(entry)
        elif stat.S_ISFIFO(entry.mode) and not flags & os.O_PATH:  # even a read changes a pipe
            if not self._allows_network and not changes.is_own(entry):
                raise Blocked(f"opens the pipe {entry.path}")
        elif flags & _WRITING and stat.S_IFMT(entry.mode) in (stat.S_IFREG, stat.S_IFBLK):
            if not os.access(entry.disk, os.W_OK):
                raise fail(errno.EACCES)
            disk = changes.for_changing(entry, keeps_content=not flags & os.O_TRUNC)
        self._send(call, path, text, entry, disk)

    def _creat(self, call: Call, _flags: int, path: _Path) -> None:
        self._open(call, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, path)

    def _chdir(self, call: Call, _flags: int, path: _Path) -> None:
        text = self._text(call, path)
        entry = self._find(call, path, text, True)
        is_moved = stat.S_ISDIR(entry.mode) and entry.source != entry.path
        disk = self._changes.merge(entry) if is_moved else entry.source or entry.disk
        self._send(call, path, text, entry, disk)

    def _getcwd(self, call: Call, _flags: int) -> int | None:
        disk = os.readlink(f"/proc/{call.thread}/cwd")
        known = self._view.visible_path(disk)
        if known == disk or disk.endswith(" (deleted)"):
            return None
        content = os.fsencode(known) + b"\0"
        if len(content) > call.argument(1):
            return -errno.ERANGE
        call.write(call.argument(0), content)
        return len(content)

    def _change(self, call: Call, flags: int, path: _Path) -> int | None:
        if text := self._text(call, path):
            entry = self._find(call, path, text, path.follows and not flags & _AT_SYMLINK_NOFOLLOW)
            if not entry.status:
                return -errno.ENOENT
            self._send(call, path, text, entry, self._changes.for_changing(entry))
            return None
        if path.folder_at is None:
            return -errno.ENOENT
        # A descriptor that was opened for reading still refers to the real file, so drop the
        # change.
        disk = self._start_of(call, path)
        if self._view.visible_path(disk) != disk or disk[0] != "/" or disk.endswith(" (deleted)"):
            return None
        return None if self._changes.is_changed_in_place(self._view.find(disk)) else 0

    def _create(self, call: Call, _flags: int, path: _Path, is_file: bool = False) -> None:
        text = self._text(call, path)
        entry = self._find(call, path, text.rstrip("/") or text, False)
        self._send(call, path, text, entry, self._changes.for_creating(entry, is_file))

    def _mknod(self, call: Call, _flags: int, path: _Path) -> None:
        self._create(call, 0, path, is_file=True)

    def _link(self, call: Call, flags: int, old: _Path, new: _Path) -> None:
        text = self._text(call, old)
        if not text and flags & AT_EMPTY_PATH:
            raise fail(errno.ENOENT)  # as for any user but root; callers fall back on /proc
        entry = self._find(call, old, text, bool(flags & _AT_SYMLINK_FOLLOW))
        self._send(call, old, text, entry, self._changes.for_changing(entry))
        self._create(call, 0, new, is_file=True)

    def _unlink(self, call: Call, flags: int, path: _Path) -> int:
        self._changes.remove(self._entry(call, path), is_folder=bool(flags & _AT_REMOVEDIR))
        return 0

    def _rmdir(self, call: Call, _flags: int, path: _Path) -> int:
        return self._unlink(call, _AT_REMOVEDIR, path)

    def _rename(self, call: Call, flags: int, old: _Path, new: _Path) -> int:
        if flags & ~_RENAME_NOREPLACE:
            return -errno.EINVAL  # as on a file system without RENAME_EXCHANGE
        entries = self._entry(call, old), self._entry(call, new)
        if flags and entries[0].status and entries[1].status:
            return -errno.EEXIST
        self._changes.rename(*entries)
        return 0

    def _entry(self, call: Call, path: _Path) -> ResolvedPath:
        text = self._text(call, path)
        if text and text.rstrip("/").rpartition("/")[2] in ("", ".", ".."):
            raise fail(errno.EINVAL)
        return self._find(call, path, text.rstrip("/"), False)


def _paths(letters: str) -> list[_Path]:
    if letters == "d":
        return [_Path(0, None, True)]
    return [
        _Path(at - 1 if letters[:at].endswith("d") else None, at, letter == "p")
        for at, letter in enumerate(letters)
        if letter in "pl"
    ]
