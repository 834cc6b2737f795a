"""An HDF5 file with a sparse matrix as `data`, `indices` and `indptr`, sampled by its rows."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from typing import Any

from memguard._corpus.readers.base import SamplePath, slabs
from memguard._corpus.readers.hdf5 import SPARSE_PARTS, Hdf5Reader, sparse_groups
from memguard._corpus.source import OnProgress

_SLAB_ROWS = 1024


class SparseHdf5Reader(Hdf5Reader):
    """Matrices and datasets with as many rows as the largest matrix keep the same ones."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        with self.reading(), self._opened(path) as file:
            groups = sparse_groups(file)
            self._count = len(max(groups, key=lambda each: len(each["data"]))["indptr"]) - 1
            self._matrices = [g.name for g in groups if len(g["indptr"]) == self._count + 1]
            inside = {f"{g.name.rstrip('/')}/{part}" for g in groups for part in SPARSE_PARTS}
            names = [
                name
                for name, item in self._walk(file)
                if getattr(item, "shape", None) and len(item) == self._count and name not in inside
            ]
        self._sampled = {self._count: names}

    def sizes(self, on_progress: OnProgress) -> Iterator[list[int]]:
        with self._opened(self.path) as file:
            for start in range(0, self._count, _SLAB_ROWS):
                sizes: Any = 8
                for group in map(file.__getitem__, self._matrices):
                    each_bytes = group["data"].dtype.itemsize + group["indices"].dtype.itemsize
                    ends = group["indptr"][start : start + _SLAB_ROWS + 1].astype("int64")
                    sizes += self._numpy.diff(ends) * each_bytes
                yield sizes.tolist()

    def write(
        self, indexes: Sequence[int], sample_path: SamplePath, without: Container[str] = ()
    ) -> None:
        numpy = self._numpy
        made = [f"{name.rstrip('/')}/{part}" for name in self._matrices for part in SPARSE_PARTS]
        super().write(indexes, sample_path, without=made)
        with self._opened(self.path) as file, self._h5py.File(sample_path(self.path), "r+") as out:
            for name in self._matrices:
                real, group, ends = file[name], out[name], file[name]["indptr"][:]
                lengths = numpy.diff(ends)[list(indexes)]
                group["indptr"] = numpy.concatenate([[0], lengths.cumsum()]).astype(ends.dtype)
                for part in ("data", "indices"):
                    values = [real[part][:0]]
                    for _, some in slabs(indexes, _SLAB_ROWS):
                        slab = real[part][(first := ends[some[0]]) : ends[some[-1] + 1]]
                        rows = [slab[ends[n] - first : ends[n + 1] - first] for n in some]
                        values.append(numpy.concatenate(rows))
                    group[part] = numpy.concatenate(values)
                self._shorten_shape(group, len(indexes))

    def _shorten_shape(self, group: Any, count: int) -> None:
        """It is an attribute or a dataset. A matrix stored by columns has the count second."""
        is_by_columns = "csc" in str(dict(group.attrs)) or "barcodes" in group  # as 10x writes it
        for holder in (group.attrs, group):
            for key in [key for key in holder if key.endswith("shape")]:
                shape = self._numpy.array(holder[key])
                axes = [axis for axis, length in enumerate(shape) if length == self._count]
                shape[axes[-1:] if is_by_columns else axes[:1]] = count
                del holder[key]
                holder[key] = shape
