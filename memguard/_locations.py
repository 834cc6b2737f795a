"""Locations in the user's code: a line of a file or of a notebook cell."""

import linecache
import re
import sys
import tokenize  # noqa: F401  # or linecache imports it later, on the poller's thread
from typing import NamedTuple


class Location(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.number).strip()


def parse_location(text: str) -> Location:
    """The inverse of `str(location)`."""
    file, _, number = text.rpartition(":")
    return Location(file, int(number))


def ipython_shell() -> object:
    """The running shell, or None. This never imports IPython."""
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
    """The suffix of a line or a variable whose size is summed over worker processes."""
    return f" in {count} worker{'s' * (count > 1)}" if count else ""
