"""Drops the pages of a memory-mapped dataset, which Dask counts against a worker's limit."""

from __future__ import annotations

import bisect
import ctypes
import mmap
import os
from collections.abc import Sequence

from memguard._corpus.readers.base import RecordSource
from memguard._host import procfs


class MappedPages:
    """Covers only read-only file mappings that contain a buffer of these sources.

    They cannot be unmapped while the sources are alive. MADV_DONTNEED would zero other memory.
    """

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
