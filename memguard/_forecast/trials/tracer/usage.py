"""Reads what each process took at the moment that it ends, which no polling can miss."""

from __future__ import annotations

import time
from contextlib import suppress


def sizes(pid: int, name: str = "status") -> dict[str, int]:
    """The numbers in a file of /proc, with kB made bytes. Empty for a process that is gone."""
    with suppress(OSError), open(f"/proc/{pid}/{name}", errors="replace") as file:
        rows = [line.split() for line in file]
        return {
            row[0][:-1]: int(row[1]) * (1024 if row[2:] == ["kB"] else 1)
            for row in rows
            if len(row) > 1 and row[1].isdigit()
        }
    return {}


def memory(status: dict[str, int]) -> dict[str, int]:
    """The fields of a note. Where /proc does not tell kinds of page apart, there are none."""
    if "RssAnon" not in status:
        return {}
    return {
        "used": status["RssAnon"] + status["RssShmem"],
        "high_water": status["VmHWM"],
        "files": status["RssFile"],
        "mapped": status["VmPeak"],
        "data": status["VmData"],
    }


def restart_high_water(pid: int) -> None:
    with suppress(OSError), open(f"/proc/{pid}/clear_refs", "w") as file:
        file.write("5")


class Usage:
    def __init__(self) -> None:
        self._births: dict[int, tuple[float, int, dict[int, int]]] = {}

    def on_start(self, pid: int) -> None:
        """At a fork or an exec. Until its exec, the child of a vfork has no memory of its own."""
        parent = ancestor = sizes(pid).get("PPid", 0)
        used_bytes: dict[int, int] = {}
        while ancestor in self._births and ancestor not in used_bytes:
            used_bytes[ancestor] = memory(sizes(ancestor)).get("used", 0)
            ancestor = self._births[ancestor][1]
        self._births[pid] = (time.time(), parent, used_bytes)

    def on_exit(self, thread: int) -> dict[str, float] | None:
        """The fields of a process's last note; None for a thread."""
        if thread not in self._births:
            return None
        born_at, parent, ancestors = self._births.pop(thread)
        fields = memory(sizes(thread))
        if not fields or not ancestors:
            return {**fields}
        held_bytes = sum(
            min(then_bytes, memory(sizes(pid)).get("used", 0))
            for pid, then_bytes in ancestors.items()
        )
        private_bytes = min(sizes(thread, "smaps_rollup").get("Private_Dirty", 0), fields["used"])
        relations = {"parent": parent, "ancestors": held_bytes, "private": private_bytes}
        return {**fields, **relations, "born_at": born_at}
