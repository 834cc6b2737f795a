"""Reads the kernel's small text files."""

from __future__ import annotations

import ctypes
import os
import re
import sys

from memguard._sizes import KIB

_CHUNK_BYTES = 8 * KIB
_Chunk = ctypes.c_char * _CHUNK_BYTES
_SIZE_LINE = re.compile(rb"\n((?:Vm|Rss)\w+):\s*(\d+) kB")

if sys.platform == "linux":
    # PyDLL keeps the GIL. Beside a busy thread, getting it back after each system call takes
    # 5 ms, and one reading of a process tree makes dozens.
    _libc = ctypes.PyDLL(None)

    def read(path: str) -> bytes:
        """The content of a file that answers at once; empty if it cannot be read."""
        opened: list[int] = []
        try:
            # Opened and stored in one call: a Ctrl-C between the two would leave it open.
            opened.extend(map(_libc.open, [os.fsencode(path)], [os.O_RDONLY | os.O_CLOEXEC]))
            chunk, content = _Chunk(), b""
            while (count := _libc.read(opened[0], chunk, _CHUNK_BYTES)) > 0:
                content += ctypes.string_at(chunk, count)
            return content
        finally:
            if opened and opened[0] >= 0:
                _libc.close(opened[0])

else:

    def read(path: str) -> bytes:
        """There is no /proc, and each attempt would give up the GIL."""
        return b""


def read_slow(path: str) -> bytes:
    """Like `read`, but lets other threads run meanwhile."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def field(content: bytes, name: bytes) -> int | None:
    """The number on the line that starts with `name`; in bytes, if the line is in kB."""
    start = (b"\n" + content).find(b"\n" + name)
    if start < 0:
        return None
    words = content[start + len(name) : start + len(name) + 48].split(b"\n")[0].split()
    if not words or not words[0].isdigit():
        return None
    return int(words[0]) * (KIB if words[1:] == [b"kB"] else 1)


def status_bytes(pid: int | str = "self") -> dict[str, int]:
    """The sizes in /proc/PID/status, such as "RssAnon". Empty for a process that has ended."""
    sizes = _SIZE_LINE.findall(read(f"/proc/{pid}/status"))
    return {name.decode(): int(size_kib) * KIB for name, size_kib in sizes}
