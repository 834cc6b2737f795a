"""Reads each process's memory usage as it exits, which polling could miss."""

from __future__ import annotations

import time

from . import _memguard_status as proc


class Usage:
    def __init__(self) -> None:
        self._births: dict[int, tuple[float, int, dict[int, int]]] = {}

    def on_start(self, pid: int) -> None:
        """At a fork and at an exec. Before its exec, a vfork child has no memory of its own."""
        parent = ancestor = proc.sizes(pid).get("PPid", 0)
        used_bytes: dict[int, int] = {}
        while ancestor in self._births and ancestor not in used_bytes:
            used_bytes[ancestor] = proc.memory(ancestor).get("used", 0)
            ancestor = self._births[ancestor][1]
        self._births[pid] = (time.time(), parent, used_bytes)

    def on_exit(self, thread: int) -> dict[str, float] | None:
        """The fields of a process's "exit" event. None for a thread."""
        if thread not in self._births:
            return None
        born_at, parent, ancestors = self._births.pop(thread)
        fields = proc.memory(thread)
        if not fields or not ancestors:
            return {**fields}
        ancestors_bytes = sum(
            min(then_bytes, proc.memory(pid).get("used", 0))
            for pid, then_bytes in ancestors.items()
        )
        private_bytes = min(
            proc.sizes(thread, "smaps_rollup").get("Private_Dirty", 0), fields["used"]
        )
        relations = {"parent": parent, "ancestors": ancestors_bytes, "private": private_bytes}
        return {**fields, **relations, "born_at": born_at}
