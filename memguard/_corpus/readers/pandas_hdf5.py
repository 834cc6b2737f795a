"""The frames that `DataFrame.to_hdf` wrote, sampled by rows.

PyTables would load the file's pickles, and so run its code. Here h5py copies pickled attributes as
bytes, and a pickled column is taken apart without calling anything that it names.
"""

from __future__ import annotations

import collections
import io
import itertools
import math
import pickle
import pkgutil
import re
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import Any

from memguard._corpus.readers.base import Reader, SamplePath, positions, slabs
from memguard._corpus.readers.hdf5 import Hdf5Reader
from memguard._corpus.source import OnProgress
from memguard._errors import import_extra

_BY_ROWS = re.compile(r"table|(axis1|index)(_label\d+)?|(block\d+_)?values")
_BUILT_IN_FILTERS_BELOW = 256  # Blosc and the like are plugins of HDF5
_MAX_COLUMNS = 200  # of a block that are searched for extreme values


class PandasHdf5Reader(Hdf5Reader):
    """The largest frame is sampled, with those of its length. Others stay whole."""

    title = "HDF5 file of pandas"

    def __init__(self, path: str) -> None:
        Reader.__init__(self, path)
        self._h5py, self._numpy = (import_extra(n, f"an {self.title}") for n in ("h5py", "numpy"))
        by_length, weights = collections.defaultdict(list), collections.Counter[int]()
        with self.reading(), self._opened(path) as file:
            for name, item in self._walk(file):
                if _has_rows(name, item):
                    settings = item.id.get_create_plist()
                    filters = (settings.get_filter(n)[0] for n in range(settings.get_nfilters()))
                    if max(filters, default=0) >= _BUILT_IN_FILTERS_BELOW:
                        import_extra("hdf5plugin", f"the compression of {path}")
                    length = self._unpickled(item).state[1][0] if _is_pickle(item) else len(item)
                    by_length[length].append((name, _is_pickle(item)))
                    weights[length] += item.nbytes
        self._count = max(weights, key=weights.__getitem__, default=0)
        found = by_length[self._count]
        self._pickled = [name for name, is_pickle in found if is_pickle]
        self._sampled = {self._count: [name for name, is_pickle in found if not is_pickle]}
        self.schema = frozenset(name for name, _ in found)

    def sizes(self, on_progress: OnProgress) -> Iterator[list[int]]:
        sizes = self._numpy.zeros(self._count if self._pickled else 0, "int64")
        for _, column in self._texts(None):
            sizes += [8 + len(text) for text in column]
        plain = super().sizes(on_progress) if self._sampled[self._count] else [[0] * len(sizes)]
        for some in plain:
            yield (sizes[: len(some)] + some).tolist() if self._pickled else some
            sizes = sizes[len(some) :]

    def columns(self, indexes: Sequence[int] | None) -> Iterator[Any]:
        texts = dict(self._texts(indexes))
        with self._opened(self.path if indexes is None else self._kept_path) as file:
            datasets = {name: file[name] for name in self._sampled[self._count]}
            if indexes is not None:
                some = positions(indexes, self._kept)
                yield texts | _columns(
                    {n: self._read(d, 0, len(d))[some] for n, d in datasets.items()}
                )
                return
            rows = min(map(self._slab_rows, datasets.values()), default=self._count)
            for at in range(0, self._count, rows):
                slab = _columns({n: self._read(d, at, at + rows) for n, d in datasets.items()})
                yield slab | {name: each[at : at + rows] for name, each in texts.items()}

    def keep(self, indexes: Sequence[int], scratch_path: str, on_progress: OnProgress) -> None:
        super().keep(indexes, scratch_path, on_progress)
        for number, (_, block) in enumerate(self._blocks(None)):
            Path(f"{scratch_path}.{number}").write_bytes(pickle.dumps(block.of_rows(indexes)))

    def write(
        self, indexes: Sequence[int], sample_path: SamplePath, without: Container[str] = ()
    ) -> None:
        super().write(indexes, sample_path, without=self._pickled)
        has_gaps = any(b - a != 1 for a, b in itertools.pairwise(indexes))
        with self._opened(self.path) as file, self._h5py.File(sample_path(self.path), "r+") as out:
            for name, block in self._blocks(indexes):
                made, row = self._shorter(file[name], out, name, 1, 1), self._numpy.empty(1, object)
                row[0] = self._numpy.frombuffer(pickle.dumps(block), "uint8")
                made.write_direct(row.view(made.dtype))
                self._copy_attributes(file[name], made)
            for attributes in (out[name].attrs for name in self._sampled[self._count]):
                if "NROWS" in attributes:
                    attributes.modify("NROWS", len(indexes))
                if has_gaps:
                    attributes.pop("freq", None)

    def _walk(self, file: Any) -> Iterator[tuple[str, Any]]:
        """Without the search indexes of tables, which would not match a sample."""
        return (pair for pair in super()._walk(file) if "/_i_table" not in pair[0])

    def _row_sizes(self, dataset: Any, start: int, end: int) -> Any:
        return self._numpy.full(end - start, self._read(dataset, start, end)[:1].nbytes, "int64")

    def _copy_rows(self, source: Any, indexes: Sequence[int], out: Any) -> None:
        for position, some in slabs(indexes, self._slab_rows(source) if indexes else 1):
            rows = self._read(source, some[0], some[-1] + 1)[[index - some[0] for index in some]]
            out.id.write(*self._as_stored(out, position, self._numpy.ascontiguousarray(rows)))

    def _read(self, dataset: Any, start: int, end: int) -> Any:
        shape = (min(end, len(dataset)) - start, *dataset.shape[1:])
        rows = self._numpy.empty(shape, dataset.dtype)
        dataset.id.read(*self._as_stored(dataset, start, rows))
        return rows

    def _as_stored(self, dataset: Any, start: int, rows: Any) -> tuple[Any, ...]:
        """The arguments for a copy without conversion, which h5py lacks for PyTables' booleans."""
        space = dataset.id.get_space()
        space.select_hyperslab((start, *[0] * (rows.ndim - 1)), rows.shape)
        return self._h5py.h5s.create_simple(rows.shape), space, rows, dataset.id.get_type()

    def _texts(self, indexes: Sequence[int] | None) -> Iterator[tuple[str, list[str]]]:
        for name, block in self._blocks(indexes):
            width, values = math.prod(block.state[1][1:]), block.state[-1]
            for at in range(width):
                yield f"{name}{at}", [v if isinstance(v, str) else "" for v in values[at::width]]

    def _blocks(self, indexes: Sequence[int] | None) -> Iterator[tuple[str, _Call]]:
        """The pickled blocks, either whole or with only these kept rows."""
        for number, name in enumerate(self._pickled):
            if indexes is None:
                with self._opened(self.path) as file:
                    yield name, self._unpickled(file[name])
            else:
                kept = _Unpickler(io.BytesIO(Path(f"{self._kept_path}.{number}").read_bytes()))
                yield name, kept.load().of_rows(positions(indexes, self._kept))

    def _unpickled(self, dataset: Any) -> Any:
        try:
            return _Unpickler(io.BytesIO(dataset[0])).load()
        except (pickle.UnpicklingError, AttributeError, TypeError):
            cause = f"{dataset.name} holds objects that only running their code can read"
            raise self.refusal(cause, "Give the frame that pandas.read_hdf returns") from None


