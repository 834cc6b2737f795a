"""Sends a trial's Python-level writes to a scratch copy of the file tree.

The usual calls are redirected, so that a build can write its output and read it back. An audit hook
stands behind them, and fails any other write to the user's files.
"""

import builtins
import errno
import functools
import io
import os
import sys
from collections.abc import Callable
from typing import Any

_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# For each event, where its paths are, each with where the folder is that it is relative to.
_CHANGES: dict[str, list[tuple[int, int | None]]] = {
    "os.remove": [(0, 1)],
    "os.rmdir": [(0, 1)],
    "os.mkdir": [(0, 2)],
    "os.rename": [(0, 2), (1, 3)],
    "os.link": [(0, 2), (1, 3)],
    "os.symlink": [(1, 2)],
    "os.truncate": [(0, None)],
    "os.chmod": [(0, 2)],
    "os.chown": [(0, 3)],
    "os.utime": [(0, 3)],
    "shutil.rmtree": [(0, None)],
    "sqlite3.connect": [(0, None)],
}

_overlay = ""
_writable: tuple[str, ...] = ()
_lstat, _mkdir, _open, _readlink = os.lstat, os.mkdir, io.open, os.readlink


def protect(overlay: str, writable: list[str]) -> None:
    global _overlay, _writable
    _overlay, _writable = overlay, tuple(folder.rstrip(os.sep) + os.sep for folder in writable)
    builtins.open = io.open = _redirected(_open, _for_open)
    os.open = _redirected(os.open, _for_os_open)
    os.mkdir = _redirected(_mkdir, _for_mkdir)
    for name in ("stat", "listdir", "scandir", "chmod", "utime", "access"):
        setattr(os, name, _redirected(getattr(os, name), lambda path, *_, **__: _if_copied(path)))
    os.lstat = _redirected(_lstat, lambda path, **_: _if_copied(path))
    for name in ("remove", "unlink", "rmdir"):
        setattr(os, name, _removing(getattr(os, name)))
    for name in ("rename", "replace"):
        setattr(os, name, _renaming(getattr(os, name)))
    sys.addaudithook(_refuse_writes)


class _Call:
    """Not a function, so that it stays unbound as a class's attribute, as a built-in does."""

    def __init__(self, original: Callable[..., Any], call: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original)
        self._call = call

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._call(*arguments, **options)

    def __reduce__(self) -> str:
        return str(vars(self)["__name__"])


def _redirected(original: Callable[..., Any], choose: Callable[..., Any]) -> Any:
    def call(*arguments: Any, **options: Any) -> Any:
        if "file" in options:
            arguments = (options.pop("file"), *arguments)
        if arguments and options.get("dir_fd") is None:
            arguments = (choose(*arguments, **options), *arguments[1:])
        return original(*arguments, **options)

    return _Call(original, call)


def _removing(original: Callable[..., Any]) -> Any:
    def call(path: Any, **options: Any) -> None:
        chosen = path if options.get("dir_fd") is not None else _if_copied(path)
        original(chosen, **options)

    return _Call(original, call)


def _renaming(original: Callable[..., Any]) -> Any:
    def call(src: Any, dst: Any, **options: Any) -> None:
        if any(value is not None for value in options.values()):
            original(src, dst, **options)
        else:
            original(_if_copied(src), _for_writing(dst, keeps_content=False))

    return _Call(original, call)


def _for_open(path: Any, mode: str = "r", *_: Any, **__: Any) -> Any:
    if set(mode) <= set("rbt"):
        return _if_copied(path)
    return _for_writing(path, keeps_content="w" not in mode)


def _for_os_open(path: Any, flags: int, *_: Any, **__: Any) -> Any:
    if flags & _WRITE_FLAGS:
        return _for_writing(path, keeps_content=not flags & os.O_TRUNC)
    return _if_copied(path)


def _for_mkdir(path: Any, *_: Any, **__: Any) -> Any:
    if _copy_of(path) and _exists(path):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), os.fspath(path))
    return _for_writing(path, keeps_content=False)


def _copy_of(path: Any) -> str | None:
    """Where a path of the user's has its scratch copy. None for what may be written directly."""
    if not isinstance(path, (str, bytes, os.PathLike)):
        return None
    absolute = os.path.abspath(os.fsdecode(path))
    if _is_writable(absolute):
        return None
    return _overlay + os.path.splitdrive(absolute)[1]


def _is_writable(absolute: str) -> bool:
    folder = absolute + os.sep
    # Unlike the rest of /dev, /dev/shm is a place where people keep data.
    is_shared = folder.startswith("/dev/shm/") and not folder.startswith(_writable[0])
    return (folder.startswith(_writable) and not is_shared) or "__pycache__" in absolute


def _exists(path: Any) -> bool:
    try:
        _lstat(path)
    except (OSError, ValueError):
        return False
    return True


def _if_copied(path: Any) -> Any:
    """A folder that the user has is still read in place: its copy holds only what was written."""
    copy = _copy_of(path)
    if copy is None or not _exists(copy):
        return path
    is_folder = _lstat(copy).st_mode & 0o170000 == 0o040000
    return path if is_folder and _exists(path) else copy


def _for_writing(path: Any, keeps_content: bool) -> Any:
    copy = _copy_of(path)
    if copy is None:
        return path
    if not _exists(_if_copied(os.path.dirname(os.path.abspath(os.fsdecode(path))))):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path))
    os.makedirs(os.path.dirname(copy), exist_ok=True)
    if keeps_content and not _exists(copy) and os.path.isfile(path):
        with _open(path, "rb") as real, _open(copy, "wb") as scratch:
            while chunk := real.read(1 << 20):
                scratch.write(chunk)
    return copy


def _refuse_writes(event: str, arguments: tuple[Any, ...]) -> None:
    places = _CHANGES.get(event, [])
    if event == "open" and arguments[2] & _WRITE_FLAGS:
        places = [(0, None)]
    for path_at, folder_at in places:
        path = arguments[path_at]
        if isinstance(path, int) or path in ("", ":memory:") or "mode=ro" in str(path):
            continue
        path = os.fsdecode(path)
        if event == "shutil.rmtree":
            path = _if_copied(path)
        if folder_at is not None and arguments[folder_at] not in (None, -1):
            try:
                path = os.path.join(_readlink(f"/proc/self/fd/{arguments[folder_at]}"), path)
            except OSError:
                continue  # no /proc; rmtree, which works this way, was checked at its top
        folder, name = os.path.split(os.path.abspath(path))
        follows_links = event in ("open", "os.truncate", "os.chmod", "sqlite3.connect")
        real = os.path.join(os.path.realpath(folder), name)
        if follows_links and not real.startswith("/dev/"):
            real = os.path.realpath(real)
        if not _is_writable(real) and not real.startswith("/proc/"):
            raise PermissionError(errno.EACCES, "a trial may not change your files", path)
