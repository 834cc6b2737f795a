"""Reads a process's memory usage from /proc, for the hooks inside a trial and for the tracer."""

from __future__ import annotations

from contextlib import suppress


def sizes(pid: int | str, name: str = "status") -> dict[str, int]:
    """The numbers in a file of /proc, with kB made bytes. Empty for a process that is gone."""
    with suppress(OSError), open(f"/proc/{pid}/{name}", errors="replace") as file:
        rows = [line.split() for line in file]
        return {
            row[0][:-1]: int(row[1]) * (1024 if row[2:] == ["kB"] else 1)
            for row in rows
            if len(row) > 1 and row[1].isdigit()
        }
    return {}


def pid_of(thread: int) -> int:
    return sizes(thread).get("Tgid", thread)


def memory(pid: int | str = "self") -> dict[str, int]:
    """The memory fields of an event. Empty if /proc does not tell anonymous pages from others."""
    if "RssAnon" not in (status := sizes(pid)):
        return {}
    return {
        "used": status["RssAnon"] + status["RssShmem"],
        "high_water": status["VmHWM"],
        "files": status["RssFile"],
        "mapped": status["VmPeak"],
        "data": status["VmData"],
    }


def restart_high_water(pid: int | str = "self") -> None:
    with suppress(OSError), open(f"/proc/{pid}/clear_refs", "w") as file:
        file.write("5")
