"""A line of source code, in a file or a notebook's cell."""

from __future__ import annotations

import linecache
import re
import sys
from typing import NamedTuple


class Place(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.number).strip()


def place_of(location: str) -> Place:
    """The reverse of `str(place)`."""
    file, _, number = location.rpartition(":")
    return Place(file, int(number))


def is_cell(file: str) -> bool:
    return bool(re.search(r"ipykernel_\d+.\d+\.py$|ipython-input-", file))


def cell_name(file: str) -> str | None:
    """Such as 'cell In[3]', or None for an ordinary file."""
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    cells = getattr(getattr(get_ipython and get_ipython(), "compile", None), "_filename_map", {})
    if file in cells:
        return f"cell In[{cells[file]}]"
    return "cell" if is_cell(file) else None  # IPython 7 keeps no numbers
