"""The base of the readers for Parquet files, Arrow files and datasets."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from memguard._corpus.readers.arrow_sizes import RowSizes, take
from memguard._corpus.readers.base import Chunk, Groups, Reader, as_dicts
from memguard._corpus.source import OnProgress, ignore_progress
from memguard._errors import import_extra

SLICE_ROWS = 8192


class ArrowRows(Reader):
    """Kept rows are stored in a memory-mapped file, so writing a sample takes little memory."""

    arrow_schema: Any
    schema: frozenset[str]

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.arrow = import_extra("pyarrow", f"a {self.title}")
        self._numpy = import_extra("numpy", f"a {self.title}")
        self._groups = Groups()

    def batches(self, on_progress: OnProgress, start: int = 0) -> Iterator[tuple[int, Any]]:
        """Small batches, each with the number of its row group or stored batch."""
        raise NotImplementedError

    def records(self, start: int) -> Iterator[Chunk]:
        row_sizes = RowSizes(self)
        for _, batch in self.batches(ignore_progress, start):
            yield Chunk(
                row_sizes.of(batch).tolist(), functools.partial(self.load_rows, batch, start)
            )
            start += batch.num_rows

    def load_rows(self, batch: Any, first: int, start: int, stop: int) -> list[Any]:
        """Some rows of a batch, whose first has the index `first`."""
        return as_dicts(batch.slice(start, stop - start).to_pydict())

    def compacted(self, batch: Any) -> Any:
        """The same rows, without anything large that they only refer to."""
        return batch

    def set_schema(self, schema: Any) -> None:
        self.arrow_schema, self.schema = schema, frozenset(schema.names)
        self._plain_schema = self.arrow.schema([*map(self._without_views, schema)], schema.metadata)

    def sizes(self, on_progress: OnProgress) -> Iterator[list[int]]:
        row_sizes = RowSizes(self)
        for _, group in itertools.groupby(self.batches(on_progress), lambda pair: pair[0]):
            row_count = size_bytes = 0
            for _, batch in group:
                sizes = row_sizes.of(batch)
                row_count, size_bytes = row_count + len(sizes), size_bytes + int(sizes.sum())
                yield sizes.tolist()
            self._groups.add(row_count, size_bytes)

    def keep(self, indexes: Sequence[int], scratch_path: str, on_progress: OnProgress) -> None:
        self._kept, self._kept_path = indexes, scratch_path
        self._store(
            map(self.compacted, self._chosen(self._plain_batches(on_progress), indexes)),
            scratch_path,
        )

    def texts(self, indexes: Sequence[int]) -> Iterator[bytes]:
        for batch in self._kept_batches(indexes):
            for column in batch.columns:
                yield from self._texts_in(column)

    def columns(self, indexes: Sequence[int] | None) -> Iterator[Any]:
        if indexes is None:
            return self._plain_batches(ignore_progress)
        return self._kept_batches(indexes)

    def sample_groups(self, indexes: Sequence[int]) -> Iterator[Any]:
        """The sample, as a table for each of its groups. `restored` gives it the real types."""
        path = f"{self._kept_path}.sample"
        self._store(self._kept_batches(indexes), path)
        table, start = self._mapped(path).read_all(), 0
        for length in self._groups.lengths(indexes, len(self._kept)):
            yield table.slice(start, length)
            start += length

    def restored(self, rows: Any) -> Any:
        return rows if self._plain_schema == self.arrow_schema else rows.cast(self.arrow_schema)

    def write_batches(self, writer: Any, indexes: Sequence[int]) -> None:
        """One record batch for each group."""
        for table in self.sample_groups(indexes):
            columns = [self.arrow.concat_arrays(column.chunks) for column in table.columns]
            writer.write(self.restored(self.arrow.table(columns, schema=table.schema)))

    def _plain_batches(self, on_progress: OnProgress) -> Iterator[Any]:
        for _, batch in self.batches(on_progress):
            if self._plain_schema == self.arrow_schema:
                yield batch
            else:
                yield from self.arrow.table(batch).cast(self._plain_schema).to_batches()

    def with_leaves(self, field: Any, replace: Callable[[Any], Any]) -> Any:
        """The field, with `replace` applied to each of its leaf types."""
        arrow, types, kind = self.arrow, self.arrow.types, field.type
        inner = [self.with_leaves(kind.field(n), replace) for n in range(kind.num_fields)]
        if types.is_dictionary(kind):
            values = self.with_leaves(arrow.field("", kind.value_type), replace)
            kind = arrow.dictionary(kind.index_type, values.type, kind.ordered)
        elif types.is_struct(kind):
            kind = arrow.struct(inner)
        elif types.is_map(kind):
            kind = arrow.map_(*inner[0].type, kind.keys_sorted)
        elif types.is_large_list(kind):
            kind = arrow.large_list(inner[0])
        elif types.is_list(kind) or types.is_fixed_size_list(kind):
            kind = arrow.list_(inner[0], getattr(kind, "list_size", -1))
        else:
            kind = replace(kind)
        return field.with_type(kind)

    def _without_views(self, field: Any) -> Any:
        """A view of one row would be stored with all the buffers of its batch."""
        plain = {"string_view": self.arrow.large_string(), "binary_view": self.arrow.large_binary()}
        if "_view" in str(field.type):
            field = self.with_leaves(field, lambda kind: plain.get(str(kind), kind))
        if re.search(r"(string|binary|list)_view[<>,]|run_end_encoded<", str(field.type)):
            cause = f"the column {field.name!r} has the type {field.type}, which cannot be sampled"
            raise self.refusal(cause, "Cast it to plain strings and lists")
        return field

    def _kept_batches(self, indexes: Sequence[int]) -> Iterator[Any]:
        positions = self._numpy.searchsorted(self._kept, self._numpy.fromiter(indexes, "int64"))
        return self._chosen(self._mapped(self._kept_path), positions)

    def _mapped(self, path: str) -> Any:
        return self.arrow.ipc.open_stream(self.arrow.memory_map(path))

    def _store(self, batches: Iterable[Any], path: str) -> None:
        with self.arrow.ipc.new_stream(path, self._plain_schema) as writer:
            for batch in batches:
                writer.write_batch(batch)

    def _chosen(self, batches: Iterable[Any], indexes: Sequence[int]) -> Iterator[Any]:
        left, start = self._numpy.asarray(indexes, "int64"), 0
        for batch in batches:
            if not len(left):
                return
            here, left = self._numpy.split(left, [left.searchsorted(start + batch.num_rows)])
            for first in range(0, len(here), SLICE_ROWS):
                yield take(batch, here[first : first + SLICE_ROWS] - start)
            start += batch.num_rows

    def _texts_in(self, values: Any) -> Iterator[bytes]:
        types = self.arrow.types
        if types.is_string(values.type) or types.is_large_string(values.type):
            yield from filter(None, values.cast(self.arrow.large_binary()).to_pylist())
        elif types.is_struct(values.type):
            for field in values.flatten():
                yield from self._texts_in(field)
        elif types.is_list(values.type) or types.is_large_list(values.type):
            yield from self._texts_in(values.flatten())
