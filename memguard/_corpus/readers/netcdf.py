"""netCDF files, sampled along the first dimension of their largest variable."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from memguard._corpus.readers.base import SLAB_BYTES, Reader, SamplePath, slabs
from memguard._corpus.source import OnProgress
from memguard._errors import import_extra

_BATCH_ROWS = 65_536


class NetcdfReader(Reader):
    format, title = "netcdf", "netCDF file"

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._netcdf = import_extra("netCDF4", f"a {self.title}")
        with self.reading(), self._netcdf.Dataset(path) as file:
            variables = [each for each in _variables(file) if each.shape]
            lead = max(variables, key=_size_bytes, default=None)
            # Where a file is one step in time, the next dimension is the first with a length.
            names: Any = [] if lead is None else zip(lead.dimensions, lead.shape, strict=True)
            first: tuple[str, int] = next((pair for pair in names if pair[1] > 1), ("", 0))
            self._dimension, self._count = first
            sampled = [each for each in variables if self._dimension in each.dimensions]
            self._row_bytes = max(sum(map(_size_bytes, sampled)) // max(self._count, 1), 1)
            self.schema = frozenset(each.name for each in variables)

    def sizes(self, on_progress: OnProgress) -> Iterator[list[int]]:
        for start in range(0, self._count, _BATCH_ROWS):
            yield [self._row_bytes] * min(_BATCH_ROWS, self._count - start)

    def write(self, indexes: Sequence[int], sample_path: SamplePath) -> None:
        with (
            self._netcdf.Dataset(self.path) as real,
            self._netcdf.Dataset(sample_path(self.path), "w", format=real.data_model) as out,
        ):
            self._copy_group(real, out, indexes)

    def _copy_group(self, real: Any, out: Any, indexes: Sequence[int]) -> None:
        out.setncatts(vars(real))
        for name, dimension in real.dimensions.items():
            length = len(indexes) if name == self._dimension else len(dimension)
            out.createDimension(name, None if dimension.isunlimited() else length)
        # All are defined before any is written, or a classic file would be rewritten for each.
        pairs = [(each, self._like(each, out, len(indexes))) for each in real.variables.values()]
        for variable, made in pairs:
            for each in (variable, made):
                each.set_auto_maskandscale(False)
                each.set_auto_chartostring(False)
            self._copy_values(variable, made, indexes)
        for name, group in real.groups.items():
            self._copy_group(group, out.createGroup(name), indexes)

    def _like(self, real: Any, out: Any, count: int) -> Any:
        attributes, filters, chunks = dict(vars(real)), real.filters() or {}, real.chunking()
        options = {key: filters[key] for key in ("zlib", "complevel", "shuffle") if key in filters}
        if isinstance(chunks, list):
            pairs = zip(chunks, real.dimensions, strict=True)
            options["chunksizes"] = [
                max(min(size, count), 1) if name == self._dimension else size
                for size, name in pairs
            ]
        fill = attributes.pop("_FillValue", None)
        made = out.createVariable(
            real.name, real.dtype, real.dimensions, fill_value=fill, **options
        )
        made.setncatts(attributes)
        return made

    def _copy_values(self, real: Any, made: Any, indexes: Sequence[int]) -> None:
        if self._dimension not in real.dimensions:
            made[...] = real[...]
            return
        before = (slice(None),) * real.dimensions.index(self._dimension)
        for at, some in slabs(indexes, max(SLAB_BYTES // self._row_bytes, 1)):
            slab = real[(*before, slice(some[0], some[-1] + 1))]
            chosen = slab[(*before, [index - some[0] for index in some])]
            made[(*before, slice(at, at + len(some)))] = chosen


def _variables(group: Any) -> Iterator[Any]:
    yield from group.variables.values()
    for each in group.groups.values():
        yield from _variables(each)


def _size_bytes(variable: Any) -> int:
    item_bytes = getattr(variable.dtype, "itemsize", 8)  # strings have none
    return int(math.prod(variable.shape) * item_bytes)
