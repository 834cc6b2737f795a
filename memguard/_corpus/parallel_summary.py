"""Summarizes a large uncompressed file on several cores, one byte range per task."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from memguard._corpus.native import core
from memguard._corpus.source import Source, read_whole_characters
from memguard._corpus.summary import Summary
from memguard._host.cores import core_count
from memguard._sizes import MIB

RANGE_BYTES = 8 * MIB
_MAX_THREADS = 4  # more would only wait for memory or the disk


def summarize_ranges(source: Source, max_bytes: int) -> Iterator[Summary]:
    """Yield summaries in order, from the start of the content up to about `max_bytes`.

    It may stop anywhere before that, or give nothing: the caller reads the rest in chunks.
    """
    if not core or not source.can_seek or max_bytes < RANGE_BYTES:
        return
    thread_count = min(core_count(), _MAX_THREADS)
    waiting = collections.deque[Future[Summary]]()
    with open(source.path, "rb") as file, ThreadPoolExecutor(thread_count) as threads:
        start = len(source.bom)
        for last in range(start + RANGE_BYTES - 1, start + max_bytes, RANGE_BYTES):
            file.seek(last)
            end = last + len(read_whole_characters(file, 1))
            try:
                waiting.append(threads.submit(_summarize, file.fileno(), start, end - start))
            except RuntimeError:  # no thread can be started, as under a limit on processes
                break
            start = end
            if len(waiting) > 2 * thread_count:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def _summarize(descriptor: int, offset: int, size_bytes: int) -> Summary:
    return Summary(*core.summarize_range(descriptor, offset, size_bytes))
