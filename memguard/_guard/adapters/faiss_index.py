"""FAISS: an `add` is refused before it starts, if the index surely has no room to grow.

Most indexes keep their vectors in one array, which is copied when it is full, so a small `add` can
double the use. A failed allocation would be too late: an index with ids or a graph is then left
with parts of different lengths. The price is a lower bound, and an unknown index is let through.
"""

from __future__ import annotations

import ctypes
import mmap
import sys
from collections.abc import Callable
from typing import Any

from memguard._guard.adapters import Adapter, LibraryChanged
from memguard._guard.room import require, room_bytes
from memguard._sizes import MIB

_UNPRICED_BELOW_BYTES = 4 * MIB
_ID_BYTES = 8
# Where an index that wraps others keeps them: ids and transforms, graphs, and refinement.
_INNER_INDEXES = ("index", "storage", "base_index", "refine_index")
_ARRAYS = ("codes", "xb")  # of a flat index, and of a binary one


class FaissIndex(Adapter):
    def install(self, library: Any) -> None:
        self._faiss = library
        if not hasattr(library, "IndexFlat"):
            raise LibraryChanged("it has no IndexFlat")
        parts = (*_INNER_INDEXES, *_ARRAYS, "invlists")
        for name, kind in list(vars(library).items()):
            if name.startswith("Index") and any(hasattr(kind, part) for part in parts):
                for method in {"add", "add_with_ids"}.intersection(vars(kind)):
                    self.wrap(kind, method, self._priced)

    def _priced(self, original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        try:
            vectors = arguments[1] if len(arguments) > 1 else options["x"]
            least_bytes = self._least_bytes(arguments[0], vectors.shape[0])
        except Exception:  # the real call will say what is wrong
            least_bytes = 0
        if least_bytes >= _UNPRICED_BELOW_BYTES:
            room = room_bytes(least_bytes)
            if room is not None and least_bytes > room:
                require(least_bytes)
        return original(*arguments, **options)

    def _least_bytes(self, index: Any, count: int) -> int:
        faiss = self._faiss
        is_binary = isinstance(index, faiss.IndexBinary)
        index = (faiss.downcast_IndexBinary if is_binary else faiss.downcast_index)(index)
        kind = type(index)
        if not index.is_trained:
            return 0
        if hasattr(kind, "invlists"):
            return self._first_fill_bytes(index, count)
        inner = [getattr(index, name) for name in _INNER_INDEXES if hasattr(kind, name)]
        if inner:
            return max(self._least_bytes(each, count) for each in inner)
        arrays = [getattr(index, name) for name in _ARRAYS if hasattr(kind, name)]
        return _growth_bytes(arrays[0], count * index.code_size) if arrays else 0

    def _first_fill_bytes(self, index: Any, count: int) -> int:
        """Inverted lists grow a little at a time, and once used they may have room to spare."""
        lists = self._faiss.downcast_InvertedLists(index.invlists)
        if "Dedup" in type(index).__name__ or type(lists) is not self._faiss.ArrayInvertedLists:
            return 0
        if index.ntotal or any(lists.get_codes(at) is not None for at in range(lists.nlist)):
            return 0
        return int(count * (lists.code_size + _ID_BYTES))


def _growth_bytes(array: Any, added_bytes: int) -> int:
    """The bindings do not tell a vector's capacity, so it is read from the vector itself."""
    size_bytes = array.size()
    if size_bytes + added_bytes < _UNPRICED_BELOW_BYTES or not getattr(array, "is_owned", True):
        return 0
    vector_at = int(array.this) + ctypes.sizeof(ctypes.c_size_t) * hasattr(array, "is_owned")
    start, end, capacity_end = (ctypes.c_size_t * 3).from_address(vector_at)
    if (start, end - start) != (int(array.data() or 0), size_bytes):
        return 0
    if end + added_bytes > capacity_end:
        return int(size_bytes + added_bytes)
    return _absent_bytes(end, added_bytes) if added_bytes >= _UNPRICED_BELOW_BYTES else 0


def _absent_bytes(address: int, size_bytes: int) -> int:
    """After `reset`, an index's spare capacity is resident already, so filling it is free."""
    first_page, page_count = -(-address // mmap.PAGESIZE), size_bytes // mmap.PAGESIZE - 1
    pages = ctypes.create_string_buffer(page_count)
    span = ctypes.c_void_p(first_page * mmap.PAGESIZE), ctypes.c_size_t(page_count * mmap.PAGESIZE)
    if sys.platform != "linux" or ctypes.CDLL(None).mincore(*span, pages):
        return 0
    return pages.raw.count(0) * mmap.PAGESIZE
