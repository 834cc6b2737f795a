"""NumPy's `.npy` files, by rows."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any

from memguard._corpus.readers.base import SLAB_BYTES, Chunk, Reader, SamplePath, as_dicts, slabs
from memguard._corpus.source import OnProgress
from memguard._errors import import_extra

_BATCH_ROWS = 65_536


class NpyReader(Reader):
    """Arrays of one length, such as features and labels, share a reader, and so their rows."""

    format, title = "npy", "NumPy file"

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._numpy = import_extra("numpy", f"a {self.title}")
        with self.reading():
            try:
                array = self._mapped(path)
            except ValueError as error:
                if "Python objects" not in str(error):
                    raise
                cause = "it holds pickled objects, which memguard never loads"
                raise self.refusal(cause, "Load it yourself, and give the array") from None
        if array.offset + array.nbytes < os.path.getsize(path):
            raise self.refusal("more data follows its array", "Save one array to a file")
        self.row_count = len(array) if array.ndim else 0
        self.row_form = array.shape[1:], array.dtype.names
        self._row_bytes = array.nbytes // max(self.row_count, 1)

    def joined(self, others: Sequence[NpyReader]) -> NpyReader:
        """A reader of this array's rows together with those of others as long."""
        table, arrays = copy.copy(self), [self, *others]
        table.paths = [path for each in arrays for path in each.paths]
        table.stored_bytes = sum(each.stored_bytes for each in arrays)
        table._row_bytes = sum(each._row_bytes for each in arrays)
        return table

    def sizes(self, on_progress: OnProgress) -> Iterator[list[int]]:
        for start in range(0, self.row_count if self._row_bytes else 0, _BATCH_ROWS):
            yield [self._row_bytes] * min(_BATCH_ROWS, self.row_count - start)

    def columns(self, indexes: Sequence[int] | None) -> Iterator[Any]:
        values = self._mapped(self.path)
        if values.ndim == 1 and values.dtype.kind in "iuf":
            for start in range(0, len(values if indexes is None else indexes), _BATCH_ROWS):
                some = slice(start, start + _BATCH_ROWS)
                yield {"": values[some if indexes is None else list(indexes[some])]}

    def count_records(self) -> int:
        return self.row_count

    def start_for(self, index: int) -> int:
        return index

    def records(self, start: int) -> Iterator[Chunk]:
        for first in range(start, self.row_count, _BATCH_ROWS):
            sizes = [self._row_bytes] * min(_BATCH_ROWS, self.row_count - first)
            yield Chunk(sizes, functools.partial(self._load, first))

    def exposed_names(self) -> list[str]:
        stems = [os.path.splitext(os.path.basename(path))[0] for path in self.paths]
        return stems if len(stems) > 1 else []

    def _load(self, first: int, start: int, stop: int) -> list[Any]:
        """Rows of one array, or dicts by the files' stems."""
        span = slice(first + start, first + stop)
        arrays = [self._numpy.array(self._mapped(path)[span]) for path in self.paths]
        if len(arrays) == 1:
            return list(arrays[0])
        return as_dicts(dict(zip(self.exposed_names(), arrays, strict=True)))

    def write(self, indexes: Sequence[int], sample_path: SamplePath) -> None:
        for path in self.paths:
            real, out_path = self._mapped(path), sample_path(path)
            if not real.ndim:
                self._numpy.save(out_path, real)
                continue
            shape = (len(indexes), *real.shape[1:])
            is_fortran = not real.flags.c_contiguous
            self._numpy.lib.format.open_memmap(out_path, "w+", real.dtype, shape, is_fortran)
            # Mapped again for each slab, so that resident pages do not accumulate.
            for position, some in slabs(indexes, max(SLAB_BYTES // max(self._row_bytes, 1), 1)):
                out, real = self._mapped(out_path, "r+"), self._mapped(path)
                out[position : position + len(some)] = real[some if len(some) > 1 else some[0]]

    def _mapped(self, path: str, mode: str = "r") -> Any:
        return self._numpy.lib.format.open_memmap(path, mode)
