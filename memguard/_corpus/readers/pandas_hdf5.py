"""The frames that `DataFrame.to_hdf` wrote, sampled by rows. PyTables loads the file's pickles."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from memguard._corpus.readers.base import SLAB_BYTES, Place, Reader, between, positions
from memguard._corpus.source import OnProgress
from memguard._errors import import_extra


class PandasHdf5Reader(Reader):
    """The largest frame is sampled, with those of its length. Others stay whole."""

    format, title = "hdf5", "HDF5 file of pandas"

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._pandas = import_extra("pandas", f"an {self.title}")
        import_extra("tables", f"an {self.title}")
        with self.reading(), self._opened(path) as store:
            storers = {key: store.get_storer(key) for key in store}
            counts = {key: _row_count(each) for key, each in storers.items()}
            lead = max(storers, key=lambda key: _stored_bytes(storers[key]))
            self._count, self.schema = counts[lead], frozenset(storers)
            self._keys = [lead, *(k for k in storers if k != lead and counts[k] == self._count)]
            # The fixed format has each column of objects in one pickle, which is read whole.
            is_pickled = any(
                type(leaf).__name__ == "VLArray" for leaf in _leaves(storers[lead].group)
            )
        fitting = 4 * SLAB_BYTES * self._count // self.stored_bytes
        self._slab_rows = max(self._count if is_pickled else fitting, 1)

    def sizes(self, on_progress: OnProgress) -> Iterator[list[int]]:
        for start, frame in self._slabs(self._keys[0]):
            columns = self._pandas.DataFrame(frame)
            texts = columns.select_dtypes(["object", "string"])
            fixed_bytes = 8 + 8 * columns.shape[1]
            lengths = texts.map(lambda value: len(str(value))).sum(axis=1).astype(int)
            yield (lengths + fixed_bytes).tolist()
            on_progress(start, self._count)

    def columns(self, indexes: Sequence[int] | None) -> Iterator[Any]:
        if indexes is not None:
            yield self._pandas.DataFrame(self._rows(self._keys[0], indexes))
            return
        for _, frame in self._slabs(self._keys[0]):
            yield self._pandas.DataFrame(frame)

    def keep(self, indexes: Sequence[int], scratch_path: str, on_progress: OnProgress) -> None:
        self._kept, self._kept_path = indexes, scratch_path
        frames = {
            key: self._pandas.concat(
                frame.iloc[between(indexes, start, start + len(frame))]
                for start, frame in self._slabs(key)
            )
            for key in self._keys
        }
        self._pandas.to_pickle(frames, scratch_path, compression=None)

    def write(self, indexes: Sequence[int], place: Place) -> None:
        with self._opened(self.path) as real, self._opened(place(self.path), "w") as out:
            for key in real:
                storer = real.get_storer(key)
                frame = self._rows(key, indexes) if key in self._keys else real[key]
                table = {"format": "table", "data_columns": getattr(storer, "data_columns", None)}
                out.put(key, frame, **(table if storer.is_table else {}))
                attributes = out.get_storer(key).attrs
                for name in set(storer.attrs._v_attrnamesuser) - set(attributes._v_attrnamesuser):
                    attributes[name] = storer.attrs[name]

    def _rows(self, key: str, indexes: Sequence[int]) -> Any:
        kept = self._pandas.read_pickle(self._kept_path, compression=None)[key]
        return kept.iloc[positions(indexes, self._kept)]

    def _slabs(self, key: str) -> Iterator[tuple[int, Any]]:
        with self._opened(self.path) as store:
            for start in range(0, self._count, self._slab_rows):
                yield start, store.select(key, start=start, stop=start + self._slab_rows)

    @contextmanager
    def _opened(self, path: str, mode: str = "r") -> Iterator[Any]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about pickles, and the names of the user's columns
            with self._pandas.HDFStore(path, mode) as store:
                yield store


def _leaves(group: Any) -> Any:
    return group._f_walknodes("Leaf")


def _stored_bytes(storer: Any) -> int:
    return sum(leaf.size_in_memory for leaf in _leaves(storer.group))


def _row_count(storer: Any) -> int:
    if storer.is_table:
        return int(storer.nrows)
    names = ("axis1", "axis1_label0", "index", "index_label0")  # a frame's index, or a series'
    return next((len(storer.group[name]) for name in names if name in storer.group), 0)
