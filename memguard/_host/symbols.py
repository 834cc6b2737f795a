"""Finds what a loaded library does not export, in the symbol table of its file."""

from __future__ import annotations

import ctypes
import functools
import re
import struct
import sys
from collections.abc import Iterator
from typing import Any, BinaryIO

_ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_FILE_HEADER = struct.Struct("<6s34xQ12xH")  # magic, and the offset and count of the sections
_SECTION = struct.Struct("<4xI16xQQI20x")  # kind, offset, size, and the section of its names
_SYMBOL = struct.Struct("<I4xQ8x")  # where its name starts, and its address in the library
_SYMBOL_TABLE = 2
_CHUNK_BYTES = 64 * 1024
_LONGEST_PREFIX_BYTES = 256


def loaded_file(*module_names: str) -> str | None:
    """The compiled file of the first of these modules that is imported, on Linux."""
    paths = (getattr(sys.modules.get(name), "__file__", None) or "" for name in module_names)
    return next((p for p in paths if p.endswith(".so") and sys.platform == "linux"), None)


@functools.cache
def private_address(path: str, name: bytes) -> int | None:
    """The address of the one symbol whose name holds this text. None if that is not certain."""
    module_start = f"PyInit_{path.rpartition('/')[2].partition('.')[0]}"
    try:
        loaded = ctypes.cast(ctypes.PyDLL(path)[module_start], ctypes.c_void_p).value or 0
        if not _is_still_on_disk(path):
            return None
        with open(path, "rb") as file:
            (start,), (found,) = (
                set(_addresses(file, each)) for each in (f"{module_start}\0".encode(), name)
            )
    except (OSError, AttributeError, ValueError, struct.error):
        return None
    return loaded - start + found


def _is_still_on_disk(path: str) -> bool:
    """A `pip install` in a running notebook puts another file in the place of the loaded one."""
    name = re.escape(path.rpartition("/")[2].encode())
    with open("/proc/self/maps", "rb") as maps:
        return not re.search(name + rb" \(deleted\)", maps.read())


def _addresses(file: BinaryIO, name: bytes) -> Iterator[int]:
    """A table may have 200,000 entries, so it is searched as bytes and not read one by one."""
    magic, listed_at, count = _unpack(_FILE_HEADER, file, 0)
    if magic != _ELF_64_LITTLE_ENDIAN:
        return
    sections = [_unpack(_SECTION, file, listed_at + n * _SECTION.size) for n in range(count)]
    for kind, table_at, table_bytes, names_section in sections:
        if kind != _SYMBOL_TABLE:
            continue
        _, names_at, names_bytes, _ = sections[names_section]
        for match_at in _places(file, name, names_at, names_bytes):
            before = _read(file, match_at - _LONGEST_PREFIX_BYTES, _LONGEST_PREFIX_BYTES)
            name_at = match_at - len(before.rpartition(b"\0")[2]) - names_at
            for at in _places(file, struct.pack("<I", name_at), table_at, table_bytes):
                if (at - table_at) % _SYMBOL.size == 0:
                    yield _unpack(_SYMBOL, file, at)[1]


def _places(file: BinaryIO, text: bytes, start: int, size_bytes: int) -> Iterator[int]:
    for at in range(start, start + size_bytes, _CHUNK_BYTES):
        chunk = _read(file, at, min(_CHUNK_BYTES + len(text) - 1, start + size_bytes - at))
        found = -1
        while (found := chunk.find(text, found + 1)) >= 0:
            yield at + found


def _unpack(form: struct.Struct, file: BinaryIO, at: int) -> tuple[Any, ...]:
    return form.unpack(_read(file, at, form.size))


def _read(file: BinaryIO, at: int, size_bytes: int) -> bytes:
    file.seek(at)
    return file.read(size_bytes)
