"""This process's memory cgroups, v1 or v2: where they are, their limits and their use."""

import os
from typing import NamedTuple

from memguard._host import procfs

_NO_LIMIT_FROM_BYTES = 1 << 60  # v1 writes "no limit" as a number near 2**63
_RECLAIMABLE_FIELDS = {
    1: (b"total_inactive_file ", b"total_active_file "),
    2: (b"inactive_file ", b"active_file ", b"slab_reclaimable "),
}


class Group(NamedTuple):
    folder: str
    version: int

    def limit_bytes(self) -> int | None:
        if self.version == 2:
            limit_bytes = self._number("memory.max")
        else:
            limit_bytes = procfs.field(self._read("memory.stat"), b"hierarchical_memory_limit ")
            limit_bytes = limit_bytes or self._number("memory.limit_in_bytes")
        return limit_bytes if limit_bytes and limit_bytes < _NO_LIMIT_FROM_BYTES else None

    def used_bytes(self) -> int:
        """What cannot be reclaimed. Shared memory and tmpfs files are not on the file lists."""
        name = "memory.current" if self.version == 2 else "memory.usage_in_bytes"
        charged_bytes, stat = self._number(name) or 0, self._read("memory.stat")
        fields = _RECLAIMABLE_FIELDS[self.version]
        used_bytes = charged_bytes - sum(procfs.field(stat, name) or 0 for name in fields)
        if self.version == 2:
            return max(0, used_bytes)
        # v1 has one figure for the kernel's memory, which is mostly caches of names and inodes.
        kernel_bytes = self._number("memory.kmem.usage_in_bytes") or 0
        own_bytes = sum(procfs.field(stat, name) or 0 for name in (b"total_rss ", b"total_shmem "))
        return max(0, used_bytes - kernel_bytes, min(own_bytes, used_bytes))

    def oom_kill_count(self) -> int | None:
        name = "memory.events" if self.version == 2 else "memory.oom_control"
        return procfs.field(self._read(name), b"oom_kill ")

    def _read(self, name: str) -> bytes:
        return procfs.read(f"{self.folder}/{name}")

    def _number(self, name: str) -> int | None:
        text = self._read(name).strip()
        return int(text) if text.isdigit() else None


def find_groups(root: str = "") -> list[Group]:
    """The process's group and each ancestor that can be seen, innermost first."""
    paths = _own_paths(root)
    version = 1 if 1 in paths else 2  # a hybrid system keeps memory on v1
    if version not in paths:
        return []
    mounts = _mounts(root, version)
    # Parts are compared as they are: Colab's "/../../jupyter-children" must not be resolved.
    candidates = [
        (folder, paths[version][len(top) :])
        for top, folder in mounts
        if paths[version][: len(top)] == top
    ]
    candidates = [(folder, below) for folder, below in candidates if ".." not in below]
    existing = [(top, below) for top, below in candidates if os.path.isdir("/".join([top, *below]))]
    if not existing:
        # Some container runtimes mount the container's own group, yet name the host's path.
        return [Group(folder, version) for folder, _ in candidates[:1]]
    folder, below = max(existing, key=lambda candidate: len(candidate[1]))
    depths = range(len(below), -1, -1)
    return [Group("/".join([folder, *below[:depth]]), version) for depth in depths]


def _own_paths(root: str) -> dict[int, list[str]]:
    paths = {}
    for line in os.fsdecode(procfs.read(f"{root}/proc/self/cgroup")).splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if "memory" in controllers.split(","):
            paths[1] = _parts(path)
        elif line.startswith("0::"):
            paths[2] = _parts(path)
    return paths


def _mounts(root: str, version: int) -> list[tuple[list[str], str]]:
    """Each mount of the hierarchy: the group at its top, and its folder."""
    mounts = []
    for line in os.fsdecode(procfs.read(f"{root}/proc/self/mountinfo")).splitlines():
        if " - cgroup" not in line:
            continue
        place, filesystem = (half.split(" ") for half in line.split(" - ", 1))
        is_v1 = filesystem[0] == "cgroup" and "memory" in filesystem[-1].split(",")
        if len(place) > 4 and (is_v1 if version == 1 else filesystem[0] == "cgroup2"):
            mounts.append((_parts(_unescaped(place[3])), root + _unescaped(place[4])))
    return mounts


def _parts(path: str) -> list[str]:
    return [part for part in path.split("/") if part]


def _unescaped(path: str) -> str:
    """The kernel writes a space in a path as a backslash and three octal digits."""
    first, *escaped = path.split("\\")
    return first + "".join(chr(int(part[:3], 8)) + part[3:] for part in escaped)
