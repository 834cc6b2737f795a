"""Where memory is taken: a line of a file or of a notebook's cell, perhaps in workers."""

from __future__ import annotations

import linecache
import re
import sys
import tokenize  # noqa: F401  # or linecache imports it on first use, on the poller's thread
from typing import NamedTuple


class Location(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.number).strip()


def parse_location(location: str) -> Location:
    """The reverse of `str(place)`."""
    file, _, number = location.rpartition(":")
    return Location(file, int(number))


def ipython_shell() -> object:
    """The running one, or None. It never imports IPython."""
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_ipython and get_ipython()


def is_cell(file: str) -> bool:
    return bool(re.search(r"ipykernel_\d+.\d+\.py$|ipython-input-", file))


def cell_name(file: str) -> str | None:
    """Such as 'cell In[3]', or None for an ordinary file."""
    cells = getattr(getattr(ipython_shell(), "compile", None), "_filename_map", {})
    if file in cells:
        return f"cell In[{cells[file]}]"
    return "cell" if is_cell(file) else None  # IPython 7 keeps no numbers


def in_workers(count: int) -> str:
    """What follows a line or a variable that is summed over worker processes."""
    return f" in {count} worker{'s' * (count > 1)}" if count else ""
