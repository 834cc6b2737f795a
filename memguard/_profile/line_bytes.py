"""Who holds a process's memory: growth is put down to lines, and each fall is taken from them.

Only a large array says whose it was when it is freed. Any other fall is taken from the lines whose
holdings add up to it, or else from those that grew last.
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
        self._falling_bytes = 0  # a fall comes in steps, and is matched as a whole
        self._falling_at: Location | None = None

    def by_line(self) -> dict[Location | None, int]:
        held = dict(self._bytes)
        for line, size_bytes in self._fall_by_line().items():
            held[line] -= size_bytes
        return held

    def in_use_bytes(self, line: Location | None) -> int:
        return max(self._bytes.get(line, 0) - self._freed[line] - self._falling_bytes, 0)

    def grow(self, line: Location | None, size_bytes: int) -> None:
        if size_bytes <= 0:
            return
        self._end_fall()
        self._bytes[line] = self._bytes.pop(line, 0) + size_bytes

    def fall(self, at: Location | None, size_bytes: int) -> None:
        if not self._falling_bytes:
            self._falling_at = at
        self._falling_bytes += size_bytes - self._take_freed(size_bytes)

    def add_array(self, line: Location | None, size_bytes: int) -> None:
        self._arrays[line] += size_bytes

    def free_array(self, line: Location | None, size_bytes: int) -> None:
        self._arrays[line] = max(self._arrays[line] - size_bytes, 0)
        self._freed[line] = min(self._freed[line] + size_bytes, self._bytes.get(line, 0))

    def reuse(self, line: Location | None, size_bytes: int) -> None:
        """A request that has added nothing to the use was served from what others have freed."""
        if self._freed:
            self._end_fall()
            self.grow(line, self._take_freed(size_bytes))

    def _end_fall(self) -> None:
        if self._falling_bytes:
            self._bytes = {each: size for each, size in self.by_line().items() if size}
            self._falling_bytes = 0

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

    def _fall_by_line(self) -> Counter[Location | None]:
        taken: Counter[Location | None] = Counter()
        left_bytes = self._falling_bytes
        if not left_bytes:
            return taken
        # First the lines that match it, then the newest, and only last what large arrays hold.
        newest_first = list(reversed(self._bytes))
        loose = {each: max(self._bytes[each] - self._arrays[each], 0) for each in newest_first}
        matched = self._match([(each, size) for each, size in loose.items() if size >= MIB])
        for lines, sizes in ((matched, loose), (newest_first, loose), (newest_first, self._bytes)):
            for line in lines:
                part_bytes = min(max(sizes[line] - taken[line], 0), left_bytes)
                taken[line] += part_bytes
                left_bytes -= part_bytes
        return taken

    def _match(self, loose: list[tuple[Location | None, int]]) -> list[Location | None]:
        """The run of lines whose holdings add up nearest to the fall, if that is near enough."""
        fall_bytes, loose = self._falling_bytes, loose[:_MOST_MATCHED_LINES]
        if fall_bytes < _MATCHED_FROM_BYTES or not loose:
            return []
        newest, newest_bytes = loose[0]
        if newest == self._falling_at and newest_bytes >= 1.8 * fall_bytes:
            return []  # the line drops one of its own intermediate results
        best: list[Location | None] = []
        least_miss_bytes = _MATCH_TOLERANCE * fall_bytes + MIB
        for first in range(len(loose)):
            sum_bytes = 0
            for last in range(first, len(loose)):
                sum_bytes += loose[last][1]
                if abs(sum_bytes - fall_bytes) < least_miss_bytes:
                    best = [line for line, _ in loose[first : last + 1]]
                    least_miss_bytes = abs(sum_bytes - fall_bytes) - MIB  # the newer wins a tie
        return best
