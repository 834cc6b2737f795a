"""Defines "the user's code", as opposed to installed libraries, Python's own and memguard's.

In a stack, the user's code is their own files. If a stack has none, it is the program that they
started, such as the installed package behind `python -m tool` or a console script. So pytest or a
Dask worker that runs the user's files does not count.

This is the only definition: the C core gets it from `rules`, and trials load this file by its path.
It runs inside profiled programs, so it imports only what Python has already loaded.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

_STDLIB = os.path.dirname(os.__file__) + os.sep
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_SITE_FOLDER, _DIST_FOLDER = f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}"
_INSTALL_FOLDERS = (_SITE_FOLDER, _DIST_FOLDER)
_MOST_ENTRIES = 3000  # a folder on the path may be the user's data
_LONGEST_LAUNCHER_BYTES = 1024
GENERATED_FILE = "<string>"  # `python -c`, but also the methods that dataclasses write
COPIED_FILE = "<dynamic-code>"  # cloudpickle's name for the file of a function that it has copied

_installed_by_folder: dict[str, list[str]] = {}
_known: tuple[list[str], tuple[str, ...]] = ([], ())  # sys.path, and what is installed along it
_program: tuple[object, str, str] = (None, "", "")  # sys.argv[0], its package, and its launcher


def is_installed(file: str) -> bool:
    return _SITE_FOLDER in file or _DIST_FOLDER in file or file.startswith(_targets())


def is_standard(file: str) -> bool:
    return file.startswith((_STDLIB, "<frozen ")) and not is_installed(file)


def is_ours(file: str) -> bool:
    return file.startswith(_PACKAGE)


def is_users(file: str) -> bool:
    is_compiled = file.endswith((".pyx", ".pxi", ".pxd"))  # Cython gives relative paths
    return not (is_compiled or is_installed(file) or is_standard(file) or is_ours(file))


def users_among(files: Sequence[str]) -> list[int]:
    """Which of a stack's files are the user's code, as indexes."""
    prefixes, launcher = _program_prefixes(), _program[2]
    own = [at for at, file in enumerate(files) if is_users(file)]
    own = [at for at in own if files[at] not in (GENERATED_FILE, launcher)]
    return own or [at for at, file in enumerate(files) if file.startswith(prefixes)]


def library_of(file: str) -> str:
    """The name by which an installed file's package is imported, or ''."""
    for folder in _INSTALL_FOLDERS:
        if folder in file:
            return file.rpartition(folder)[2].partition(os.sep)[0].removesuffix(".py")
    target = next((each for each in _targets() if file.startswith(each)), "")
    return os.path.basename(target.rstrip(os.sep)).removesuffix(".py")


def rules() -> bytes:
    """The definition for the C core. A rule is a letter, then a path prefix or * and a substring.

    l marks a library, s a file to skip, and g a file that counts as the user's only if none of
    their own files is further out in the stack.
    """
    found = [f"s{_PACKAGE}", *(f"g{prefix}" for prefix in _program_prefixes())]
    found += [f"l*{folder}" for folder in _INSTALL_FOLDERS]
    skipped = (_STDLIB, "<frozen ", "<shim>", "__init__", GENERATED_FILE, _program[2])
    found += [f"s{prefix}" for prefix in skipped if prefix]
    found += [f"l{target}" for target in _targets()]
    return "".join(f"{rule}\0" for rule in found).encode(errors="surrogatepass")


def _program_prefixes() -> tuple[str, ...]:
    """The path prefixes of the started program's files, unless those are the user's own."""
    global _program
    arguments = getattr(sys, "argv", None) or [""]
    if (first := str(arguments[0])) == "-c":  # a spawned worker soon takes its parent's arguments
        return (GENERATED_FILE,)
    if first != _program[0]:
        if first == "-m":  # Python is still looking for the module
            name = sys.orig_argv[-len(arguments) :][0].removeprefix("-m")
            found = name.partition(".")[0], ""
        elif is_installed(first):
            found = library_of(first), ""
        else:
            found = _launched_by(first), _absolute(first)
        _program = (first, *(found if found[0] else _program[1:]))  # a program may rename itself
    folders = [each for each in sys.path or () if isinstance(each, str) and _program[1]]
    stems = [os.path.join(_absolute(folder), _program[1]) for folder in folders]
    prefixes = (stem + end for stem in stems for end in (os.sep, ".py"))
    return tuple(each for each in prefixes if not is_users(each) and not is_ours(each))


def _launched_by(path: str) -> str:
    """The package whose function a console script calls, as pip, uv and conda write one, or ''."""
    try:
        if path.endswith(".py") or not os.path.isfile(path):  # a read would empty a pipe
            return ""
        with open(path, "rb") as file:
            text = file.read(_LONGEST_LAUNCHER_BYTES + 1).decode()
    except (OSError, ValueError):
        return ""
    for words in map(str.split, text.splitlines() if len(text) <= _LONGEST_LAUNCHER_BYTES else ()):
        if len(words) == 4 and words[0] == "from" and f"sys.exit({words[3]}" in text:
            return words[1].partition(".")[0]
    return ""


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