class _Call:
    """A placeholder for an object that a pickle would construct. It pickles as the same call."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self._function, self._arguments = function, arguments
        self.state: Any = None

    def __call__(self, *arguments: Any) -> _Call:
        return _Call(self, *arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __reduce__(self) -> Any:
        return self._function, self._arguments, self.state

    def of_rows(self, indexes: Sequence[int]) -> _Call:
        """For a NumPy array of objects."""
        version, (_, *shape), kind, is_fortran, values = self.state
        width, made = math.prod(shape), _Call(self._function, *self._arguments)
        some = [value for at in indexes for value in values[at * width : (at + 1) * width]]
        made.state = version, (len(indexes), *shape), kind, is_fortran, some
        return made


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> _Call:
        return _Call(pkgutil.resolve_name, f"{module}:{name}")


def _has_rows(name: str, item: Any) -> bool:
    """A table's categories lie under `meta`."""
    is_named = _BY_ROWS.fullmatch(name.rpartition("/")[2]) and "/meta/" not in name
    return bool(is_named and getattr(item, "shape", None) and "pandas_type" in item.parent.attrs)


def _is_pickle(dataset: Any) -> bool:
    return bool(dataset.dtype.hasobject)


def _columns(arrays: dict[str, Any]) -> dict[str, Any]:
    """A table has fields, and a field or a block may have several columns."""
    columns = {}
    for name, array in arrays.items():
        for field in array.dtype.names or [None]:
            values = array[field] if field else array
            for at, column in enumerate(values.reshape(len(values), -1).T[:_MAX_COLUMNS]):
                if column.dtype.kind in "iufS":
                    columns[f"{name}/{field}/{at}"] = column
    return columns
