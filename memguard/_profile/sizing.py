"""Estimates the size of a value in bounded time and memory, without running the value's own code.

Values are taken apart by the garbage collector and by the methods of built-in types, so no
property, `__len__`, `__iter__` or `__sizeof__` of the user's or of a lazy library is ever called. A
large container is estimated from a sample of its members. This runs inside profiled programs, so it
imports only built-in modules.
"""

from __future__ import annotations

import gc
import os
import sys
from _collections import deque  # type: ignore[import-not-found,unused-ignore]
from itertools import islice

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CONTAINERS = (list, tuple, dict, set, frozenset, deque)
OF_SLICES, WITH_GRAPHS = ", slices of larger arrays", ", with autograd graphs"  # end a `kind`
CACHE_TYPE, RARELY_HIT = "_lru_cache_wrapper", ", rarely hit"

_SAMPLE_COUNT, _INNER_SAMPLE_COUNT, _INNER_WHOLE_COUNT = 256, 5, 12
_DEEPEST, _LONGEST_STRIDE = 12, 500
_MIXING_PRIME = 157  # 256 over the golden ratio: the start of a mixed sample is a fair one too
_GOLDEN_RATIO = 0.6180339887  # its multiples spread evenly, and miss any period in the data
_PROBED_FROM_BYTES, _PROBE_COUNT = 8 << 20, 48
_PAGE_IS_PRESENT, _PAGE_IS_OF_A_FILE = 1 << 63, 1 << 61
_FLAGS_OF_PYTHON_CLASSES = 1 << 9 | 1 << 10  # HEAPTYPE and BASETYPE
_ENCODED_TOKEN_BYTES = 96  # Rust's Encoding has seven vectors, one of them of strings

_FUNCTION = type(lambda: 0)
_FLAT = frozenset({str, bytes, int, float, bool, complex, bytearray, type(None)})
# These lead to the whole program, rather than to data of their own.
_SHARED = (type, type(sys), _FUNCTION, type(len), type(sys._getframe()), type((lambda: 0).__code__))
_MACHINERY = frozenset({"IPython", "ipykernel", "_pytest", "memguard", "logging", "asyncio"})
_TRUSTED_SIZES = frozenset({"builtins", "array", "_io", "collections"})

_bases_of = type.__dict__["__mro__"].__get__
_members_of = type.__dict__["__dict__"].__get__
_module_of = type.__dict__["__module__"].__get__
_flags_of = type.__dict__["__flags__"].__get__
name_of = type.__dict__["__name__"].__get__


def member_count(value: object) -> int | None:
    kind: Any = next((each for each in CONTAINERS if issubclass(type(value), each)), None)
    return int(kind.__len__(value)) if kind else None


def _reference_counts(members: list[Any]) -> list[int]:
    return list(map(sys.getrefcount, members))


_OWN_REFERENCE_COUNT = _reference_counts([object()])[0] - 1


