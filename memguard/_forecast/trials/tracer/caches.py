"""Which paths in a model cache are the cache's own, so that a download is paid for only once.

A cache may share its folder with the user's files, and a build may delete a model or save over one.
So a trial can only add to it, in the way that the cache's library does: it writes a working file,
and renames that to an entry.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

_REPOSITORY = "(models|datasets|spaces|kernels)--[^/]+"
# By library: partial downloads, locks and indexes; then folders, links and finished downloads.
_LAYOUTS = {
    "huggingface_hub": (
        rf"\.locks/.+|{_REPOSITORY}/(blobs/[^/]+\.incomplete|(refs|trees|\.no_exist)/.+|tmp.+)",
        rf"\.locks|{_REPOSITORY}(/(blobs|refs|trees|\.no_exist|snapshots)(/.+)?)?",
    ),
    "torch.hub": (r"checkpoints/[^/]+\.partial", "checkpoints(/[^/]+)?"),
}
PARTIAL_ENDINGS = (".incomplete", ".partial")


class Caches:
    def __init__(self, caches: Iterable[tuple[str, str]]) -> None:
        """Each cache is a folder, and the library that keeps its downloads there."""
        self._layouts = [(f"{folder}/", _LAYOUTS[library]) for folder, library in caches]

    def is_working_file(self, path: str) -> bool:
        return self._matches(path, 0)

    def is_entry(self, path: str) -> bool:
        return self._matches(path, 0) or self._matches(path, 1)

    def is_top_entry(self, path: str) -> bool:
        parent = path.rpartition("/")[0] + "/"
        return any(parent == folder for folder, _ in self._layouts) and self.is_entry(path)

    def _matches(self, path: str, kind: int) -> bool:
        return any(
            path.startswith(folder) and re.fullmatch(patterns[kind], path[len(folder) :])
            for folder, patterns in self._layouts
        )
