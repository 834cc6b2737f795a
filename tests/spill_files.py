"""Finds other processes' spill files, and asks the kernel how much of them is in RAM."""

import ctypes
import mmap
import os
from contextlib import suppress
from pathlib import Path

_CACHESTAT = 451  # from Linux 6.5
_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_void_p


def cached_bytes(descriptor):
    whole, counts = (ctypes.c_uint64 * 2)(), (ctypes.c_uint64 * 5)()
    if not _libc.syscall(_CACHESTAT, descriptor, whole, counts, 0) and counts[0]:
        return counts[0] * mmap.PAGESIZE
    size = ctypes.c_size_t(os.fstat(descriptor).st_size)
    view = ctypes.c_void_p(_libc.mmap(None, size, 0, mmap.MAP_SHARED, descriptor, ctypes.c_long()))
    pages = ctypes.create_string_buffer(size.value // mmap.PAGESIZE + 1)
    _libc.mincore(view, size, pages)
    _libc.munmap(view, size)
    return pages.raw.count(1) * mmap.PAGESIZE


def links_into(folder, pid):
    """The process's descriptors of unlinked files in this folder."""
    with suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                target = os.readlink(link)
                if os.path.dirname(target) == str(folder) and target.endswith(" (deleted)"):
                    yield link


class SpillFiles:
    def __init__(self, folder):
        self._folder, self._descriptors = folder, {}
        self.peak_bytes = 0

    def find(self, pids):
        self.close()
        for link in (
            each for pid in pids if self._folder for each in links_into(self._folder, pid)
        ):
            with suppress(OSError):
                if (inode := link.stat().st_ino) not in self._descriptors:
                    self._descriptors[inode] = os.open(link, os.O_RDONLY)
        disk_bytes = sum(os.fstat(each).st_blocks * 512 for each in self._descriptors.values())
        self.peak_bytes = max(self.peak_bytes, disk_bytes)

    def cached_bytes(self):
        return sum(map(cached_bytes, self._descriptors.values()))

    def close(self):
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])