class Sizer:
    """Counts each object once, for the first value that leads to it.

    A sample cannot know what else was counted, so there an object's size is divided among all
    references to it. Objects whose ids are in `taken` count only when passed in directly. With
    `copies_views`, a view counts as much as a copy of it would, and not as the array that it keeps
    alive.
    """

    def __init__(self, taken: set[object], *, copies_views: bool = False) -> None:
        self._taken, self._copies_views = taken, copies_views
        self._visits_left = 0
        # In the last value:
        self.has_met_opaque = False  # a native object of unknown size
        self.has_met_view = False
        self.graph_count = 0  # tensors that have an autograd graph

    def size_bytes(self, value: object, most_visits: int) -> int:
        self._visits_left, self.graph_count = most_visits, 0
        self.has_met_opaque = self.has_met_view = False
        return int(self._size(value, _DEEPEST, False))

    def _size(self, value: Any, depth: int, is_sampled: bool) -> float:
        kind = type(value)
        if type(kind) is type and kind in _FLAT:
            self._visits_left -= 1
            return sys.getsizeof(value)
        self._visits_left -= 4
        if issubclass(kind, _SHARED) or not depth:
            return 0
        own_bytes, is_opaque = None, False
        for base in _bases_of(kind):
            library = str(_module_of(base)).partition(".")[0]
            if library in _MACHINERY:
                return 0
            if reader := _READERS.get((library, name_of(base))):
                own_bytes, members = reader(self, base, value)
                return own_bytes + self._members_size(members, len(members), depth, is_sampled)
            if own_bytes is None and library in _TRUSTED_SIZES:
                method = _members_of(base).get("__sizeof__")
                own_bytes = method(value) + 16 if method and type(method) is not _FUNCTION else None
            is_opaque = is_opaque or (library not in _TRUSTED_SIZES and _is_native(base))
        self.has_met_opaque |= is_opaque
        members, count = _some_members(value, is_sampled)
        return (own_bytes or 0) + self._members_size(members, count, depth, is_sampled)

    def _members_size(self, members: list[Any], count: int, depth: int, is_sampled: bool) -> float:
        is_partial = len(members) < count
        # One sample gets half of the visits, so that a second container of the value has its turn.
        spared_visits = self._visits_left // 2 if is_partial and not is_sampled else 0
        self._visits_left -= spared_visits
        is_sampled = is_sampled or is_partial
        shares = _shares(members) if is_sampled else [1.0] * len(members)
        total_bytes, done_count = 0.0, 0
        for member, share in zip(members, shares, strict=True):
            size_bytes = 0.0
            if id(member) not in self._taken:
                if not is_sampled:
                    self._taken.add(id(member))
                size_bytes = share * self._size(member, depth - 1, is_sampled)
            is_cut_short = self._visits_left <= 0
            if not (is_cut_short and is_partial and done_count):
                total_bytes, done_count = total_bytes + size_bytes, done_count + 1
            if is_cut_short:
                break
        self._visits_left += spared_visits
        are_alike = is_partial or count > _INNER_WHOLE_COUNT * 4
        return total_bytes * count / done_count if are_alike and done_count else total_bytes

    def _buffer(self, address: int, size_bytes: int) -> float:
        """The resident bytes of a buffer, or 0 if it was already counted for another value."""
        if not size_bytes or ("buffer", address) in self._taken:
            return 0
        self._taken.add(("buffer", address))
        if size_bytes < _PROBED_FROM_BYTES:
            return size_bytes
        flags = _page_flags([address + at for at in _spread(size_bytes, _PROBE_COUNT)])
        held = [
            flag & (_PAGE_IS_PRESENT | _PAGE_IS_OF_A_FILE) == _PAGE_IS_PRESENT for flag in flags
        ]
        return size_bytes * sum(held) / len(held) if held else size_bytes

    def _array(self, kind: Any, array: Any) -> tuple[float, list[Any]]:
        plain = kind.view(array, kind)  # a subclass may have properties of its own
        own_bytes, owner = kind.__basicsize__ + 16, kind.base.__get__(array)
        if owner is not None:
            self.has_met_view = True
            return (own_bytes + plain.nbytes, []) if self._copies_views else (own_bytes, [owner])
        if plain.nbytes < _PROBED_FROM_BYTES:
            own_bytes += plain.nbytes
        else:
            own_bytes += self._buffer(plain.__array_interface__["data"][0], plain.nbytes)
        if plain.dtype.kind == "O" and plain.size:
            some = [plain.flat[at] for at in _spread(plain.size, _SAMPLE_COUNT)]
            own_bytes += self._members_size(some, plain.size, 3, False)
        return own_bytes, []

    def _tensor(self, kind: Any, tensor: Any) -> tuple[float, list[Any]]:
        is_plain = str(_module_of(type(tensor))) in ("torch", "torch.nn.parameter")
        if not is_plain or tensor.device.type != "cpu" or str(tensor.layout) != "torch.strided":
            return 0, []
        storage, own_bytes = tensor.untyped_storage(), tensor.numel() * tensor.element_size()
        self.has_met_view |= own_bytes < storage.nbytes()
        self.graph_count += tensor.requires_grad and not tensor.is_leaf
        if self._copies_views:
            return own_bytes, []
        return self._buffer(storage.data_ptr(), storage.nbytes()), []

    def _arrow_table(self, kind: Any, table: Any) -> tuple[float, list[Any]]:
        count = kind.num_columns.__get__(table)
        columns = [kind.column(table, at) for at in _spread(count, _PROBE_COUNT)]
        total_bytes = sum(self._arrow_column(kind, column)[0] for column in columns)
        return total_bytes * count / max(len(columns), 1), []

    def _arrow_column(self, _kind: Any, column: Any) -> tuple[float, list[Any]]:
        self._visits_left -= 10
        chunk_count = getattr(column, "num_chunks", None)
        first = column if chunk_count is None else column.chunk(0) if chunk_count else None
        buffers = [] if first is None else [each for each in first.buffers() if each and each.size]
        if not buffers or ("buffer", buffers[-1].address) in self._taken:
            return 0, []
        self._taken.add(("buffer", buffers[-1].address))
        if not buffers[-1].is_mutable and _is_in_a_file(buffers[-1].address):
            return 0, []
        return column.get_total_buffer_size(), []

    def _dataset_table(self, _kind: Any, table: Any) -> tuple[float, list[Any]]:
        """It has each of its Arrow table's batches a second time, in a list."""
        return 0, [vars(table).get("table")]

    def _polars(self, _kind: Any, frame: Any) -> tuple[float, list[Any]]:
        return frame.estimated_size(), []

    def _pixels(self, _kind: Any, core: Any) -> tuple[float, list[Any]]:
        """Pillow's. It gives a pixel of several bands 4 bytes."""
        pixel_bytes = 1 if core.mode in ("1", "L", "P") else 2 if ";16" in core.mode else 4
        return core.size[0] * core.size[1] * pixel_bytes, []

    def _encoding(self, _kind: Any, encoding: Any) -> tuple[float, list[Any]]:
        return len(encoding) * _ENCODED_TOKEN_BYTES, []


