"""Which lines hold the peak, from memray. No other module knows memray."""

from __future__ import annotations

import collections
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from memguard._profile import frames


class Line(NamedTuple):
    """A line of code, and the bytes that it held at the traced peak."""

    file: str
    number: int
    text: str
    bytes: int


class TracingUnavailable(RuntimeError):
    pass


class Attribution:
    """Traces this process's allocations into a capture file, between `start` and `stop`."""

    def __init__(self, capture_path: str) -> None:
        self._path = capture_path
        self._tracker: Any = None

    def start(self) -> None:
        try:
            import memray
        except ImportError:
            raise TracingUnavailable("it needs memray, which runs on Linux and macOS") from None
        try:
            compact = memray.FileFormat.AGGREGATED_ALLOCATIONS
            self._tracker = memray.Tracker(self._path, file_format=compact)
            # memray hides the frames of the thread that starts it, and here those are the user's.
            with ThreadPoolExecutor(1) as starter:
                starter.submit(self._tracker.__enter__).result()
        except (RuntimeError, OSError) as error:
            self._tracker = None
            raise TracingUnavailable(f"memray could not start: {error}") from None

    def stop(self) -> None:
        tracker, self._tracker = self._tracker, None
        if tracker is not None:
            tracker.__exit__(None, None, None)


def top_lines(capture_path: str) -> list[Line]:
    """The user's lines by what they and their callees held at the peak, largest first."""
    import memray

    held_bytes: collections.Counter[frames.Location] = collections.Counter()
    with memray.FileReader(capture_path) as reader:
        for record in reader.get_high_watermark_allocation_records(merge_threads=True):
            calls = record.stack_trace()
            if any(name == "_find_and_load" for name, _, _ in calls):
                continue  # imports do not grow with the data
            locations = [frames.Location(file, number) for _, file, number in calls]
            if location := frames.users_location(locations):
                held_bytes[location] += record.size
    return [Line(*location, location.text, size) for location, size in held_bytes.most_common()]


def write_flame_graph(capture_path: str, html_path: str) -> None:
    command = [sys.executable, "-m", "memray", "flamegraph", "--force", "-o"]
    arguments = [os.path.abspath(html_path), capture_path]
    done = subprocess.run([*command, *arguments], capture_output=True, text=True, check=False)
    if done.returncode:
        raise TracingUnavailable(f"memray could not draw the graph: {done.stderr.strip()[-300:]}")
