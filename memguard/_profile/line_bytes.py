"""Attributes a process's memory to lines: growth is added to a line, and drops are subtracted.

Only the freeing of a large array says which line allocated it. Any other drop is subtracted from
the lines whose bytes add up to it, or else from those that grew last. The key None stands for
memory that no line accounts for.
"""

from __future__ import annotations

from collections import Counter

from memguard._locations import Location
from memguard._sizes import MIB

_MATCHED_FROM_BYTES = 4 * MIB
_MATCH_TOLERANCE = 0.08
_MOST_MATCHED_LINES = 16


class LineBytes:
    def __init__(self) -> None:
        self._bytes: dict[Location | None, int] = {}  # in the order in which they last grew
        self._arrays: Counter[Location | None] = Counter()  # the part that is known to be in use
        self._freed: Counter[Location | None] = (
            Counter()
        )  # the part that was freed, and is still resident
        self._dropping_bytes = 0  # a drop comes in steps, and is matched as a whole
        self._dropping_at: Location | None = None

    def by_line(self) -> dict[Location | None, int]:
        held = dict(self._bytes)
        for line, size_bytes in self._drop_by_line().items():
            held[line] -= size_bytes
        return held

    def in_use_bytes(self, line: Location | None) -> int:
        return max(self._bytes.get(line, 0) - self._freed[line] - self._dropping_bytes, 0)

    def grow(self, line: Location | None, size_bytes: int) -> None:
        if size_bytes <= 0:
            return
        self._end_drop()
        self._bytes[line] = self._bytes.pop(line, 0) + size_bytes

    def drop(self, at: Location | None, size_bytes: int) -> None:
        if not self._dropping_bytes:
            self._dropping_at = at
        self._dropping_bytes += size_bytes - self._take_freed(size_bytes)

    def add_array(self, line: Location | None, size_bytes: int) -> None:
        self._arrays[line] += size_bytes

    def free_array(self, line: Location | None, size_bytes: int) -> None:
        self._arrays[line] = max(self._arrays[line] - size_bytes, 0)
        self._freed[line] = min(self._freed[line] + size_bytes, self._bytes.get(line, 0))

    def reuse(self, line: Location | None, size_bytes: int) -> None:
        """An allocation that added nothing to the usage has reused pages that others freed."""
        if self._freed:
            self._end_drop()
            self.grow(line, self._take_freed(size_bytes))

    def _end_drop(self) -> None:
        if self._dropping_bytes:
            self._bytes = {each: size for each, size in self.by_line().items() if size}
            self._dropping_bytes = 0

    def _take_freed(self, most_bytes: int) -> int:
        """Takes freed arrays' pages from the lines that made them, and returns how much."""
        left_bytes = most_bytes
        for line in reversed(list(self._freed)):
            self._freed[line] = min(self._freed[line], self._bytes.get(line, 0))
            if taken_bytes := min(self._freed[line], left_bytes):
                self._bytes[line] -= taken_bytes
                self._freed[line] -= taken_bytes
                left_bytes -= taken_bytes
            if not self._freed[line]:
                del self._freed[line]
        return most_bytes - left_bytes

    def _drop_by_line(self) -> Counter[Location | None]:
        taken: Counter[Location | None] = Counter()
        left_bytes = self._dropping_bytes
        if not left_bytes:
            return taken
        # First the lines that match it, then the newest, and only last what large arrays hold.
        newest_first = list(reversed(self._bytes))
        non_array = {each: max(self._bytes[each] - self._arrays[each], 0) for each in newest_first}
        matched = self._match([(each, size) for each, size in non_array.items() if size >= MIB])
        for lines, sizes in (
            (matched, non_array),
            (newest_first, non_array),
            (newest_first, self._bytes),
        ):
            for line in lines:
                part_bytes = min(max(sizes[line] - taken[line], 0), left_bytes)
                taken[line] += part_bytes
                left_bytes -= part_bytes
        return taken

    def _match(self, non_array: list[tuple[Location | None, int]]) -> list[Location | None]:
        """The consecutive lines whose bytes add up nearest to the drop, if that is near enough."""
        drop_bytes, non_array = self._dropping_bytes, non_array[:_MOST_MATCHED_LINES]
        if drop_bytes < _MATCHED_FROM_BYTES or not non_array:
            return []
        newest, newest_bytes = non_array[0]
        if newest == self._dropping_at and newest_bytes >= 1.8 * drop_bytes:
            return []  # the line drops one of its own intermediate results
        best: list[Location | None] = []
        least_miss_bytes = _MATCH_TOLERANCE * drop_bytes + MIB
        for first in range(len(non_array)):
            sum_bytes = 0
            for last in range(first, len(non_array)):
                sum_bytes += non_array[last][1]
                if abs(sum_bytes - drop_bytes) < least_miss_bytes:
                    best = [line for line, _ in non_array[first : last + 1]]
                    least_miss_bytes = abs(sum_bytes - drop_bytes) - MIB  # the newer wins a tie
        return best
