"""HDF5 files, by rows. Datasets of one length keep the same rows, and small ones stay whole."""

from __future__ import annotations

import collections
import functools
import itertools
import logging
import math
from collections.abc import Container, Iterator, Sequence
from typing import Any

from memguard._corpus.names import without_split
from memguard._corpus.readers.base import (
    SLAB_BYTES,
    Chunk,
    Reader,
    SamplePath,
    as_dicts,
    between,
    holds_real_groups,
    positions,
    slabs,
)
from memguard._corpus.source import OnProgress
from memguard._errors import import_extra

DEEPEST_GROUP = 100
SPARSE_PARTS = ("data", "indices", "indptr")
_MAX_DATASETS = 10_000
_SAMPLED_FROM_SHARE, _SAMPLED_FROM_ROWS = 0.02, 100  # below either, a dataset is a lookup table
_UNEVEN_ROWS, _MAX_ROWS = 256, 65_536  # in a slab, where rows vary in size and where they do not
_BY_COUNT = "Forecast by a count instead: memguard.estimate(build, n)"

_log = logging.getLogger("memguard")


class Hdf5Reader(Reader):
    format, title = "hdf5", "HDF5 file"

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._h5py = import_extra("h5py", "an HDF5 file")
        self._numpy = import_extra("numpy", "an HDF5 file")
        names, weights = collections.defaultdict(list), collections.Counter[int]()
        with self.reading(), self._opened(path) as file:
            if is_of_pandas(file):
                raise self.refusal("pandas wrote it", "Give the frame that pandas.read_hdf returns")
            for number, (name, item) in enumerate(self._walk(file)):
                if number > _MAX_DATASETS:
                    cause = f"it has over {_MAX_DATASETS:,} datasets and groups, not long arrays"
                    raise self.refusal(cause, _BY_COUNT)
                if isinstance(item, self._h5py.Dataset) and item.shape and item.size:
                    names[len(item)].append(name)
                    weights[len(item)] += item.nbytes
                    self.compression = self.compression or item.compression
        if sum(map(len, names.values())) > max(names, default=0) > _SAMPLED_FROM_ROWS:
            raise self.refusal("it has more datasets than any of them has rows", _BY_COUNT)
        min_bytes = _SAMPLED_FROM_SHARE * weights.total()
        ranked = [(length, names[length]) for length, _ in weights.most_common()]
        kinds = {_kind(name) for _, some in ranked[:1] for name in some}
        long = {n for n, _ in ranked if weights[n] >= min_bytes and n >= _SAMPLED_FROM_ROWS}
        # A short split, such as test/x beside train/x, is no lookup table.
        splits = {n for n, some in ranked[1:] if kinds.intersection(map(_kind, some))}
        self.differs_from_format_2 = bool(splits - long)
        # The sampled datasets, by length. Records are numbered consecutively across the lengths.
        self._sampled = dict(ranked[:1] + [each for each in ranked if each[0] in splits | long])
        self._unread = [name for n, some in ranked if n not in self._sampled for name in some]
        self.schema = frozenset(name for each in names.values() for name in each)

    def sizes(self, on_progress: OnProgress) -> Iterator[list[int]]:
        with self._opened(self.path) as file:
            for first, length, names in self._parts():
                self.always_sampled.add(first)
                datasets = [file[name] for name in names]
                rows = min(map(self._slab_rows, datasets))
                for start in range(0, length, rows):
                    end = min(start + rows, length)
                    yield sum(self._row_sizes(each, start, end) for each in datasets).tolist()  # type: ignore[union-attr]
                    on_progress(first + end, sum(self._sampled))

    def columns(self, indexes: Sequence[int] | None) -> Iterator[Any]:
        _, length, names = next(self._parts(), (0, 0, []))
        with self._opened(self.path if indexes is None else self._kept_path) as file:
            flat = {n: file[n] for n in names if file[n].ndim == 1 and file[n].dtype.kind in "iuf"}
            if indexes is not None:
                some = positions(between(indexes, 0, length), self._kept)
                yield {name: each[:][some] for name, each in flat.items()}
                return
            for start in range(0, length, _MAX_ROWS):
                yield {name: each[start : start + _MAX_ROWS] for name, each in flat.items()}

    def count_records(self) -> int:
        if names := ", ".join(self._unread[:5]):
            _log.warning("memguard: No records are read from %s in %s.", names, self.path)
        return sum(self._sampled)

    def start_for(self, index: int) -> int:
        return index

    def records(self, start: int) -> Iterator[Chunk]:
        """Dicts by the datasets' names, with text as `str`."""
        with self._opened(self.path) as file:
            for first, length, names in self._parts():
                datasets = {name.lstrip("/"): file[name] for name in names}
                rows = max(min(map(self._slab_rows, datasets.values())) // len(datasets), 1)
                for at in range(max(start - first, 0), length, rows):
                    slab = {name: each[at : at + rows] for name, each in datasets.items()}
                    sizes = [sum(each.nbytes for each in slab.values()) // min(rows, length - at)]
                    yield Chunk(sizes * min(rows, length - at), functools.partial(self._load, slab))

    def _load(self, slab: dict[str, Any], start: int, stop: int) -> list[Any]:
        columns = {}
        for name, values in slab.items():
            some, text = values[start:stop].copy(), self._h5py.check_string_dtype(values.dtype)
            columns[name] = [*map(_text_if_valid, some)] if text and some.ndim == 1 else some
        return as_dicts(columns)

    def keep(self, indexes: Sequence[int], scratch_path: str, on_progress: OnProgress) -> None:
        self._kept, self._kept_path = indexes, scratch_path
        with self._opened(self.path) as file, self._h5py.File(scratch_path, "w") as kept:
            for first, length, names in self._parts():
                some = between(indexes, first, first + length)
                for name in names:
                    real = file[name]
                    shape = (len(some), *real.shape[1:])
                    self._copy_rows(real, some, kept.create_dataset(name, shape, real.dtype))

    def write(
        self, indexes: Sequence[int], sample_path: SamplePath, without: Container[str] = ()
    ) -> None:
        rows = {}
        for first, length, names in self._parts():
            some, kept = (between(each, first, first + length) for each in (indexes, self._kept))
            rows.update(dict.fromkeys(names, positions(some, kept)))
        h5py = self._h5py
        with (
            self._opened(self.path) as file,
            self._opened(self._kept_path) as kept_file,
            h5py.File(sample_path(self.path), "w", track_order=_is_ordered(file["/"])) as out,
        ):
            self._copy_attributes(file, out)
            for name, item in self._walk(file):
                if isinstance(item, h5py.SoftLink):
                    out[name] = item
                elif isinstance(item, str):
                    out[name] = out[item]
                elif isinstance(item, h5py.Group):
                    self._copy_attributes(
                        item, out.create_group(name, track_order=_is_ordered(item))
                    )
                elif name in rows:
                    made = self._shorter(item, out, name, len(rows[name]), len(kept_file[name]))
                    self._copy_rows(kept_file[name], rows[name], made)
                    self._copy_attributes(item, made)
                elif name not in without:
                    file.copy(item, out, name)

    def _opened(self, path: str) -> Any:
        return self._h5py.File(path, "r", rdcc_nbytes=2 * SLAB_BYTES)

    def _parts(self) -> Iterator[tuple[int, int, list[str]]]:
        first = 0
        for length, names in self._sampled.items():
            yield first, length, names
            first += length

    def _walk(self, file: Any) -> Iterator[tuple[str, Any]]:
        """Each name with its object, its soft link, or the earlier name of the same object."""
        h5py, waiting, seen = self._h5py, [("", file)], {hash(file["/"].id): "/"}
        while waiting:
            prefix, group = waiting.pop()
            if prefix.count("/") > DEEPEST_GROUP:
                raise self.refusal(f"its groups are over {DEEPEST_GROUP} deep", "Flatten them")
            for key in group:
                name, link = f"{prefix}/{key}", group.get(key, getlink=True)
                if isinstance(link, h5py.SoftLink):
                    yield name, link
                    continue
                item = None if isinstance(link, h5py.ExternalLink) else group[key]
                is_dataset = isinstance(item, h5py.Dataset)
                if item is None or (is_dataset and (item.is_virtual or item.external)):
                    raise self.refusal(f"{name} lies in another file", "Give that file")
                types = [item.attrs.get_id(each).get_type() for each in item.attrs]
                types += [item.id.get_type()] if is_dataset else []
                if any(each.detect_class(h5py.h5t.REFERENCE) for each in types):
                    cause = f"{name} refers to other objects, which a sample would lose"
                    raise self.refusal(cause, _BY_COUNT)
                if (first_name := seen.setdefault(hash(item.id), name)) != name:
                    yield name, first_name
                    continue
                yield name, item
                if isinstance(item, h5py.Group):
                    waiting.append((name, item))

    def _slab_rows(self, dataset: Any) -> int:
        rows = min(max(4 * SLAB_BYTES * len(dataset) // max(dataset.nbytes, 1), 1), _MAX_ROWS)
        if dataset.dtype.hasobject:  # such rows are never compressed, so the file bounds their mean
            rows = max(min(rows, _UNEVEN_ROWS, SLAB_BYTES * len(dataset) // self.stored_bytes), 1)
        chunk_rows = dataset.chunks[0] if dataset.chunks else 1
        # So that each chunk is decompressed once.
        return int(rows // chunk_rows * chunk_rows or rows)

    def _row_sizes(self, dataset: Any, start: int, end: int) -> Any:
        sizes = self._numpy.full(end - start, max(dataset.nbytes // len(dataset), 1), "int64")
        if dataset.dtype.hasobject:
            sizes += [*map(_object_bytes, dataset[start:end].tolist())]
        elif dataset.chunks:
            dataset[start:end]  # damage shows only when a chunk is decompressed
        return sizes

    def _copy_rows(self, source: Any, indexes: Sequence[int], out: Any) -> None:
        for position, some in slabs(indexes, self._slab_rows(source) if indexes else 1):
            rows = source[some[0] : some[-1] + 1][[index - some[0] for index in some]]
            # Assignment would take rows of one length for a two-dimensional array.
            if rows.dtype.hasobject:
                out.write_direct(rows, dest_sel=slice(position, position + len(some)))
            else:
                out[position : position + len(some)] = rows

    def _shorter(self, real: Any, out: Any, name: str, length: int, kept_count: int) -> Any:
        """A shorter dataset with the same type and filters. Chunks shrink unless several fit."""
        settings, max_rows = real.id.get_create_plist(), real.maxshape[0]
        if real.chunks:
            rows = real.chunks[0]
            if not holds_real_groups(kept_count, rows):
                rows = math.ceil(rows * length / len(real))
            settings.set_chunk((max(min(rows, length), 1), *real.chunks[1:]))
        h5s = self._h5py.h5s
        most = (None if max_rows is None else length, *real.maxshape[1:])
        limits = tuple(h5s.UNLIMITED if each is None else each for each in most)
        space = h5s.create_simple((length, *real.shape[1:]), limits)
        kind = real.id.get_type().copy()
        out[name] = self._h5py.Dataset(self._h5py.h5d.create(out.id, None, kind, space, settings))
        return out[name]

    def _copy_attributes(self, real: Any, out: Any) -> None:
        for key in real.attrs:
            kind = (each := real.attrs.get_id(key)).get_type()
            if kind.get_class() != self._h5py.h5t.BITFIELD:
                out.attrs.create(key, real.attrs[key], dtype=each.dtype)
                continue
            # PyTables' booleans, which h5py cannot convert.
            each.read(bits := self._numpy.empty(each.shape, each.dtype), kind)
            self._h5py.h5a.create(out.id, each.name, kind, each.get_space()).write(bits, kind)


def is_of_pandas(file: Any) -> bool:
    return "PYTABLES_FORMAT_VERSION" in file.attrs and any(
        "pandas_type" in each.attrs for each in _groups(file)
    )


def sparse_groups(file: Any) -> list[Any]:
    return [each for each in _groups(file) if all(part in each for part in SPARSE_PARTS)]


def _groups(group: Any, depth: int = 3) -> Iterator[Any]:
    """The groups near the root, where pandas' frames and sparse matrices are stored."""
    yield group
    for key in itertools.islice(group, _MAX_DATASETS if depth else 0):
        is_here = type(group.get(key, getlink=True)).__name__ == "HardLink"
        if is_here and hasattr(group[key], "keys"):
            yield from _groups(group[key], depth - 1)


def _kind(name: str) -> str:
    return without_split(name.rpartition("/")[2].lower())


def _text_if_valid(value: bytes) -> str | bytes:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return bytes(value)


def _is_ordered(group: Any) -> bool:
    return bool(group.id.get_create_plist().get_link_creation_order())


def _object_bytes(value: Any) -> int:
    if isinstance(value, (list, tuple)):
        return sum(map(_object_bytes, value))
    return len(value) if isinstance(value, (bytes, str)) else getattr(value, "nbytes", 0)
