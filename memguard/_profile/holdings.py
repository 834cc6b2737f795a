"""Who holds a process's memory: growth is put down to lines, and each fall is taken from them.

Only a large array says whose it was when it is freed. Any other fall is taken from the lines whose
holdings add up to it, or else from those that grew last.
"""

from __future__ import annotations

from collections import Counter

from memguard._places import Place
from memguard._sizes import MIB

_MATCHED_FROM_BYTES = 4 * MIB
_MATCH_TOLERANCE = 0.08
_MOST_MATCHED_LINES = 16

Holder = Place | None  # None holds what no line accounts for


class Holdings:
    def __init__(self) -> None:
        self._held: dict[Holder, int] = {}  # in the order in which they last grew
        self._arrays: Counter[Holder] = Counter()  # the part that is known to be in use
        self._spare: Counter[Holder] = Counter()  # the part that was freed, and is still resident
        self._falling_bytes = 0  # a fall comes in steps, and is matched as a whole
        self._falling_at: Holder = None

    def by_holder(self) -> dict[Holder, int]:
        held = dict(self._held)
        for holder, size_bytes in self._fall_by_holder().items():
            held[holder] -= size_bytes
        return held

    def in_use_bytes(self, holder: Holder) -> int:
        return max(self._held.get(holder, 0) - self._spare[holder] - self._falling_bytes, 0)

    def grow(self, holder: Holder, size_bytes: int) -> None:
        if size_bytes <= 0:
            return
        self._end_fall()
        self._held[holder] = self._held.pop(holder, 0) + size_bytes

    def fall(self, at: Holder, size_bytes: int) -> None:
        if not self._falling_bytes:
            self._falling_at = at
        self._falling_bytes += size_bytes - self._take_spare(size_bytes)

    def grant_array(self, holder: Holder, size_bytes: int) -> None:
        self._arrays[holder] += size_bytes

    def free_array(self, holder: Holder, size_bytes: int) -> None:
        self._arrays[holder] = max(self._arrays[holder] - size_bytes, 0)
        self._spare[holder] = min(self._spare[holder] + size_bytes, self._held.get(holder, 0))

    def reuse(self, holder: Holder, size_bytes: int) -> None:
        """A request that has added nothing to the use was served from what others have freed."""
        if self._spare:
            self._end_fall()
            self.grow(holder, self._take_spare(size_bytes))

    def _end_fall(self) -> None:
        if self._falling_bytes:
            self._held = {each: size for each, size in self.by_holder().items() if size}
            self._falling_bytes = 0

    def _take_spare(self, most_bytes: int) -> int:
        """Takes freed arrays' pages from the lines that made them, and returns how much."""
        left_bytes = most_bytes
        for holder in reversed(list(self._spare)):
            self._spare[holder] = min(self._spare[holder], self._held.get(holder, 0))
            if taken_bytes := min(self._spare[holder], left_bytes):
                self._held[holder] -= taken_bytes
                self._spare[holder] -= taken_bytes
                left_bytes -= taken_bytes
            if not self._spare[holder]:
                del self._spare[holder]
        return most_bytes - left_bytes

    def _fall_by_holder(self) -> Counter[Holder]:
        taken: Counter[Holder] = Counter()
        left_bytes = self._falling_bytes
        if not left_bytes:
            return taken
        # First the lines that match it, then the newest, and only last what large arrays hold.
        newest_first = list(reversed(self._held))
        loose = {each: max(self._held[each] - self._arrays[each], 0) for each in newest_first}
        matched = self._match([(each, size) for each, size in loose.items() if size >= MIB])
        for holders, sizes in ((matched, loose), (newest_first, loose), (newest_first, self._held)):
            for holder in holders:
                part_bytes = min(max(sizes[holder] - taken[holder], 0), left_bytes)
                taken[holder] += part_bytes
                left_bytes -= part_bytes
        return taken

    def _match(self, loose: list[tuple[Holder, int]]) -> list[Holder]:
        """The run of lines whose holdings add up nearest to the fall, if that is near enough."""
        fall_bytes, loose = self._falling_bytes, loose[:_MOST_MATCHED_LINES]
        if fall_bytes < _MATCHED_FROM_BYTES or not loose:
            return []
        newest, newest_bytes = loose[0]
        if newest == self._falling_at and newest_bytes >= 1.8 * fall_bytes:
            return []  # the line drops one of its own intermediate results
        best: list[Holder] = []
        least_miss_bytes = _MATCH_TOLERANCE * fall_bytes + MIB
        for first in range(len(loose)):
            sum_bytes = 0
            for last in range(first, len(loose)):
                sum_bytes += loose[last][1]
                if abs(sum_bytes - fall_bytes) < least_miss_bytes:
                    best = [holder for holder, _ in loose[first : last + 1]]
                    least_miss_bytes = abs(sum_bytes - fall_bytes) - MIB  # the newer wins a tie
        return best
