"""Whose a source file is: the user's, an installed library's, Python's or ours.

It is loaded into followed programs, so it imports only what Python has loaded by then.
"""

from __future__ import annotations

import os
import sys

_STDLIB = os.path.dirname(os.__file__) + os.sep
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_SITE_FOLDER, _DIST_FOLDER = f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}"
_INSTALL_FOLDERS = (_SITE_FOLDER, _DIST_FOLDER)
_MOST_ENTRIES = 3000  # a folder on the path may be the user's data
GENERATED_FILE = "<string>"  # `python -c`, but also the methods that dataclasses write
COPIED_FILE = "<dynamic-code>"  # cloudpickle's name for the file of a function that it has copied

_installed_by_folder: dict[str, list[str]] = {}
_known: tuple[list[str], tuple[str, ...]] = ([], ())  # sys.path, and what is installed along it


def is_installed(file: str) -> bool:
    return _SITE_FOLDER in file or _DIST_FOLDER in file or file.startswith(_targets())


def is_standard(file: str) -> bool:
    return file.startswith((_STDLIB, "<frozen ")) and not is_installed(file)


def is_ours(file: str) -> bool:
    return file.startswith(_PACKAGE)


def is_users(file: str) -> bool:
    is_compiled = file.endswith((".pyx", ".pxi", ".pxd"))  # Cython gives relative paths
    return not (is_compiled or is_installed(file) or is_standard(file) or is_ours(file))


def library_of(file: str) -> str:
    """The name by which an installed file's package is imported, or ''."""
    for folder in _INSTALL_FOLDERS:
        if folder in file:
            return file.rpartition(folder)[2].partition(os.sep)[0].removesuffix(".py")
    target = next((each for each in _targets() if file.startswith(each)), "")
    return os.path.basename(target.rstrip(os.sep)).removesuffix(".py")


def rules() -> bytes:
    """The same for the C core. A rule is a letter, and a prefix or * and a part of a path.

    l is a library, s is skipped, and g is the user's only if none of their files is further out.
    """
    found = [f"s{_PACKAGE}", *(f"l*{folder}" for folder in _INSTALL_FOLDERS)]
    found += [f"s{_STDLIB}", "s<frozen ", "s<shim>", "s__init__", f"g{GENERATED_FILE}"]
    found += [f"l{target}" for target in _targets()]
    return "".join(f"{rule}\0" for rule in found).encode(errors="surrogatepass")


def _targets() -> tuple[str, ...]:
    """The packages that `pip install --target` has put on the path, perhaps beside the user's."""
    global _known
    if sys.path and _known[0] != sys.path:  # it is None while Python shuts down
        path = list(sys.path)
        folders = [_absolute(each) for each in path if isinstance(each, str) and each]
        for folder in set(folders) - _installed_by_folder.keys():
            _installed_by_folder[folder] = _installed_in(folder + os.sep)
        _known = path, tuple(each for folder in folders for each in _installed_by_folder[folder])
    return _known[1]


def _absolute(folder: str) -> str:
    try:
        return os.path.abspath(folder)
    except OSError:  # the working folder is gone
        return folder


def _installed_in(folder: str) -> list[str]:
    if folder.startswith(_STDLIB) or folder.endswith(_INSTALL_FOLDERS):
        return []
    tops: set[str] = set()
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for _, entry in zip(range(_MOST_ENTRIES), entries, strict=False)]
    except (OSError, ValueError):
        return []
    for name in (name for name in names if name.endswith(".dist-info")):
        try:
            with open(os.path.join(folder, name, "RECORD"), "rb") as record:
                tops.update(os.fsdecode(row.partition(b",")[0].split(b"/")[0]) for row in record)
        except OSError:
            continue
    importable = sorted(top for top in tops if top.removesuffix(".py").isidentifier())
    return [folder + top + os.sep * top.isidentifier() for top in importable]