# By library and class. Each gives a value's own bytes, and the objects that it keeps alive.
_READERS = {
    ("numpy", "ndarray"): Sizer._array,
    ("torch", "Tensor"): Sizer._tensor,
    ("pyarrow", "Table"): Sizer._arrow_table,
    ("pyarrow", "RecordBatch"): Sizer._arrow_table,
    ("pyarrow", "ChunkedArray"): Sizer._arrow_column,
    ("pyarrow", "Array"): Sizer._arrow_column,
    ("datasets", "Table"): Sizer._dataset_table,
    **{
        (module, name): Sizer._polars
        for module in ("builtins", "polars")
        for name in ("PyDataFrame", "PySeries")
    },
    ("tokenizers", "Encoding"): Sizer._encoding,
    ("builtins", "ImagingCore"): Sizer._pixels,
}


def _is_native(kind: type) -> bool:
    """A class written in Python is on the heap, can be subclassed, and has no built-in __new__."""
    has_own_new = type(_members_of(kind).get("__new__")) is type(len)
    return has_own_new or bool(~_flags_of(kind) & _FLAGS_OF_PYTHON_CLASSES)


def _spread(count: int, most_count: int) -> list[int]:
    """Indexes below `count`. Each leading part of them is a fair sample too."""
    if count <= most_count:
        return list(range(count))
    return [int(count * (turn * _GOLDEN_RATIO % 1)) for turn in range(1, most_count + 1)]


def _some_members(value: Any, is_sampled: bool) -> tuple[list[Any], int]:
    """All that the value refers to or a sample of it, and how many there are."""
    kind: Any = next((each for each in CONTAINERS if issubclass(type(value), each)), None)
    count = kind.__len__(value) if kind else 0
    is_small = count <= (_INNER_WHOLE_COUNT if is_sampled else _SAMPLE_COUNT)
    most_count = _INNER_SAMPLE_COUNT if is_sampled else _SAMPLE_COUNT
    if is_small:
        members = gc.get_referents(value)
        if len(members) <= 4 * _SAMPLE_COUNT:
            return members, len(members)
        return [members[at] for at in _spread(len(members), most_count)], len(members)
    if kind in (list, tuple):
        return [kind.__getitem__(value, at) for at in _spread(count, most_count)], count
    # The others can only be iterated, so the sample comes from a prefix of bounded length.
    stride = min(count // most_count, _LONGEST_STRIDE)
    walk = dict.items(value) if kind is dict else kind.__iter__(value)
    walked = list(islice(walk, 0, stride * most_count, stride))
    mixed = [walked[at * _MIXING_PRIME % len(walked)] for at in range(len(walked))]
    if kind is dict:
        return [part for pair in mixed for part in pair], 2 * count
    return mixed, count


def _shares(members: list[Any]) -> list[float]:
    """Each member's share: one over the number of references that the program has to it."""
    ids = list(map(id, members))
    repeats = dict.fromkeys(ids, 0)
    for each in ids:
        repeats[each] += 1
    counts = zip(_reference_counts(members), ids, strict=True)
    return [1 / max(count - _OWN_REFERENCE_COUNT - repeats[each], 1) for count, each in counts]


def _is_in_a_file(address: int) -> bool:
    return any(flag & _PAGE_IS_OF_A_FILE or not flag >> 62 for flag in _page_flags([address]))


def _page_flags(addresses: list[int]) -> list[int]:
    """Empty where the system does not tell."""
    try:
        with open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
            page_bytes = os.sysconf("SC_PAGESIZE")
            entries = [os.pread(pagemap.fileno(), 8, at // page_bytes * 8) for at in addresses]
    except OSError:
        return []
    return [int.from_bytes(entry, sys.byteorder) for entry in entries]
