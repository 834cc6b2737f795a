"""Lets go of the pages of a mapped dataset. Dask counts them as memory, and pauses its worker."""

from __future__ import annotations

import bisect
import ctypes
import mmap
import os
from collections.abc import Sequence

from memguard._corpus.readers.base import RecordSource
from memguard._host import procfs


class MappedPages:
    """Only read-only mappings that hold a buffer of these sources count. They cannot go while the
    sources live, and to drop the pages of any other memory would zero it."""

    def __init__(self, sources: Sequence[RecordSource]) -> None:
        self._sources = sources
        datasets = [
            each.user_object for each in sources if getattr(each.user_object, "cache_files", None)
        ]
        paths = {os.path.realpath(file["filename"]) for d in datasets for file in d.cache_files}
        addresses = sorted(
            buffer.address
            for dataset in datasets
            for column in dataset.data.columns
            for chunk in column.chunks
            for buffer in filter(None, chunk.buffers())
        )
        self._ranges = []
        for line in procfs.read("/proc/self/maps").splitlines() if addresses else ():
            span, access, *rest = line.split(maxsplit=5)
            start, end = (int(each, 16) for each in span.split(b"-"))
            is_input = b"w" not in access and os.fsdecode(rest[-1]) in paths
            if is_input and bisect.bisect_left(addresses, start) < bisect.bisect_left(
                addresses, end
            ):
                self._ranges.append((ctypes.c_void_p(start), ctypes.c_size_t(end - start)))

    def release(self) -> None:
        for start, size_bytes in self._ranges:
            ctypes.CDLL(None).madvise(start, size_bytes, mmap.MADV_DONTNEED)
