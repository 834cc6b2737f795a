"""Memory usage over time, in bounded memory."""

from __future__ import annotations

from array import array

_MOST_READINGS = 512


class Timeline:
    """When full it merges neighbours and keeps the higher, so peaks stay."""

    def __init__(self) -> None:
        # Arrays, since each small object could keep 1 MiB of Python's freed arenas resident.
        self._times_s, self._usages_bytes, self._labels = array("d"), array("q"), array("q")
        self._step_s = 0.0
        self._step_ends_s = 0.0

    @property
    def readings(self) -> list[tuple[float, int]]:
        return list(zip(self._times_s, self._usages_bytes, strict=False))

    @property
    def labelled(self) -> list[tuple[float, int, int]]:
        return list(zip(self._times_s, self._usages_bytes, self._labels, strict=False))

    def add(self, elapsed_s: float, used_bytes: int, label: int = 0) -> None:
        if len(self._times_s) > 1 and elapsed_s < self._step_ends_s:
            if used_bytes > self._usages_bytes[-1]:
                self._times_s[-1], self._usages_bytes[-1] = elapsed_s, used_bytes
                self._labels[-1] = label
            return
        if len(self._times_s) >= _MOST_READINGS:
            readings = self.labelled
            pairs = zip(readings[1::2], readings[2::2], strict=False)
            merged = [max(pair, key=lambda reading: reading[1]) for pair in pairs]
            times_s, usages_bytes, labels = zip(readings[0], *merged, readings[-1], strict=True)
            self._times_s, self._usages_bytes = array("d", times_s), array("q", usages_bytes)
            self._labels = array("q", labels)
            self._step_s = elapsed_s / len(times_s)
        self._times_s.append(elapsed_s)
        self._usages_bytes.append(used_bytes)
        self._labels.append(label)
        self._step_ends_s = elapsed_s + self._step_s
